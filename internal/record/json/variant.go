package json

import (
	"github.com/apache/arrow-go/v18/parquet/variant"

	"ingest/internal/record/decode"
)

// variant appends the value at b[i] to a column of free-form JSON: a variant, or text.
func (r *reader) variant(n *node, b []byte, i int) int {
	end := r.skip(b, i, n.depth)
	if end < 0 {
		return -1
	}
	if c := n.column; c.Kind == decode.String {
		if reason := r.document(c, b[i:end]); reason != decode.OK && !r.failOrEvolve(c.Field, reason, b[i:end]) {
			return -1
		}
		return end
	}
	// Not reused: Reset keeps the dictionary's size, so each value's metadata
	// would be larger than the last.
	var builder variant.Builder
	reason := r.buildVariant(&builder, b, i)
	if reason == decode.OK {
		if v, err := builder.Build(); err == nil {
			n.column.PutVariant(v.Metadata().Bytes(), v.Bytes())
			return end
		}
		reason = decode.OutOfRange
	}
	r.failOrEvolve(n.column.Field, reason, b[i:end])
	return -1
}

func (r *reader) buildVariant(v *variant.Builder, b []byte, i int) decode.Reason {
	var err error
	start := v.Offset()
	switch b[i] {
	case 'n':
		err = v.AppendNull()
	case 't', 'f':
		err = v.AppendBool(b[i] == 't')
	case '"':
		end, t := scanString(b, i)
		text, ok := r.unquote(b[i:end], t)
		if !ok {
			return decode.InvalidUTF8
		}
		err = v.AppendString(string(text))
	case '{':
		m, end := r.members("", b, i)
		if end < 0 {
			return decode.InvalidUTF8
		}
		fields := make([]variant.FieldEntry, len(m.names))
		for k, name := range m.names {
			fields[k] = v.NextField(start, name)
			if reason := r.buildVariant(v, b, m.values[k]); reason != decode.OK {
				return reason
			}
		}
		err = v.FinishObject(start, fields)
	case '[':
		var offsets []int
		for i = skipSpace(b, i+1); b[i] != ']'; i = r.nextItem(b, i) {
			offsets = append(offsets, v.NextElement(start))
			if reason := r.buildVariant(v, b, i); reason != decode.OK {
				return reason
			}
		}
		err = v.FinishArray(start, offsets)
	default:
		var number decode.Number
		number.Scan(b, i)
		return number.AppendTo(v)
	}
	if err != nil {
		return decode.OutOfRange
	}
	return decode.OK
}
