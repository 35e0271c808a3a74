package deadletter

import (
	"context"
	"math"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
	"ingest/internal/table/sink"
)

// index remembers enough of one snapshot to tell that a letter is new without
// reading the table, which is the usual case: offsets only grow between restarts.
type index struct {
	snapshotID int64
	// highest holds each partition's highest stored offset, counting only the offsets from floor on.
	highest map[log]int64
	floor   int64
}

// absent returns the letters that meta's current snapshot lacks.
func (x *index) absent(ctx context.Context, t sink.Table, meta table.Metadata, letters []Letter) ([]Letter, error) {
	head := ice.HeadOf(meta).Snapshot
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
	err := eachRow(ctx, t, meta, iceberg.GreaterThanEqual(iceberg.Reference(offsetColumn), next.floor), idColumns(), func(r row) error {
		stored := r.id()
		delete(missing, stored)
		next.note(stored)
		return nil
	})
	if err != nil {
		return nil, err
	}
	*x = next
	return slices.DeleteFunc(slices.Clone(letters), func(l Letter) bool { return !missing[l.id] }), nil
}

// added updates the index after this Queue has committed letters.
func (x *index) added(meta table.Metadata, letters []Letter) {
	head := ice.HeadOf(meta).Snapshot
	var parent int64
	if head.ParentSnapshotID != nil {
		parent = *head.ParentSnapshotID
	}
	if parent != x.snapshotID { // another writer has already committed on top of ours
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
		x.highest[stored.log] = stored.offset
	}
}
