package stream

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAnUnchangedValueThatTheTableLacksHalts(t *testing.T) {
	t.Parallel()
	const unchanged = "__debezium_unavailable_value"
	update := func(p pump) *kgo.Record { return change("u", p) }
	for mode, record := range map[string]func(pump) *kgo.Record{"upsert": put, "debezium": update} {
		w, settings := newWorld(t, 1), []string{"mode: " + mode, "key: id", "checkpoint: {interval: 1h}"}
		w.send(record(pump{1, "n", unchanged}), record(pump{1, "n", "whole"}), record(pump{1, "s", unchanged}))
		w.mustCatchUp(settings...)

		w.send(record(pump{2, "n", unchanged}), record(pump{2, "s", unchanged}))
		_, err := w.catchUp(w.config(settings...))
		w.assertHalt(err, `column "note"`, "REPLICA IDENTITY FULL", "`on_error: dead_letter`")
		w.assertPumps(pump{1, "s", "whole"})

		require.EqualValues(t, 1, w.mustCatchUp(append(settings, "on_error: dead_letter")...).Unfilled)
		w.send(record(pump{2, "s", "snapshot"}))
		w.mustCatchUp(settings...)
		w.assertPumps(pump{1, "s", "whole"}, pump{2, "s", "snapshot"})
	}
}

func eventOf(table, op string, p pump) *kgo.Record {
	return keyedRecord(p.ID, fmt.Sprintf(`{"after":%s,"source":{"db":"plant","schema":"public","table":%q},"op":%q}`, p, table, op))
}

func TestATruncateOnASharedTopicHalts(t *testing.T) {
	t.Parallel()
	w, settings := newWorld(t, 1), []string{"mode: debezium", "on_error: dead_letter"}
	w.send(eventOf("north", "c", pump{1, "n", "a"}), eventOf("north", "t", pump{}))
	w.mustCatchUp(settings...)
	w.send(eventOf("north", "c", pump{2, "n", "b"}), eventOf("south", "t", pump{}))
	_, err := w.catchUp(w.config(settings...))
	w.assertHalt(err, "offset 3 cannot be applied", "--to 4")
	w.assertPumps(pump{2, "n", "b"})
}

func TestAnUpdateThatMayHaveChangedTheKeyHalts(t *testing.T) {
	t.Parallel()
	w, settings := newWorld(t, 1), []string{"mode: debezium", "key: zone"}
	w.send(change("c", pump{1, "n", "a"}), change("u", pump{1, "s", "a"}))
	_, err := w.catchUp(w.config(settings...))
	w.assertHalt(err, "offset 1", "REPLICA IDENTITY FULL")
	w.assertPumps(pump{1, "n", "a"})
}
