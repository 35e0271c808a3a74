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
		s := meta.CurrentSnapshot()
		for s != nil && !seen[s.SnapshotID] && yield(s) && s.ParentSnapshotID != nil {
			seen[s.SnapshotID] = true
			s = meta.SnapshotByID(*s.ParentSnapshotID)
		}
	}
}

// Summary returns the properties in a snapshot's summary, or nil if s is nil or has no summary.
func Summary(s *table.Snapshot) iceberg.Properties {
	if s == nil || s.Summary == nil {
		return nil
	}
	return s.Summary.Properties
}
