package decode

import (
	"github.com/apache/arrow-go/v18/parquet/variant"
	"github.com/parquet-go/jsonlite"
)

// Variant appends well-formed JSON to a variant column. arrow-go can parse JSON too, but rounds long numbers silently.
func (c *Column) Variant(text []byte) Reason {
	if !validUnicode(text) {
		return InvalidUTF8
	}
	value, err := jsonlite.Parse(string(text))
	if err != nil {
		return Mismatch
	}
	// Not reused: Reset keeps the dictionary's size, so each value's metadata would be larger than the last.
	var b variant.Builder
	if reason := buildVariant(&b, value); reason != OK {
		return reason
	}
	v, err := b.Build()
	if err != nil {
		return OutOfRange
	}
	for i, part := range [...][]byte{v.Metadata().Bytes(), v.Bytes()} {
		c.Columns[i].Pad(c.n)
		c.Columns[i].Put(part)
	}
	c.n++
	return OK
}

func buildVariant(b *variant.Builder, value *jsonlite.Value) Reason {
	var err error
	switch start := b.Offset(); value.Kind() {
	case jsonlite.Number:
		var n Number
		n.Scan([]byte(value.JSON()), 0)
		return n.appendTo(b)
	case jsonlite.Object:
		last := make(map[string]*jsonlite.Value, value.Len()) // of a repeated key, the last counts
		for name, member := range value.Object {
			last[name] = member
		}
		fields := make([]variant.FieldEntry, 0, len(last))
		for name, member := range value.Object {
			if last[name] != member {
				continue
			}
			fields = append(fields, b.NextField(start, name))
			if reason := buildVariant(b, member); reason != OK {
				return reason
			}
		}
		err = b.FinishObject(start, fields)
	case jsonlite.Array:
		var offsets []int
		for element := range value.Array {
			offsets = append(offsets, b.NextElement(start))
			if reason := buildVariant(b, element); reason != OK {
				return reason
			}
		}
		err = b.FinishArray(start, offsets)
	case jsonlite.String:
		err = b.AppendString(value.String())
	case jsonlite.Null:
		err = b.AppendNull()
	default:
		err = b.AppendBool(value.Kind() == jsonlite.True)
	}
	if err != nil {
		return OutOfRange
	}
	return OK
}

// appendTo adds the number to a variant: as an integer or a decimal if one
// holds it exactly, and otherwise as a double.
func (n *Number) appendTo(b *variant.Builder) Reason {
	var err error
	scale := max(-n.exponent, 0)
	if v, reason := n.int64(0); reason == OK && n.whole {
		err = b.AppendInt(v)
	} else if v, reason := n.decimal(maxDecimalDigits, scale); reason == OK && scale <= maxDecimalDigits {
		err = b.AppendDecimal16(uint8(scale), v)
	} else if v, reason := n.float64(); reason == OK {
		if n.roundsTo(v) {
			return Inexact
		}
		err = b.AppendFloat64(v)
	} else {
		return reason
	}
	if err != nil {
		return Mismatch
	}
	return OK
}
