package committer

import (
	"context"

	"github.com/apache/iceberg-go/table"
)

// Turns is a lock that makes the Committers of one table in one process commit one at a
// time, each starting from the metadata that the last one left. They are correct without it,
// but they race: checkpoints need retries, and frequent checkpoints can starve maintenance.
type Turns struct {
	// newest is the lock. While nobody has the turn, it holds the metadata that was last committed, or nil.
	newest   chan table.Metadata
	onCommit func()
}

// NewTurns returns Turns for one table. onCommit, unless nil, is called after
// each turn that leaves a new snapshot, and must not block.
func NewTurns(onCommit func()) *Turns {
	t := &Turns{newest: make(chan table.Metadata, 1), onCommit: onCommit}
	t.newest <- nil
	return t
}

// takeTurn waits for the lock in Config.Turns, adopts newer metadata from its last
// holder, and returns the function that releases it.
func (c *Committer) takeTurn(ctx context.Context) (end func(), err error) {
	if c.cfg.Turns == nil {
		return func() {}, nil
	}
	select {
	case meta := <-c.cfg.Turns.newest:
		if meta != nil && meta.TableUUID() == c.meta.TableUUID() && meta.LastSequenceNumber() > c.meta.LastSequenceNumber() {
			c.meta = meta
		}
		before := c.meta.LastSequenceNumber()
		return func() {
			c.cfg.Turns.newest <- c.meta
			if c.cfg.Turns.onCommit != nil && c.meta.LastSequenceNumber() > before {
				c.cfg.Turns.onCommit()
			}
		}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
