package rows

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Batch holds rows of one schema, column by column.
type Batch struct {
	// First is the first row's position in its file, if Scan made the batch. The other rows follow without gaps.
	First int64

	schema *arrow.Schema
	root   Column
}

// NewBatch returns an empty batch. Geometry types may refer to the table's properties.
func NewBatch(schema *iceberg.Schema, properties iceberg.Properties) (*Batch, error) {
	s, err := table.SchemaToArrowSchemaWithOptions(schema, table.ArrowSchemaOptions{TableProperties: properties})
	if err != nil {
		return nil, fmt.Errorf("convert the schema: %w", err)
	}
	return &Batch{schema: s, root: newColumn(arrow.StructOf(s.Fields()...))}, nil
}

// Len returns the number of rows.
func (b *Batch) Len() int { return b.root.n }

// Column returns the schema's top-level column i.
func (b *Batch) Column(i int) *Column { return &b.root.children[i] }

// Size returns the bytes that the rows use, and the capacity of the batch's buffers.
func (b *Batch) Size() (used, held int64) { return b.root.size() }

// Reset empties the batch for reuse.
func (b *Batch) Reset() { b.root.reset() }

// Append copies the rows lo to hi-1 of a batch of the same schema.
func (b *Batch) Append(src *Batch, lo, hi int) { b.root.appendRange(&src.root, lo, hi) }

// Pack appends row i to dst, in a form that only Unpack reads.
func (b *Batch) Pack(dst []byte, i int) []byte { return b.root.Pack(dst, i) }

// Unpack appends a row that Pack made in the same schema.
func (b *Batch) Unpack(row []byte) { b.root.unpack(row) }

// UnpackColumns appends a row from one packed value for each column.
func (b *Batch) UnpackColumns(values []byte) {
	b.root.n++
	for i := range b.root.children {
		values = b.root.children[i].unpack(values)
	}
}

// Record returns a copy of the rows, typed as writer.Writer wants them.
func (b *Batch) Record() arrow.RecordBatch {
	columns := make([]arrow.Array, len(b.root.children))
	for i := range columns {
		columns[i] = array.MakeFromData(b.root.children[i].arrow())
	}
	return array.NewRecordBatch(b.schema, columns, int64(b.Len()))
}
