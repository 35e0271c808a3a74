package committer

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/iceberg/stored"
)

// Move sets offsets without adding rows: a table's start, a gap that was
// accepted, or a move by hand.
type Move struct {
	// From is what Recover returned when the move was decided.
	From checkpoint.Offsets
	// To is From after checkpoint.Offsets.Move.
	To checkpoint.Offsets
	// Reason is kept in the snapshot's summary as ingest.move. It names the
	// records that are skipped or read twice. It is empty if no position changes.
	Reason string
	// Clear removes all rows in the same snapshot, and so takes back the receipts of all dead letters.
	Clear bool
}

// keepsPositions reports a move that only changes what is noted beside the positions, and so settles nothing.
func (m Move) keepsPositions() bool {
	return m.Reason == "" && maps.EqualFunc(m.From, m.To, func(a, b checkpoint.Topic) bool { return a.Generation == b.Generation })
}

// Move commits an empty snapshot with the new offsets. It returns
// checkpoint.ErrStale if the table no longer stands at m.From, and otherwise
// retries like Append. It is the way out of ErrUnsettled.
func (c *Committer) Move(ctx context.Context, m Move) error {
	judged := lastByConnect(c.meta)
	return c.commit(ctx, func(ctx context.Context, meta table.Metadata) (change, error) {
		at, err := c.carried(ctx, meta)
		if err != nil && (!errors.Is(err, ErrUnsettled) || m.keepsPositions()) {
			return change{}, err
		}
		if copied, _ := Recover(meta); at.offsets.String() != m.From.String() && copied.String() != m.From.String() {
			return change{}, fmt.Errorf("%w: its offsets changed meanwhile", checkpoint.ErrStale)
		}
		if last := lastByConnect(meta); last != judged && last != -1 {
			return change{}, fmt.Errorf("%w: the Kafka Connect sink committed meanwhile", checkpoint.ErrStale)
		}
		next := change{operation: table.OpAppend, carried: at.moved(m.To)}
		if m.Reason != "" {
			next.notes = map[string]string{stored.KeyMove: m.Reason}
		}
		if !m.Clear {
			return next, nil
		}
		files, err := c.Files(ctx)
		for _, entry := range files {
			next.remove = append(next.remove, entry.DataFile())
		}
		next.operation, next.carried.replayed = table.OpDelete, ""
		return next, err
	})
}
