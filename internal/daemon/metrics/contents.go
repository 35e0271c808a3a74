package metrics

import (
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/daemon/health"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/history"
	"ingest/internal/iceberg/stored"
	"ingest/internal/iceberg/tableprop"
)

// Why a table may be behind on purpose.
const plannedLimit, plannedMove, plannedStart = "rate_limit", "offsets_moved", "first_catch_up"

// move is a snapshot that set the table's offsets. Records older than it are a backlog that a user asked for.
type move struct {
	at   time.Time
	plan string
}

// lastMove finds the newest move in the table's snapshots, so that a backfill is still known as one after a restart.
func lastMove(meta table.Metadata) (last move, found bool) {
	for s := range history.Outlines(meta) {
		if !s.Moves {
			continue
		}
		reason, at := ice.Summary(meta.SnapshotByID(s.ID))[stored.KeyMove], time.UnixMilli(s.TimestampMs)
		// Skipping a gap in the log is a move too, but it brings no planned backlog.
		if strings.HasPrefix(reason, stored.MoveGap) || at.Before(last.at) {
			continue
		}
		if last, found = (move{at, plannedMove}), true; strings.HasPrefix(reason, stored.MoveStart) {
			last.plan = plannedStart
		}
	}
	return last, found
}

// contents describes the table from its snapshots' summaries alone, so it makes no call to the store.
func contents(meta table.Metadata, targetFileSize int64) (c health.ContentReport) {
	head := ice.HeadOf(meta).Snapshot
	if head == nil {
		return c
	}
	c = health.ContentReport{
		Snapshots: history.Len(meta), LastCommit: time.UnixMilli(head.TimestampMs).UTC(),
		DataFiles: ice.DataFiles.Of(head), DeleteFiles: ice.DeleteFiles.Of(head), Bytes: ice.Bytes.Of(head),
	}
	small := tableprop.TargetFileSize(meta.Properties(), targetFileSize) / 2
	var deletes int64 // less those removed: a commit replaces deletion vectors, and merges delete files
	for s := range ice.HeadOf(meta).Ancestry() {
		if s.Summary != nil && s.Summary.Operation == table.OpReplace {
			break
		}
		if added := ice.AddedDataFiles.Of(s); added > 0 && ice.AddedBytes.Of(s)/added < small {
			c.CompactionDebt += added
		}
		deletes += ice.AddedDeleteFiles.Of(s) - ice.RemovedDeleteFiles.Of(s)
	}
	c.CompactionDebt = min(c.CompactionDebt+max(0, deletes), c.DataFiles+c.DeleteFiles)
	return c
}
