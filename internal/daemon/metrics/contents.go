package metrics

import (
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/daemon/health"
	"ingest/internal/iceberg/figures"
	"ingest/internal/iceberg/lineage"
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
		reason, at := lineage.Summary(&s)[stored.KeyMove], time.UnixMilli(s.TimestampMs)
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
	if meta == nil || meta.CurrentSnapshot() == nil {
		return c
	}
	head := meta.CurrentSnapshot()
	c = health.ContentReport{
		Snapshots: len(meta.Snapshots()), LastCommit: time.UnixMilli(head.TimestampMs).UTC(),
		DataFiles: figures.DataFiles.Of(head), DeleteFiles: figures.DeleteFiles.Of(head), Bytes: figures.Bytes.Of(head),
	}
	// Index the snapshots: each scrape may walk the whole history, and lineage.Of would search it at every step.
	snapshots, byID := meta.Snapshots(), map[int64]*table.Snapshot{}
	for i := range snapshots {
		byID[snapshots[i].SnapshotID] = &snapshots[i]
	}
	small := tableprop.TargetFileSize(meta.Properties(), targetFileSize) / 2
	var deletes int64 // less those removed: a commit replaces deletion vectors, and merges delete files
	for s := head; s != nil && (s.Summary == nil || s.Summary.Operation != table.OpReplace); s = byID[*s.ParentSnapshotID] {
		if added := figures.AddedDataFiles.Of(s); added > 0 && figures.AddedBytes.Of(s)/added < small {
			c.CompactionDebt += added
		}
		deletes += figures.AddedDeleteFiles.Of(s) - figures.RemovedDeleteFiles.Of(s)
		if delete(byID, s.SnapshotID); s.ParentSnapshotID == nil {
			break
		}
	}
	c.CompactionDebt = min(c.CompactionDebt+max(0, deletes), c.DataFiles+c.DeleteFiles)
	return c
}
