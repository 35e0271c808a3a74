package format

import (
	"context"

	"ingest/internal/config"
	"ingest/internal/record"
)

// Routing says which routed tables a chunk's records go to. It is read-only.
type Routing struct {
	// Values has the values of `route`, in the order of their first appearance.
	Values []string
	// Records has, by value, the ascending indexes of its records. One record may be under several values.
	Records map[string][]int
	// Everywhere has the ascending indexes of the records that go to every routed table, such as truncates. Select includes
	// them. They are not in Records.
	Everywhere []int
	// Rejects are the router's dead letters, in the order of the records. No routed table selects them.
	Rejects []record.Reject
}

// Route returns where the records go. memo may be nil. An error is an outage or a *checkpoint.Halt.
func (f *Format) Route(context.Context, []*record.Record, *record.Memo) (*Routing, error) {
	return &Routing{}, nil
}

// Select returns the ascending indexes of the records that may give this table a row, a delete or a reject, or reports that all
// may. The others count as filtered, and need not be decoded. The caller must not modify indexes. All callers with one memo
// must pass the same records. An error is an outage or a *checkpoint.Halt.
func (f *Format) Select(context.Context, []*record.Record, *record.Memo) (indexes []int, all bool, err error) {
	return nil, true, nil
}

// Reject returns the reject, with Index 0, of a record that the router turns away. It holds no hidden field, and halts if a row
// may go stale. An error is an outage.
func (f *Format) Reject(_ context.Context, _ *record.Record, reason, message string) (record.Reject, error) {
	return record.Reject{Reason: reason, Message: message, Withheld: true}, nil
}

// ForRoute returns the Format of one of a router's tables. It shares the router's schemas and compiled expressions.
func (f *Format) ForRoute(cfg config.Table) *Format { return &Format{f.Reader, cfg} }
