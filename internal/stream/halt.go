package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/committer"
	"ingest/internal/group"
	ice "ingest/internal/iceberg"
	"ingest/internal/retry"
	"ingest/internal/table/position"
	"ingest/internal/table/tablewriter"
)

// awaitRemedy waits until an operator may have fixed the cause of a halt, and returns false if stop ends first. The next
// session checks whether it really is fixed.
//
// It does not simply retry, because a truncated log would grow past the table's position again and hide the loss.
func (p *Pipeline) awaitRemedy(stop context.Context, halt error) bool {
	var before table.Metadata
	if p.writer != nil {
		before = p.writer.Committer.Metadata()
	}
	since := time.Now()
	for retry.Sleep(stop, min(p.cfg.Recheck, 3*time.Second)) {
		// A request that the catalog refused may succeed after a change that the table does not show, such as a new permission.
		if errors.Is(halt, catalog.ErrRefused) && time.Since(since) >= p.cfg.Recheck {
			return true
		}
		ctx, cancel := context.WithTimeout(stop, p.cfg.Checkpoint.Timeout)
		meta, err := p.table.Load(ctx)
		cancel()
		if err != nil {
			continue
		}
		offsets, _ := committer.Recover(meta)
		lost, _ := errors.AsType[position.Loss](halt)
		if before != nil && onlyCommits(before, meta) && !lost.Gaps.ClosedBy(offsets) && !errors.Is(halt, catalog.ErrNoTable) {
			before = meta
			continue
		}
		if p.writer == nil {
			return true
		}
		// A new table under the same name is adopted only once it has been given offsets.
		if meta.TableUUID() == p.writer.Committer.Metadata().TableUUID() || len(offsets) > 0 {
			p.writer.Reset(meta)
			return true
		}
	}
	return false
}

// onlyCommits reports that the only changes to a table were other members' checkpoints and maintenance. An operator lifts
// a halt by changing the table's offsets, current snapshot, schema or partitioning.
func onlyCommits(before, now table.Metadata) bool {
	was, wasErr := committer.Recover(before)
	is, isErr := committer.Recover(now)
	if before.TableUUID() != now.TableUUID() || tablewriter.LayoutKey(before) != tablewriter.LayoutKey(now) ||
		fmt.Sprint(wasErr) != fmt.Sprint(isErr) || len(was) != len(is) {
		return false
	}
	if head := ice.HeadOf(now).Snapshot; head == nil || head.SequenceNumber <= before.LastSequenceNumber() {
		return was.String() == is.String()
	}
	return group.CheckForward(was, is, slices.Collect(maps.Keys(was))) == nil
}
