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
	"ingest/internal/retry"
)

// awaitRemedy waits until someone may have lifted a halt, and reports whether
// that came before stop. The next session judges whether they have.
//
// It does not simply retry: a log that was cut short would grow past the
// table's position again, and the loss would no longer show.
func (p *Pipeline) awaitRemedy(stop context.Context, halt error) bool {
	var before table.Metadata
	if p.committer != nil {
		before = p.committer.Metadata()
	}
	since := time.Now()
	for retry.Sleep(stop, min(p.cfg.Recheck, 3*time.Second)) {
		// What the catalog refused may pass after a change that we cannot see.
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
		lost, _ := errors.AsType[loss](halt)
		if before != nil && onlyCommits(before, meta) && !lost.gaps.ClosedBy(offsets) && !errors.Is(halt, catalog.ErrNoTable) {
			before = meta
			continue
		}
		// A table that took the old one's place counts once it was given a position.
		if p.committer == nil || meta.TableUUID() == p.committer.Metadata().TableUUID() || len(offsets) > 0 {
			p.adopt(meta)
			return true
		}
	}
	return false
}

// onlyCommits reports that nothing happened to a table but the checkpoints and maintenance of other members.
// A person lifts a halt by changing its offsets, its current snapshot, its schema or its partitioning.
func onlyCommits(before, now table.Metadata) bool {
	was, wasErr := committer.Recover(before)
	is, isErr := committer.Recover(now)
	if before.TableUUID() != now.TableUUID() || layoutKey(before) != layoutKey(now) || fmt.Sprint(wasErr) != fmt.Sprint(isErr) || len(was) != len(is) {
		return false
	}
	if head := now.CurrentSnapshot(); head == nil || head.SequenceNumber <= before.LastSequenceNumber() {
		return was.String() == is.String()
	}
	return group.Undone(was, is, slices.Collect(maps.Keys(was))) == nil
}
