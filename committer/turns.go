package committer

import (
	"context"

	"github.com/apache/iceberg-go/table"
)

// Turns lets the Committers of one table in one process commit one at a time,
// each on the last one's result. Without it they are as correct, but they race:
// checkpoints are retried, and quick ones can shut maintenance out.
type Turns struct {
	// newest holds the metadata last committed, or nil, while nobody has the turn.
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

// takeTurn waits until no other Committer of Config.Turns makes an attempt.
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
