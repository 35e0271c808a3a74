package stream

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/daemon/health"
	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
)

type pump struct {
	ID   int
	Zone string
	Note string
}

func (w *world) assertPumps(want ...pump) {
	w.t.Helper()
	got := tabletest.Rows[pump](w.catalog.Table(tableName))
	slices.SortFunc(got, func(a, b pump) int { return cmp.Compare(a.ID, b.ID) })
	require.Equal(w.t, want, got)
	require.Contains(w.t, []string{"", "0"}, w.meta().CurrentSnapshot().Summary.Properties["total-equality-deletes"])
}

// keyedRecord has the same timestamp as any other, so that only offsets give an order.
func keyedRecord(id int, value string) *kgo.Record {
	r := &kgo.Record{Key: fmt.Appendf(nil, `{"id":%d}`, id), Timestamp: time.Now().Truncate(time.Hour)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

func (p pump) String() string {
	return fmt.Sprintf(`{"id":%d,"zone":%q,"note":%q}`, p.ID, p.Zone, p.Note)
}

func put(p pump) *kgo.Record       { return keyedRecord(p.ID, p.String()) }
func tombstone(id int) *kgo.Record { return keyedRecord(id, "") }

func envelope(op string, id int, before, after string) *kgo.Record {
	return keyedRecord(id, fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"postgresql","ts_ms":1700000000000},"op":%q}`, before, after, op))
}

func change(op string, p pump) *kgo.Record { return envelope(op, p.ID, "null", p.String()) }

func truncate() *kgo.Record {
	r := envelope("t", 0, "null", "null")
	r.Key = nil
	return r
}

func eachVersion(t *testing.T, partitions int32, test func(w *world, version string)) {
	for _, version := range []string{"format_version: 2", "format_version: 3"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, partitions), version)
		})
	}
}

func TestUpsert(t *testing.T) {
	t.Parallel()
	eachVersion(t, 1, func(w *world, version string) {
		settings := []string{version, "mode: upsert", "key: [id]", "partition_by: [zone]", "checkpoint: {interval: 1h}"}
		w.send(tombstone(9), put(pump{1, "n", "a"}), put(pump{1, "s", "b"}), tombstone(1), put(pump{1, "n", "c"}), put(pump{2, "n", "d"}), put(pump{3, "n", "e"}))
		require.EqualValues(w.t, 1, w.mustCatchUp(settings...).Snapshots)
		w.assertPumps(pump{1, "n", "c"}, pump{2, "n", "d"}, pump{3, "n", "e"})
		require.Equal(w.t, []int{1}, w.meta().CurrentSchema().IdentifierFieldIDs)

		w.send(put(pump{1, "s", "moved"}), &kgo.Record{Value: []byte(`{"zone":"n"}`)})
		progress := w.mustCatchUp(settings...)
		require.EqualValues(w.t, []int64{1, 1}, []int64{progress.Replaced, progress.DeadLetters})
		w.assertPumps(pump{1, "s", "moved"}, pump{2, "n", "d"}, pump{3, "n", "e"})
		require.Equal(w.t, "no_key", tabletest.Rows[struct{ Reason string }](w.catalog.Table(dlqName))[0].Reason)
		before := w.meta().CurrentSnapshot().SnapshotID

		w.send(tombstone(1), tombstone(2), tombstone(7))
		w.check(os.RemoveAll(filepath.Join(w.catalog.Dir, "state")))
		require.EqualValues(w.t, 2, w.mustCatchUp(settings...).Deleted)
		w.assertPumps(pump{3, "n", "e"})
		require.EqualValues(w.t, 12, w.offsets()[topic].Next(0))

		w.catalog.Table(tableName).RollBack(before)
		require.EqualValues(w.t, 2, w.mustCatchUp(settings...).Deleted)
		w.assertPumps(pump{3, "n", "e"})
	})
}

func TestIndexingShowsAfterAFailedRead(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	settings := []string{"mode: upsert", "key: [id]"}
	w.send(put(pump{1, "n", "a"}), put(pump{2, "n", "b"}))
	w.mustCatchUp(settings...)
	w.check(os.RemoveAll(filepath.Join(w.catalog.Dir, "state")))

	cfg, faults := w.withFaults(w.config(settings...))
	mend := faults.Always(tableName+" fs", testkit.FailBefore)
	read := faults.Hold("fs")
	r := w.start(cfg, "a")
	require.Zero(t, r.await(health.Retrying).Unindexed)
	mend()
	w.eventually("the index is read again", func() bool {
		now := r.Meter().Report()
		return now.Keyed && now.State == "indexing" && now.Error == "" && now.Unindexed == 2
	})
	read.Open()
	require.Zero(t, r.await(health.Running).Unindexed)
}

func TestDedupByHeader(t *testing.T) {
	t.Parallel()
	eachVersion(t, 2, func(w *world, version string) {
		request := func(name string, partition int32, p pump) *kgo.Record {
			return &kgo.Record{Partition: partition, Value: []byte(p.String()), Headers: []kgo.RecordHeader{{Key: "request", Value: []byte(name)}}}
		}
		settings := []string{version, "mode: dedup", "key: header:request"}
		w.send(request("x", 0, pump{1, "n", "first"}), request("x", 0, pump{2, "n", "again"}), request("y", 1, pump{3, "n", "first"}))
		require.EqualValues(w.t, 1, w.mustCatchUp(settings...).Duplicates)
		w.send(request("x", 1, pump{4, "n", "again"}), request("y", 0, pump{5, "n", "again"}))
		progress := w.mustCatchUp(settings...)
		require.EqualValues(w.t, []int64{2, 0}, []int64{progress.Duplicates, progress.Rows})
		w.assertPumps(pump{1, "n", "first"}, pump{3, "n", "first"})
	})
}

func TestDebezium(t *testing.T) {
	t.Parallel()
	const unchanged = "__debezium_unavailable_value"
	eachVersion(t, 1, func(w *world, version string) {
		settings := []string{version, "mode: debezium", "partition_by: [zone]"}
		w.send(change("r", pump{1, "n", "long"}), change("c", pump{2, "n", "longer"}), change("u", pump{2, "e", unchanged}), change("u", pump{2, "w", unchanged}))
		w.mustCatchUp(settings...)
		w.assertPumps(pump{1, "n", "long"}, pump{2, "w", "longer"})

		w.send(change("u", pump{1, "s", unchanged}), envelope("d", 2, `{"id":2}`, "null"), tombstone(2))
		require.Zero(w.t, w.mustCatchUp(settings...).Unfilled)
		w.assertPumps(pump{1, "s", "long"})

		w.send(change("c", pump{3, "n", "gone"}), truncate(), change("c", pump{4, "n", "stays"}))
		w.mustCatchUp(settings...)
		w.assertPumps(pump{4, "n", "stays"})
	})
}

func TestTruncateHaltsATableOfSeveralPartitions(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.send(change("c", pump{1, "n", "a"}), keyedRecord(5, "not JSON"), truncate(), change("c", pump{2, "n", "b"}))
	_, err := w.catchUp(w.config("mode: debezium", "on_error: dead_letter"))
	w.assertHalt(err, "offset 2 is a truncate", "--to 3")
	w.assertPumps(pump{1, "n", "a"})
	require.EqualValues(t, 2, w.offsets()[topic].Next(0))
	require.Len(t, tabletest.Rows[struct{}](w.catalog.Table(dlqName)), 1)
}

func TestTruncateHaltsATableOfSeveralSources(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	r := change("c", pump{1, "n", "a"})
	r.Key = []byte(`{"id":1,"__dbz__physicalTableIdentifier":"pg.public.a"}`)
	w.send(r, truncate())
	_, err := w.catchUp(w.config("mode: debezium"))
	w.assertHalt(err, "offset 1 cannot be applied", "--to 2")
	w.assertPumps(pump{1, "n", "a"})
	require.EqualValues(t, 1, w.offsets()[topic].Next(0))
}

func TestKeylessSourceHalts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	r := change("c", pump{1, "n", "a"})
	r.Key = nil
	w.send(r)
	_, err := w.catchUp(w.config("mode: debezium"))
	w.assertHalt(err, "mode: append")
	require.EqualValues(t, 1, w.mustCatchUp("mode: append").Rows)
}

// The source's time moves the watermark, also where one record gives two changes.
func TestEventTimeIsTheSources(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	old := pump{1, "n", "a"}
	w.send(change("c", old), envelope("u", 1, old.String(), pump{1, "s", "a"}.String()), change("c", pump{2, "e", "b"}), envelope("d", 2, pump{2, "e", "b"}.String(), "null"))
	w.mustCatchUp("mode: debezium", "key: [zone]")
	w.assertPumps(pump{1, "s", "a"})
	require.Equal(t, time.UnixMilli(1700000000000).UTC(), w.watermark())
}
