package stream

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit/tabletest"
)

func TestARecordThatWouldLeaveAStaleRowHalts(t *testing.T) {
	t.Parallel()
	const bad = `{"id":1,"zone":"s","level":10.5}`
	first, later := pump{1, "n", "a"}, pump{2, "n", "b"}
	for name, c := range map[string]struct {
		mode    string
		records []*kgo.Record
	}{
		"upsert":            {"mode: upsert", []*kgo.Record{put(first), keyedRecord(1, bad), put(later)}},
		"key in the value":  {"mode: upsert", []*kgo.Record{put(first), {Value: []byte(bad)}, put(later)}},
		"unreadable value":  {"mode: upsert", []*kgo.Record{put(first), keyedRecord(1, "{"), put(later)}},
		"unreadable delete": {"mode: upsert", []*kgo.Record{put(first), {Key: []byte("Struct{id=1}")}, put(later)}},
		"refused key":       {"mode: upsert", []*kgo.Record{put(first), keyedRecord(1, `{"id":"1.0"}`), put(later)}},
		"debezium":          {"mode: debezium", []*kgo.Record{change("c", first), envelope("u", 1, "null", bad), change("c", later)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, settings := newWorld(t, 1), []string{c.mode, "key: id", "schema: {id: long, level: long}"}
			w.send(c.records...)
			_, err := w.catchUp(w.config(settings...))
			w.assertHalt(err, "offset 1 is a bad record", "out of date", "`on_error: dead_letter`", "--to 2")
			w.assertPumps(first)
			require.EqualValues(t, 1, w.offsets()[topic].Next(0))

			require.EqualValues(t, 1, w.mustCatchUp(append(settings, "on_error: dead_letter")...).DeadLetters)
			w.assertPumps(first, later)
		})
	}
}

func TestCorrectingTheConfigLiftsTheHaltForAStaleRow(t *testing.T) {
	t.Parallel()
	w, settings := newWorld(t, 1), []string{"mode: upsert", "key: id", "schema: {id: long, level: long}"}
	noRow := []*kgo.Record{{Value: []byte("not JSON")}, {Value: []byte(`{"level":1.5}`)}, {}}
	w.send(append(noRow, put(pump{1, "n", "a"}), keyedRecord(1, `{"id":1,"zone":"s","level":10.5}`))...)
	_, err := w.catchUp(w.config(settings...))
	w.assertHalt(err, "offset 4", "correct the config")
	require.Len(t, tabletest.Rows[struct{}](w.catalog.Table(dlqName)), len(noRow), "a record that names no row is a dead letter")

	w.mustCatchUp("mode: upsert", "key: id", "drop: level")
	w.assertPumps(pump{1, "s", ""})
}
