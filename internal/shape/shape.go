// Package shape has the stages that records pass through between their envelope and their decoder.
//
// The stages here work on a record's bytes. So a record that `where` leaves out cannot shape the table or fail for its
// types, and a dropped value cannot reach a column, a message or a dead letter.
package shape

import (
	"context"

	"ingest/internal/record/decode"
)

// Stage is one step for the pending inputs of a batch, whatever their format and envelope. It may replace an input's
// value, filter it or reject it. A Stage is safe for concurrent use, and its error is an outage.
type Stage interface {
	Apply(ctx context.Context, b *decode.Batch) error
}
