package decode

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/parquet/variant"
)

// flushJSON hands the JSON text built so far to the column or probe of s. Only the outermost slot of a JSON value has
// one.
func (r *Row) flushJSON(s *Slot) {
	if s.column != nil {
		r.document(s.column, r.text)
		r.text = r.text[:0]
	} else if s.probe != nil && r.refusal == nil {
		s.probe(r.text)
		r.text = r.text[:0]
	}
}

// document appends valid JSON text to a column that takes it whole.
func (r *Row) document(c *Column, text []byte) {
	reason := Mismatch
	switch {
	case r.refusal != nil:
		return
	case string(text) == "null" && (c.Kind != Variant || !c.Required):
		reason = c.Null()
	case c.Kind == Variant:
		reason = c.variantOf(text)
	case c.Kind == String:
		reason = c.Text(text)
	case c.Kind < Variant:
		reason = c.Text(unquoted(text))
	}
	if reason != OK {
		r.refuse(c, reason, text)
	}
}

func (c *Column) variantOf(text []byte) Reason {
	var value any
	parser := json.NewDecoder(bytes.NewReader(text))
	parser.UseNumber()
	if parser.Decode(&value) != nil {
		return Mismatch
	}
	var b variant.Builder
	if reason := buildVariant(&b, value); reason != OK {
		return reason
	}
	v, err := b.Build()
	if err != nil {
		return OutOfRange
	}
	c.PutVariant(v.Metadata().Bytes(), v.Bytes())
	return OK
}

func buildVariant(b *variant.Builder, value any) Reason {
	var err error
	start := b.Offset()
	switch v := value.(type) {
	case json.Number:
		var n Number
		n.Scan([]byte(v), 0)
		return n.AppendTo(b)
	case map[string]any:
		var fields []variant.FieldEntry
		for _, name := range slices.Sorted(maps.Keys(v)) {
			fields = append(fields, b.NextField(start, name))
			if reason := buildVariant(b, v[name]); reason != OK {
				return reason
			}
		}
		err = b.FinishObject(start, fields)
	case []any:
		var offsets []int
		for _, element := range v {
			offsets = append(offsets, b.NextElement(start))
			if reason := buildVariant(b, element); reason != OK {
				return reason
			}
		}
		err = b.FinishArray(start, offsets)
	case string:
		err = b.AppendString(v)
	case bool:
		err = b.AppendBool(v)
	default:
		err = b.AppendNull()
	}
	if err != nil {
		return OutOfRange
	}
	return OK
}

// AppendQuoted appends valid UTF-8 as a JSON string.
func AppendQuoted(dst, text []byte) []byte {
	const digits = "0123456789abcdef"
	dst = append(dst, '"')
	for _, ch := range text {
		switch {
		case ch == '"' || ch == '\\':
			dst = append(dst, '\\', ch)
		case ch < ' ':
			dst = append(dst, '\\', 'u', '0', '0', digits[ch>>4], digits[ch&15])
		default:
			dst = append(dst, ch)
		}
	}
	return append(dst, '"')
}

// unquoted returns the content of a JSON string, and any other text as it is.
func unquoted(text []byte) []byte {
	var s string
	if len(text) == 0 || text[0] != '"' || json.Unmarshal(text, &s) != nil {
		return text
	}
	return []byte(s)
}
