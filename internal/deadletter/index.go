package deadletter

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/sink"
)

// index remembers enough of one snapshot to tell that a letter is new without
// reading the table, which is the usual case: offsets only grow between restarts.
type index struct {
	snapshotID int64
	// highest holds each log's highest offset among those from floor on.
	highest map[log]int64
	floor   int64
}

// absent returns the letters that meta's current snapshot lacks.
func (x *index) absent(ctx context.Context, t sink.Table, meta table.Metadata, letters []Letter) ([]Letter, error) {
	head := meta.CurrentSnapshot()
	if head == nil {
		*x = index{highest: map[log]int64{}}
		return letters, nil
	}
	if head.SnapshotID == x.snapshotID && !slices.ContainsFunc(letters, x.mayHold) {
		return letters, nil
	}

	next := index{snapshotID: head.SnapshotID, highest: map[log]int64{}, floor: math.MaxInt64}
	missing := make(map[id]bool, len(letters))
	for _, l := range letters {
		missing[l.id], next.floor = true, min(next.floor, l.offset)
	}
	err := eachStored(ctx, t, meta, next.floor, func(stored id) {
		delete(missing, stored)
		next.note(stored)
	})
	if err != nil {
		return nil, err
	}
	*x = next
	return slices.DeleteFunc(slices.Clone(letters), func(l Letter) bool { return !missing[l.id] }), nil
}

// added follows our own commit of letters.
func (x *index) added(meta table.Metadata, letters []Letter) {
	head := meta.CurrentSnapshot()
	var parent int64
	if head.ParentSnapshotID != nil {
		parent = *head.ParentSnapshotID
	}
	if parent != x.snapshotID { // a rival's snapshot already lies on top of ours
		return
	}
	x.snapshotID = head.SnapshotID
	for _, l := range letters {
		x.note(l.id)
	}
}

func (x *index) mayHold(l Letter) bool {
	highest, ok := x.highest[l.log]
	return l.offset < x.floor || ok && l.offset <= highest
}

func (x *index) note(stored id) {
	if highest, ok := x.highest[stored.log]; !ok || stored.offset > highest {
		// The strings may point into an Arrow buffer, and a map keeps the key last assigned.
		x.highest[log{strings.Clone(stored.topic), strings.Clone(stored.topicID), stored.partition}] = stored.offset
	}
}

// eachStored visits the letters of meta's current snapshot from an offset on.
func eachStored(ctx context.Context, t sink.Table, meta table.Metadata, from int64, visit func(id)) error {
	_, batches, err := table.New(nil, meta, "", t.FS, nil).Scan(
		table.WithMaxConcurrency(1), // more workers hold whole files in memory
		table.WithSelectedFields(topicColumn, topicIDColumn, partitionColumn, offsetColumn),
		table.WithRowFilter(iceberg.GreaterThanEqual(iceberg.Reference(offsetColumn), from)),
	).ToArrowRecords(ctx)
	if err != nil {
		return err
	}
	for rows, err := range batches {
		if err != nil {
			return err
		}
		column := func(name string) arrow.Array { return rows.Column(rows.Schema().FieldIndices(name)[0]) }
		topics, topicIDs := column(topicColumn).(*array.String), column(topicIDColumn).(*array.String)
		partitions, offsets := column(partitionColumn).(*array.Int32), column(offsetColumn).(*array.Int64)
		for i := range int(rows.NumRows()) {
			visit(id{log{topics.Value(i), topicIDs.Value(i), partitions.Value(i)}, offsets.Value(i)})
		}
		rows.Release()
	}
	// A scan that is cut short may end without an error, and is then incomplete.
	return ctx.Err()
}
