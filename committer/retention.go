package committer

import (
	"math"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/history"
	"ingest/internal/iceberg/tableprop"
)

// Retention says how much history the main branch keeps.
//
// Whatever the limits, main keeps its head and its ancestors back to the newest snapshot with
// offsets. Tags and branches keep their snapshots. Retention that is set on a ref, including
// main, takes precedence, and so does the table's history.expire.min-snapshots-to-keep. Other
// branches fall back on the table's other history.expire properties, and then on Age.
type Retention struct {
	// Snapshots is the most that main keeps. Zero means no limit.
	Snapshots int
	// Age is the oldest that main keeps, and how long a snapshot on no branch
	// stays. Zero means no limit.
	Age time.Duration
}

// Expired returns the IDs of the snapshots that r would expire at the given time. There are none if the table has
// gc.enabled=false or a history.expire property that is not a number, or while Recover returns a halt for it.
func (r Retention) Expired(meta table.Metadata, now time.Time) []int64 {
	return r.plan(meta, now).snapshots
}

// expiry is what one commit removes.
type expiry struct {
	snapshots []int64
	refs      []string
}

func (r Retention) plan(meta table.Metadata, now time.Time) (out expiry) {
	properties := meta.Properties()
	if !tableprop.GCEnabled(properties) || tableprop.UnreadableRetention(properties) != "" {
		return out
	}
	// Keep all history while the table is halted: it is the evidence of a rollback, and
	// the user may need it to recover.
	if _, err := Recover(meta); err != nil {
		return out
	}
	snapshots := history.Bare(meta)
	byID := make(map[int64]*table.Snapshot, len(snapshots))
	for i := range snapshots {
		byID[snapshots[i].SnapshotID] = &snapshots[i]
	}
	age := func(s *table.Snapshot) int64 { return now.UnixMilli() - s.TimestampMs }

	keep := map[int64]bool{} // has an entry for each snapshot that a ref leads to
	for name, ref := range meta.Refs() {
		head := byID[ref.SnapshotID]
		if head == nil {
			continue
		}
		maxRefAge := valueOr(ref.MaxRefAgeMs, properties.GetInt64(table.MaxRefAgeMsKey, math.MaxInt64))
		if name != table.MainBranch && age(head) > maxRefAge {
			out.refs = append(out.refs, name)
			continue
		}
		keep[head.SnapshotID] = true
		if ref.SnapshotRefType != table.BranchRef {
			continue
		}

		ancestors := slices.Collect(ice.Ancestry(head, func(id int64) *table.Snapshot { return byID[id] }))
		minKept, maxKept, maxAge := 1, math.MaxInt, r.maxAgeMs()
		minKept = max(minKept, properties.GetInt(table.MinSnapshotsToKeepKey, minKept))
		if name != table.MainBranch {
			maxAge = properties.GetInt64(table.MaxSnapshotAgeMsKey, maxAge)
		} else if r.Snapshots > 0 && ref.MaxSnapshotAgeMs == nil {
			maxKept = r.Snapshots
		}
		minKept, maxAge = valueOr(ref.MinSnapshotsToKeep, minKept), valueOr(ref.MaxSnapshotAgeMs, maxAge)
		// Keep the newest snapshot with offsets on every branch, because any branch may become main.
		hasOffsets := func(s *table.Snapshot) bool { return ice.HasOffsets(meta.SnapshotByID(s.SnapshotID)) }
		minKept = max(minKept, 1+slices.IndexFunc(ancestors, hasOffsets))
		within := true
		for i, s := range ancestors {
			within = within && (i < minKept || i < maxKept && age(s) <= maxAge)
			keep[s.SnapshotID] = keep[s.SnapshotID] || within
		}
	}
	for i, s := range snapshots {
		if kept, reachable := keep[s.SnapshotID]; !kept && (reachable || age(&snapshots[i]) > r.maxAgeMs()) {
			out.snapshots = append(out.snapshots, s.SnapshotID)
		}
	}
	return out
}

func (r Retention) maxAgeMs() int64 {
	if r.Age <= 0 {
		return math.MaxInt64
	}
	return r.Age.Milliseconds()
}

func valueOr[T any](set *T, otherwise T) T {
	if set != nil {
		return *set
	}
	return otherwise
}
