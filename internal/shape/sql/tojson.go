package sql

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

func canBeJSON(t *dataType) bool {
	if t.kind == mapKind && t.parts[0].kind.isNested() {
		return false
	}
	return t.kind != opaqueKind && !slices.ContainsFunc(t.parts, func(part *dataType) bool { return !canBeJSON(part) })
}

func toJSON(t *dataType) kernel {
	return func(f *frame, rows []int32) {
		w := newJSONWriter(t)
		each(func(f *frame) string { return f.keep(w.write(f, f.buffer(), f.args[0], f.row)) })(f, rows)
	}
}

// jsonWriter writes values of one type.
type jsonWriter struct {
	t     *dataType
	value vector // holds one value at a time, for the writer of a part
	parts []*jsonWriter
	names []string // of a struct's fields
	text  []byte
}

func newJSONWriter(t *dataType) *jsonWriter {
	w := &jsonWriter{t: t, value: newVector(t, 1)}
	for i, part := range t.parts {
		w.parts = append(w.parts, newJSONWriter(part))
		if t.kind == structKind {
			w.names = append(w.names, t.arrow.(*arrow.StructType).Field(i).Name)
		}
	}
	return w
}

func (w *jsonWriter) writeFrom(f *frame, b []byte, a arrow.Array, index int) []byte {
	if w.value.loadOne(0, a, index); w.value.null[0] {
		return append(b, "null"...)
	}
	return w.write(f, b, &w.value, 0)
}

func (w *jsonWriter) write(f *frame, b []byte, v *vector, row int32) []byte {
	row &= v.mask
	switch k := w.t.kind; {
	case k.isNested():
		return w.writeNested(f, b, values[nested](v)[row])
	case k == jsonKind:
		if text, ok := trimJSON(f, values[string](v)[row]); ok {
			b = appendCompact(f, b, text)
		}
		return b
	case k.isFloat():
		f.check(isFinite(values[float64](v)[row]), "JSON has no NaN or infinity")
		return appendJSONFloat(b, values[float64](v)[row])
	case k == decimalKind && w.t.precision <= 15: // which a double holds
		return appendJSONFloat(b, decimalToFloat[float64](values[decimal](v)[row], w.t.scale, 53))
	case k == decimalKind:
		return appendDecimal(b, values[decimal](v)[row], decimalOf(w.t.scale+1, w.t.scale)) // with a 0 before the point
	case k == booleanKind || k.isInteger():
		return appendText(b, w.t, v, row)
	}
	return w.writeString(b, v, row)
}

func (w *jsonWriter) writeString(b []byte, v *vector, row int32) []byte {
	w.text = appendText(w.text[:0], w.t, v, row)
	return appendJSONString(b, asString(w.text))
}

func (w *jsonWriter) writeNested(f *frame, b []byte, n nested) []byte {
	brackets := "{}"
	if w.t.kind == listKind {
		brackets = "[]"
	}
	b = append(b, brackets[0])
	switch a := n.array.(type) {
	case *array.Struct:
		for i, part := range w.parts {
			b = append(appendJSONString(b, w.names[i]), ':')
			b = append(part.writeFrom(f, b, a.Field(i), n.index), ',')
		}
	case *array.Map:
		for i, end := n.elements(); i < end; i++ {
			key := w.parts[0]
			key.value.loadOne(0, a.Keys(), int(i))
			b = append(key.writeString(b, &key.value, 0), ':')
			b = append(w.parts[1].writeFrom(f, b, a.Items(), int(i)), ',')
		}
	case *array.List:
		for i, end := n.elements(); i < end; i++ {
			b = append(w.parts[0].writeFrom(f, b, a.ListValues(), int(i)), ',')
		}
	}
	return append(bytes.TrimSuffix(b, []byte{','}), brackets[1])
}

// appendCompact rewrites valid JSON as DuckDB does: without white space, and with one spelling for each string and number.
func appendCompact(f *frame, b []byte, text string) []byte {
	for text != "" {
		token := text[:jsonTokenLength(text)]
		text = text[len(token):]
		switch c := token[0]; {
		case c <= ' ':
		case c == '"':
			b = appendJSONString(b, unquoteJSON(f, token))
		case token == "-0":
			b = append(b, '0')
		case (c == '-' || isDigit(c)) && strings.ContainsAny(token, ".eE"):
			if value, err := strconv.ParseFloat(token, 64); err == nil {
				b = appendJSONFloat(b, value)
				break
			}
			fallthrough
		default:
			b = append(b, token...)
		}
	}
	return b
}

func appendJSONString(b []byte, text string) []byte {
	b = append(b, '"')
	for _, c := range asBytes(text) {
		if c >= ' ' && c != '"' && c != '\\' {
			b = append(b, c)
		} else if i := strings.IndexByte("\"\\\b\f\n\r\t", c); i >= 0 {
			b = append(b, '\\', `"\bfnrt`[i])
		} else {
			b = append(b, '\\', 'u', '0', '0', upperHex[c>>4], upperHex[c&15])
		}
	}
	return append(b, '"')
}

func appendJSONFloat(b []byte, a float64) []byte {
	if size := math.Abs(a); size == 0 || size >= 1e-6 && size < 1e21 {
		return appendWithPoint(b, a, 64)
	}
	digits, exponent, _ := strings.Cut(strconv.FormatFloat(a, 'e', -1, 64), "e")
	power, _ := strconv.ParseInt(exponent, 10, 64)
	return strconv.AppendInt(append(append(b, digits...), 'e'), power, 10)
}
