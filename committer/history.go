package committer

import (
	"github.com/apache/iceberg-go/table"

	"ingest/internal/iceberg/lineage"
	"ingest/internal/iceberg/stored"
)

// holdsCommit reports whether the branch has the commit among its snapshots
// newer than the sequence number.
func holdsCommit(meta table.Metadata, id string, after int64) bool {
	for snapshot := range lineage.Of(meta) {
		if snapshot.SequenceNumber <= after {
			break
		}
		if lineage.Summary(snapshot)[stored.KeyCommitID] == id {
			return true
		}
	}
	return false
}

// headID is the current snapshot's ID, or -1.
func headID(meta table.Metadata) int64 {
	if head := meta.CurrentSnapshot(); head != nil {
		return head.SnapshotID
	}
	return -1
}
