package committer

import (
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/stored"
)

// hasCommit reports whether the main branch has a snapshot with the given commit ID and a sequence number above after.
func hasCommit(meta table.Metadata, id string, after int64) bool {
	for snapshot := range ice.HeadOf(meta).Ancestry() {
		if snapshot.SequenceNumber <= after {
			break
		}
		if ice.Summary(snapshot)[stored.KeyCommitID] == id {
			return true
		}
	}
	return false
}

// headID is the current snapshot's ID, or -1.
func headID(meta table.Metadata) int64 {
	if head := ice.HeadOf(meta).Snapshot; head != nil {
		return head.SnapshotID
	}
	return -1
}
