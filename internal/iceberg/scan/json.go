package scan

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/iceberg-go"
)

const (
	timeLayout     = "15:04:05.999999999"
	zonelessLayout = time.DateOnly + "T" + timeLayout
)

// WriteJSON writes each row as a line of JSON, with its keys in schema order
// and no value rounded. The rows before an error are written whole.
func WriteJSON(w io.Writer, schema *iceberg.Schema, rows iter.Seq2[arrow.RecordBatch, error]) error {
	out := bufio.NewWriterSize(w, 64<<10)
	fields := schema.Fields()
	var e encoder
	err := eachRow(fields, rows, func(columns []arrow.Array, row int) error {
		e.buf = e.buf[:0]
		e.object(fields, func(i int) arrow.Array { return columns[i] }, row)
		if e.err != nil {
			return e.err
		}
		e.buf = append(e.buf, '\n')
		_, err := out.Write(e.buf)
		return err
	})
	return cmp.Or(err, out.Flush())
}

func eachRow(
	fields []iceberg.NestedField, rows iter.Seq2[arrow.RecordBatch, error], visit func(columns []arrow.Array, row int) error,
) error {
	for batch, err := range rows {
		if err != nil {
			return err
		}
		columns := batch.Columns()
		if len(columns) != len(fields) {
			return fmt.Errorf("the rows have %d columns and the schema has %d", len(columns), len(fields))
		}
		for row := range int(batch.NumRows()) {
			if err := visit(columns, row); err != nil {
				return err
			}
		}
	}
	return nil
}

// An encoder appends Arrow values to buf as JSON, and keeps its first error.
type encoder struct {
	buf []byte
	err error
}

func (e *encoder) object(fields []iceberg.NestedField, column func(int) arrow.Array, row int) {
	e.buf = append(e.buf, '{')
	for i, f := range fields {
		if i > 0 {
			e.buf = append(e.buf, ',')
		}
		e.buf = append(appendString(e.buf, f.Name), ':')
		e.value(f.Type, column(i), row)
	}
	e.buf = append(e.buf, '}')
}

func isNull(a arrow.Array, i int) bool {
	return a.IsNull(i) || a.DataType().ID() == arrow.NULL // a null array has no validity bitmap
}

func (e *encoder) value(t iceberg.Type, a arrow.Array, i int) {
	if isNull(a, i) {
		e.buf = append(e.buf, "null"...)
		return
	}
	switch t := t.(type) {
	case *iceberg.StructType:
		if a, ok := a.(*array.Struct); ok && a.NumField() == len(t.FieldList) {
			e.object(t.FieldList, a.Field, i)
			return
		}
	case *iceberg.ListType:
		if a, ok := a.(array.ListLike); ok {
			e.sequence("[]", a, i, func(j int) { e.value(t.Element, a.ListValues(), j) })
			return
		}
	case *iceberg.MapType:
		if a, ok := a.(*array.Map); ok {
			e.sequence("{}", a, i, func(j int) {
				e.key(t.KeyType, a.Keys(), j)
				e.value(t.ValueType, a.Items(), j)
			})
			return
		}
	default:
		if e.primitive(t, a, i) {
			return
		}
	}
	e.err = cmp.Or(e.err, fmt.Errorf("cannot print Arrow's %s as %s", a.DataType(), t))
}

func (e *encoder) sequence(brackets string, a array.ListLike, i int, element func(int)) {
	e.buf = append(e.buf, brackets[0])
	start, end := a.ValueOffsets(i)
	for j := start; j < end; j++ {
		if j > start {
			e.buf = append(e.buf, ',')
		}
		element(int(j))
	}
	e.buf = append(e.buf, brackets[1])
}

// key writes a map's key. One that is not a JSON string is quoted as one.
func (e *encoder) key(t iceberg.Type, a arrow.Array, i int) {
	start := len(e.buf)
	e.value(t, a, i)
	if e.err == nil && e.buf[start] != '"' {
		e.buf = appendString(e.buf[:start], string(e.buf[start:]))
	}
	e.buf = append(e.buf, ':')
}

