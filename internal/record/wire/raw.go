package wire

import (
	"fmt"

	"github.com/apache/iceberg-go"

	"ingest/internal/record/decode"
)

// rawWriter takes each value as a record whose one field has its bytes.
type rawWriter struct{ typ decode.Type }

// rawSource opens the values of `format: raw`. A null value is a tombstone if tombstones is set, and otherwise a row
// with a null.
func rawSource(tombstones bool) Source {
	value := decode.Part{Name: "value", Type: &decode.Type{Primitive: iceberg.BinaryType{}}}
	return part{}.only(&rawWriter{decode.Type{Kind: decode.Struct, Parts: []decode.Part{value}}}, tombstones)
}

func (w *rawWriter) Type() *decode.Type { return &w.typ }

func (w *rawWriter) Read(r *decode.Row, s *decode.Slot, payload []byte) {
	r.Open(s)
	switch value := r.Field(s, 0); {
	case payload == nil:
		r.Null(value)
	case !value.TakesJSON():
		r.Text(value, payload) // a binary column takes any bytes, and another its own spelling
	case !r.JSONText(value, payload):
		r.Fail(decode.InvalidJSON, fmt.Sprintf("got %s, expected JSON of fewer than %d levels; "+
			"to keep any text, declare `value` as string, for a new table", decode.Excerpt(payload), decode.MaxDepth))
	}
	r.Close(s)
}
