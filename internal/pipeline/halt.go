package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/committer"
	"ingest/internal/retry"
)

// awaitRemedy waits until someone may have lifted a halt, and reports whether
// that came before stop. The next session judges whether they have.
//
// It does not simply retry: a log that was cut short would grow past the
// table's position again, and the loss would no longer show.
func (p *Pipeline) awaitRemedy(stop context.Context, halt error) bool {
	var before string
	if p.committer != nil {
		before = standing(p.committer.Metadata())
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
		if err != nil || standing(meta) == before && !errors.Is(halt, catalog.ErrNoTable) {
			continue
		}
		// A table that took the old one's place counts once it was given a position.
		offsets, _ := committer.Recover(meta)
		if p.committer == nil || meta.TableUUID() == p.committer.Metadata().TableUUID() || len(offsets) > 0 {
			p.adopt(meta)
			return true
		}
	}
	return false
}

// standing sums up what a person can change to lift a halt: the table's
// offsets, or why they cannot be read, its schema and its partitioning.
func standing(meta table.Metadata) string {
	offsets, err := committer.Recover(meta)
	return fmt.Sprint(meta.TableUUID(), offsets, err, meta.CurrentSchema().ID, meta.DefaultPartitionSpec())
}
