package scan

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal"
	"github.com/apache/arrow-go/v18/parquet/variant"
)

// variant writes a variant's values as columns of their types are written.
// Arrow's own JSON fails on NaN, and moves zoneless times to the local zone.
func (e *encoder) variant(v variant.Value) {
	switch x := v.Value().(type) {
	case variant.ObjectValue:
		e.buf = append(e.buf, '{')
		for name, field := range x.Values() {
			e.buf = append(appendString(e.buf, name), ':')
			e.variant(field)
			e.buf = append(e.buf, ',')
		}
		e.buf = append(bytes.TrimSuffix(e.buf, []byte(",")), '}')
	case variant.ArrayValue:
		e.buf = append(e.buf, '[')
		for element := range x.Values() {
			e.variant(element)
			e.buf = append(e.buf, ',')
		}
		e.buf = append(bytes.TrimSuffix(e.buf, []byte(",")), ']')
	case string:
		e.buf = appendString(e.buf, x)
	case []byte:
		e.binary(x)
	case float32:
		e.float(float64(x), 32)
	case float64:
		e.float(x, 64)
	case variant.DecimalValue[decimal.Decimal32]:
		e.decimal(strconv.Itoa(int(x.Value.(decimal.Decimal32))), int(x.Scale))
	case variant.DecimalValue[decimal.Decimal64]:
		e.decimal(strconv.FormatInt(int64(x.Value.(decimal.Decimal64)), 10), int(x.Scale))
	case variant.DecimalValue[decimal.Decimal128]:
		e.decimal(x.Value.(decimal.Decimal128).BigInt().String(), int(x.Scale))
	case arrow.Time64:
		e.time(x.ToTime(arrow.Microsecond), timeLayout)
	case arrow.Timestamp:
		unit, layout := arrow.Microsecond, time.RFC3339Nano
		if v.Type() == variant.TimestampNanos || v.Type() == variant.TimestampNanosNTZ {
			unit = arrow.Nanosecond
		}
		if v.Type() == variant.TimestampMicrosNTZ || v.Type() == variant.TimestampNanosNTZ {
			layout = zonelessLayout
		}
		e.time(x.ToTime(unit), layout)
	default: // null, booleans, integers, dates and UUIDs
		text, err := v.MarshalJSON()
		e.buf, e.err = append(e.buf, text...), cmp.Or(e.err, err)
	}
}
