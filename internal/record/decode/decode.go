// Package decode holds what all record formats share on the way from bytes to
// Arrow: column buffers, the type rules, the Kafka columns and schema growth.
//
// A format compiles a [Table] once, walks each record, and hands the values to
// the [Column]s of a [Builder]. What the table lacks goes into a [Growth].
package decode

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"ingest/internal/record"
)

// Limits that hold for every format.
const (
	MaxRecordSize = 64 << 20 // bytes of a record's value
	MaxDepth      = 100      // levels of nesting, the record itself included
	MaxValues     = 1 << 24  // column values, nulls included, in one record's lists and maps
	MaxColumns    = 1000     // fields at all depths that a schema may grow to
	MaxNameSize   = 1024     // bytes of a new field's name
	MaxIgnored    = 100      // paths in Result.Ignored
)

// Options says how a decoder treats its table.
type Options struct {
	// Evolve asks for a larger schema where a record needs one.
	Evolve bool
	// Declared are the columns that the user gave a type. Evolve neither widens
	// them nor makes them optional, where the table has them as declared.
	Declared []iceberg.NestedField
	// Past are the table's schemas, oldest first. A renamed column still takes the field of its old name,
	// and Evolve does not bring back a dropped one unless it is Declared.
	Past []*iceberg.Schema
	// LastColumnID is the highest field ID that the table has ever used.
	LastColumnID int
	// FormatVersion is the table's. Write defaults apply from version 3.
	FormatVersion int
	// Filter names the fields that a writer's schema must give no column for.
	Filter *Filter
	// Key has the field IDs of the key's columns, ascending. A record must have a value for each.
	Key []int
	// KeyHeader, unless empty, names the header that fills HeaderKeyColumn.
	KeyHeader string
	// Debezium fills SourceTimeColumn, and refuses a number for a timestamp if it looks like epoch seconds.
	Debezium bool
}

// Reject is a record that gave no row.
type Reject struct {
	Index   int    // in the decoded records
	Reason  string // a short, stable code
	Message string // field, value and expected type; valid UTF-8
	// Value, unless nil, is the record's value without its dropped fields.
	Value []byte
	// Withheld is set if the dropped fields could not be removed from the value, so none of it may be stored.
	Withheld bool
	// Halts says that the table must stop at the record.
	// Unless Stale is set, Message then has the remedy after its first "; ".
	Halts bool
	// Stale says that going on without the record may leave a row out of date. It halts only a table without `on_error`.
	Stale bool
}

// Result is the outcome of decoding a batch of records. It holds no pointer into them.
type Result struct {
	// Rows is nil if there are none. Release returns its buffers to a pool.
	Rows    arrow.RecordBatch
	Rejects []Reject
	// Needs, if set, is the schema that the table must evolve to before the records can be decoded, and no other field
	// is set. The same records need no further change under it. It must be stored with its fields' docs, which tie a
	// renamed column to its field in the records.
	Needs *iceberg.Schema
	// Ignored lists, without repeats, what the rows left out: unknown fields without Evolve, fields whose columns were
	// dropped, fields that a payload's own schema lacks, and unchanged values that may be lost.
	Ignored []string
	// Unknown counts how often the rows had such a field.
	Unknown int
	// Filtered has the indexes, in order, of the records that `where` leaves out or that change nothing.
	Filtered []int
	Changes
}

// ContextDecoder turns records into rows, and is safe for concurrent use. An
// error is an outage: it says nothing about the records, which are to be tried again.
type ContextDecoder interface {
	Decode(ctx context.Context, records []*record.Record) (Result, error)
}
