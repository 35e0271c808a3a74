package committer

import (
	"math"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/iceberg/lineage"
	"ingest/internal/iceberg/stored"
	"ingest/internal/iceberg/tableprop"
)

// Retention says how much history the main branch keeps.
//
// Whatever it says, main keeps its head and the ancestry back to the newest
// snapshot with offsets. Tags and branches keep their snapshots, and retention
// that is set on a ref, main included, comes first, as does the table's
// history.expire.min-snapshots-to-keep. Other branches fall back on its other
// history.expire properties, and then on Age.
type Retention struct {
	// Snapshots is the most that main keeps. Zero means no limit.
	Snapshots int
	// Age is the oldest that main keeps, and how long a snapshot on no branch
	// stays. Zero means no limit.
	Age time.Duration
}

// Expired returns the IDs of the snapshots that r lets go at the given time.
// There are none if the table has gc.enabled=false or a history.expire property
// that is no number, or while Recover halts on it.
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
	// History is the evidence of an unsettled rollback, and the way out of it.
	if _, err := Recover(meta); err != nil {
		return out
	}
	snapshots := meta.Snapshots()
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

		line := lineOf(head, byID)
		least, most, maxAge := 1, math.MaxInt, r.maxAgeMs()
		least = max(least, properties.GetInt(table.MinSnapshotsToKeepKey, least))
		if name != table.MainBranch {
			maxAge = properties.GetInt64(table.MaxSnapshotAgeMsKey, maxAge)
		} else if r.Snapshots > 0 && ref.MaxSnapshotAgeMs == nil {
			most = r.Snapshots
		}
		least, maxAge = valueOr(ref.MinSnapshotsToKeep, least), valueOr(ref.MaxSnapshotAgeMs, maxAge)
		// On every branch, because any of them may become main.
		least = max(least, 1+slices.IndexFunc(line, func(s *table.Snapshot) bool { return lineage.Summary(s)[stored.KeyOffsets] != "" }))
		within := true
		for i, s := range line {
			within = within && (i < least || i < most && age(s) <= maxAge)
			keep[s.SnapshotID] = keep[s.SnapshotID] || within
		}
	}
	for i, s := range snapshots {
		if kept, led := keep[s.SnapshotID]; !kept && (led || age(&snapshots[i]) > r.maxAgeMs()) {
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

// lineOf returns a snapshot and its retained ancestors, newest first.
func lineOf(s *table.Snapshot, byID map[int64]*table.Snapshot) (line []*table.Snapshot) {
	for s != nil && len(line) < len(byID) { // damaged metadata must not hang us
		line = append(line, s)
		if s.ParentSnapshotID == nil {
			break
		}
		s = byID[*s.ParentSnapshotID]
	}
	return line
}

func valueOr[T any](set *T, otherwise T) T {
	if set != nil {
		return *set
	}
	return otherwise
}