func (e *encoder) primitive(t iceberg.Type, a arrow.Array, i int) bool {
	switch a := a.(type) {
	case *array.Boolean:
		e.buf = strconv.AppendBool(e.buf, a.Value(i))
	case *array.Int32:
		e.buf = strconv.AppendInt(e.buf, int64(a.Value(i)), 10)
	case *array.Int64:
		e.buf = strconv.AppendInt(e.buf, a.Value(i), 10)
	case *array.Float32:
		e.float(float64(a.Value(i)), 32)
	case *array.Float64:
		e.float(a.Value(i), 64)
	case *array.Decimal128:
		e.decimal(a.Value(i).BigInt().String(), int(a.DataType().(*arrow.Decimal128Type).Scale))
	case *array.Date32:
		e.time(a.Value(i).ToTime(), time.DateOnly)
	case *array.Time64:
		e.time(a.Value(i).ToTime(a.DataType().(*arrow.Time64Type).Unit), timeLayout)
	case *array.Timestamp:
		layout := zonelessLayout
		switch t.(type) {
		case iceberg.TimestampTzType, iceberg.TimestampTzNsType:
			layout = time.RFC3339Nano
		}
		e.time(a.Value(i).ToTime(a.DataType().(*arrow.TimestampType).Unit), layout)
	case *extensions.UUIDArray:
		e.buf = appendString(e.buf, a.Value(i).String())
	case *extensions.VariantArray:
		v, err := a.Value(i)
		if e.err = cmp.Or(e.err, err); err == nil {
			e.variant(v)
		}
	case array.ExtensionArray: // geometry and geography, as WKB
		return e.primitive(t, a.Storage(), i)
	case arrow.TypedArray[string]:
		e.buf = appendString(e.buf, a.Value(i))
	case arrow.TypedArray[[]byte]:
		e.binary(a.Value(i))
	default:
		return false
	}
	return true
}

func (e *encoder) float(v float64, bits int) {
	switch abs := math.Abs(v); {
	case math.IsNaN(v):
		e.buf = append(e.buf, `"NaN"`...)
	case math.IsInf(v, 1):
		e.buf = append(e.buf, `"Infinity"`...)
	case math.IsInf(v, -1):
		e.buf = append(e.buf, `"-Infinity"`...)
	case v != 0 && (abs < 1e-6 || abs >= 1e21):
		e.buf = strconv.AppendFloat(e.buf, v, 'e', -1, bits)
	default:
		e.buf = strconv.AppendFloat(e.buf, v, 'f', -1, bits)
	}
}

// decimal places the point by hand, with no float on the way.
func (e *encoder) decimal(unscaled string, scale int) {
	digits, negative := strings.CutPrefix(unscaled, "-")
	if negative {
		e.buf = append(e.buf, '-')
	}
	digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
	point := len(digits) - scale
	e.buf = append(e.buf, digits[:point]...)
	if scale > 0 {
		e.buf = append(append(e.buf, '.'), digits[point:]...)
	}
}

func (e *encoder) time(t time.Time, layout string) {
	e.buf = append(t.UTC().AppendFormat(append(e.buf, '"'), layout), '"')
}

func (e *encoder) binary(b []byte) {
	e.buf = append(base64.StdEncoding.AppendEncode(append(e.buf, '"'), b), '"')
}

func appendString(dst []byte, s string) []byte {
	return append(appendVisible(append(dst, '"'), s, true), '"')
}

// appendVisible appends s with JSON's escapes for every character that a
// terminal would obey or hide, and if quoted, for quotes and backslashes.
func appendVisible(dst []byte, s string, quoted bool) []byte {
	for _, r := range s {
		switch {
		case quoted && (r == '"' || r == '\\'):
			dst = append(dst, '\\', byte(r))
		case r >= ' ' && r <= '~':
			dst = append(dst, byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\r':
			dst = append(dst, `\r`...)
		case r == '\t':
			dst = append(dst, `\t`...)
		case unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d': // the joiners shape Persian text and emoji
			dst = append(dst, string(r)...)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, `\u%04x`, unit)
			}
		}
	}
	return dst
}
