package committer

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/stored"
)

// Move sets offsets without adding rows: a table's start, a gap that was
// accepted, or a move by hand.
type Move struct {
	// From is what Recover returned when the move was decided.
	From checkpoint.Offsets
	// To is From after checkpoint.Offsets.Move.
	To checkpoint.Offsets
	// Reason is kept in the snapshot's summary as ingest.move. It names the
	// records that are skipped or read twice.
	Reason string
}

// Move commits an empty snapshot with the new offsets. It returns
// checkpoint.ErrStale if the table no longer stands at m.From, and otherwise
// retries like Append. It is the way out of ErrUnsettled.
func (c *Committer) Move(ctx context.Context, m Move) error {
	judged := lastByConnect(c.meta)
	return c.commit(ctx, func(ctx context.Context, meta table.Metadata) (change, error) {
		at, err := c.carried(ctx, meta)
		if err != nil && !errors.Is(err, ErrUnsettled) {
			return change{}, err
		}
		if copied, _ := Recover(meta); at.offsets.String() != m.From.String() && copied.String() != m.From.String() {
			return change{}, fmt.Errorf("%w: its offsets changed meanwhile", checkpoint.ErrStale)
		}
		if last := lastByConnect(meta); last != judged && last != -1 {
			return change{}, fmt.Errorf("%w: the Kafka Connect sink committed meanwhile", checkpoint.ErrStale)
		}
		return change{operation: table.OpAppend, carried: at.moved(m.To), notes: map[string]string{stored.KeyMove: m.Reason}}, nil
	})
}
