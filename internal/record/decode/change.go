package decode

import "github.com/apache/arrow-go/v18/arrow"

// Op is what a record does to a table with keys.
type Op uint8

// The operations.
const (
	Put      Op = iota // takes the next row of Result.Rows
	Delete             // takes the next row of Changes.Deleted
	Truncate           // removes every row that came before
)

// Changes is what records do to a table with keys, beyond giving rows.
type Changes struct {
	// Ops has one entry for each record that is neither rejected nor filtered,
	// in order, and a Delete before that of an update which changes its row's key.
	// It is nil if all of them are Put.
	Ops []Op
	// Moves marks the updates that change a row's key. It holds the index in Ops of each one's Delete, which its Put
	// follows.
	Moves []int
	// Deleted has the key's columns, in the order of their field IDs, and nested
	// ones as columns of their own. It is nil without a Delete.
	Deleted arrow.RecordBatch
	// Unchanged is in the order of the rows.
	Unchanged []Unchanged
}

// Unchanged names the columns of a row that its source left out because they did not change.
type Unchanged struct {
	Row    int   // in Result.Rows
	Fields []int // IDs of top-level columns
	// OldKey, unless nil, is one row like those of Changes.Deleted: the key that the row had before this change.
	OldKey arrow.RecordBatch
}

// Release frees the rows and keys.
func (r *Result) Release() {
	for _, batch := range []arrow.RecordBatch{r.Rows, r.Deleted} {
		if batch != nil {
			batch.Release()
		}
	}
	for _, u := range r.Unchanged {
		if u.OldKey != nil {
			u.OldKey.Release()
		}
	}
	r.Rows, r.Changes = nil, Changes{}
}
