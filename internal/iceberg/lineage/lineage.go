// Package lineage walks the history of a table's main branch.
package lineage

import (
	"iter"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Of yields the current snapshot and its retained ancestors, newest first.
func Of(meta table.Metadata) iter.Seq[*table.Snapshot] {
	return func(yield func(*table.Snapshot) bool) {
		seen := map[int64]bool{} // damaged metadata must not hang us
		for s := meta.CurrentSnapshot(); s != nil && !seen[s.SnapshotID] && yield(s) && s.ParentSnapshotID != nil; s = meta.SnapshotByID(*s.ParentSnapshotID) {
			seen[s.SnapshotID] = true
		}
	}
}

// Summary is nil if there is no snapshot, or it has none.
func Summary(s *table.Snapshot) iceberg.Properties {
	if s == nil || s.Summary == nil {
		return nil
	}
	return s.Summary.Properties
}
