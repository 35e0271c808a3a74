package metrics

import (
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/daemon/health"
	ice "ingest/internal/iceberg"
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
	for _, s := range meta.Snapshots() {
		reason, at := ice.Summary(&s)[stored.KeyMove], time.UnixMilli(s.TimestampMs)
		// Skipping a gap in the log is a move too, but it brings no planned backlog.
		if reason == "" || strings.HasPrefix(reason, stored.MoveGap) || at.Before(last.at) {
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
		Snapshots: len(meta.Snapshots()), LastCommit: time.UnixMilli(head.TimestampMs).UTC(),
		DataFiles: ice.DataFiles.Of(head), DeleteFiles: ice.DeleteFiles.Of(head), Bytes: ice.Bytes.Of(head),
	}
	// Index the snapshots: each scrape may walk the whole history, and Head.Ancestry would search it at every step.
	snapshots, byID := meta.Snapshots(), map[int64]*table.Snapshot{}
	for i := range snapshots {
		byID[snapshots[i].SnapshotID] = &snapshots[i]
	}
	small := tableprop.TargetFileSize(meta.Properties(), targetFileSize) / 2
	var deletes int64 // less those removed: a commit replaces deletion vectors, and merges delete files
	for s := range ice.Ancestry(head, func(id int64) *table.Snapshot { return byID[id] }) {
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
