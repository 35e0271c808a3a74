package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
	"ingest/internal/group"
	"ingest/internal/keys"
	"ingest/internal/retry"
)

// newIndex returns the key index of a table that has keys, and otherwise nil.
func (p *Pipeline) newIndex() *keys.Index {
	if !p.cfg.Keyed() {
		return nil
	}
	rule := keys.LastWins
	if p.cfg.Mode == config.Dedup {
		rule = keys.FirstWins
	}
	return keys.New(keys.Config{
		Dir: keys.Dir(p.cfg.StateDir, p.cfg.Name), Table: p.table, Key: p.key, Rule: rule, FixedKeys: p.cfg.Mode == config.Dedup,
		HaltOnUnfilled: p.cfg.HaltOnStaleRow,
		Memory:         p.cfg.IndexMemory, Timeout: p.cfg.Checkpoint.Timeout, Progress: p.indexReporter(), Log: p.cfg.Log,
	})
}

// key is a method of its own because the format is read after the index is made.
func (p *Pipeline) key(schema *iceberg.Schema) ([]int, error) { return p.format.Key(schema) }

// indexReporter shows the index's reading in Progress, and in the log if it is a rebuild or takes long.
func (p *Pipeline) indexReporter() func(keys.Progress) {
	const every = 5 * time.Second
	var next time.Time // of the next line in the log; zero between readings
	return func(at keys.Progress) {
		done, first := at.Done >= at.Rows, next.IsZero()
		p.progress.update(func(now *Progress) { now.Unindexed = at.Rows - at.Done })
		switch {
		case at.Rebuild != "" && done && at.Rows > 0:
			p.cfg.Log.Info("built the key index", "why", at.Rebuild, "rows", at.Rows)
		case at.Rebuild != "" && first && !done:
			p.cfg.Log.Info("building the key index from the table", "why", at.Rebuild, "files", at.Files, "rows", at.Rows)
		case !first && time.Now().After(next):
			p.cfg.Log.Info("indexing keys", "read", at.Done, "of", at.Rows)
			next = time.Now().Add(every)
		}
		if done {
			next = time.Time{}
		} else if first {
			next = time.Now().Add(every)
		}
	}
}

// errStoppedIndexing ends a session whose key index was still being read at the stop. It could commit nothing in time.
var errStoppedIndexing = errors.New("stopped while indexing")

// indexTask returns the work that the member's role needs on the key index, if any. Only
// a member that commits has one. It does any long reading at once, and not when a batch is due.
func (c *commitStage) indexTask(stop context.Context) func(context.Context) error {
	switch {
	case c.index == nil:
	case c.role == group.Sender && c.indexed:
		c.indexed, c.synced = false, false
		return func(context.Context) error { c.closeIndex(); return nil }
	// The members of an idle table leave one by one, and pass the role on as they do.
	case (c.role == group.Alone || c.role == group.Committer) && !c.synced && !c.idle():
		c.indexed, c.synced = true, true
		return func(ctx context.Context) error { return c.syncIndex(ctx, stop) }
	}
	return nil
}

func (p *Pipeline) syncIndex(ctx, stop context.Context) error {
	const patience = 2 * time.Second // enough for an index that only catches up
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if stop.Err() == nil { // or else the role has come so that this member's last batches are committed
		defer context.AfterFunc(stop, func() {
			retry.Sleep(ctx, patience)
			cancel(errStoppedIndexing)
		})()
	}
	p.progress.enter(Indexing, nil)
	err := p.committer.Refresh(ctx)
	if err == nil {
		err = p.index.Sync(ctx, p.committer)
	}
	switch {
	case err == nil:
		p.progress.enter(Running, nil)
		return nil
	case errors.Is(context.Cause(ctx), errStoppedIndexing):
		return errStoppedIndexing
	}
	return fmt.Errorf("key index: %w", err)
}

func (p *Pipeline) closeIndex() {
	if p.index == nil {
		return
	}
	if err := p.index.Close(); err != nil {
		p.cfg.Log.Warn("cannot save the key index, so the next start takes longer", "error", err)
	}
}
