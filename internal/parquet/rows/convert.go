package rows

import (
	"encoding/binary"
	"math"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
)

// conversion turns PLAIN values into Arrow's layout.
type conversion struct {
	apply func(dst, v []byte) ([]byte, error) // nil if they are the same
}

// Units of time, in nanoseconds.
const (
	nano  int64 = 1
	micro       = 1000 * nano
	milli       = 1000 * micro
	day         = 86_400_000 * milli
)

// annotation is what a column's logical type, or else its legacy converted type, says about its values.
type annotation struct {
	class            class
	unit             int64
	unsigned         bool
	precision, scale int
}

type class uint8

const (
	plainValue class = iota
	decimalValue
	dateValue
	timeValue
	timestampValue
)

func annotationOf(s *fileField) annotation {
	switch t := s.Logical.Value.(type) {
	case *format.DecimalType:
		return annotation{class: decimalValue, precision: int(t.Precision), scale: int(t.Scale)}
	case *format.DateType:
		return annotation{class: dateValue, unit: day}
	case *format.TimeType:
		return annotation{class: timeValue, unit: unitOf(t.Unit)}
	case *format.TimestampType:
		return annotation{class: timestampValue, unit: unitOf(t.Unit)}
	case *format.IntType:
		return annotation{unsigned: !t.IsSigned}
	}
	switch {
	case s.is(deprecated.Decimal):
		return annotation{class: decimalValue, precision: int(s.Precision), scale: int(s.Scale)}
	case s.is(deprecated.Date):
		return annotation{class: dateValue, unit: day}
	case s.is(deprecated.TimeMillis):
		return annotation{class: timeValue, unit: milli}
	case s.is(deprecated.TimeMicros):
		return annotation{class: timeValue, unit: micro}
	case s.is(deprecated.TimestampMillis):
		return annotation{class: timestampValue, unit: milli}
	case s.is(deprecated.TimestampMicros):
		return annotation{class: timestampValue, unit: micro}
	}
	return annotation{unsigned: s.is(deprecated.Uint32) || s.is(deprecated.Uint64)}
}

func unitOf(u format.TimeUnit) int64 {
	switch u.Value.(type) {
	case *format.MilliSeconds:
		return milli
	case *format.MicroSeconds:
		return micro
	}
	return nano
}

// newConversion returns the conversion from the file's column s to the type want, or nil if there is none.
func newConversion(want iceberg.Type, s *fileField) *conversion {
	if s.group() || s.Type.V == format.FixedLenByteArray && s.Length <= 0 {
		return nil
	}
	physical, m := s.Type.V, annotationOf(s)
	plain, integer := m.class == plainValue, physical == format.Int32 || physical == format.Int64
	when := func(ok bool, apply func(dst, v []byte) ([]byte, error)) *conversion {
		if !ok {
			return nil
		}
		return &conversion{apply}
	}
	instant := func(class class, unit int64) *conversion {
		switch {
		case physical == format.Int96:
			return when(class == timestampValue, fromInt96(unit))
		case physical == format.Int64 && (plain || m.class == class && m.unit == unit):
			return &conversion{}
		}
		return when(integer && (m.class == class || m.class == dateValue && class == timestampValue), rescale(m.unit, unit))
	}
	switch t := want.(type) {
	case iceberg.BooleanType:
		return when(physical == format.Boolean, nil)
	case iceberg.Int32Type:
		if m.unsigned {
			return when(physical == format.Int32, fromUnsigned)
		}
		return when(plain && physical == format.Int32, nil)
	case iceberg.Int64Type:
		switch {
		case physical == format.Int32 && m.unsigned:
			return when(true, func(dst, v []byte) ([]byte, error) { return append(append(dst, v...), 0, 0, 0, 0), nil })
		case physical == format.Int32:
			return when(plain, rescale(1, 1))
		case m.unsigned:
			return when(integer, fromUnsigned)
		}
		return when(plain && integer, nil)
	case iceberg.Float32Type:
		return when(physical == format.Float, nil)
	case iceberg.Float64Type:
		if physical == format.Float {
			return when(true, widenFloat)
		}
		return when(physical == format.Double, nil)
	case iceberg.DateType:
		return when(physical == format.Int32 && (plain || m.class == dateValue), nil)
	case iceberg.TimeType:
		return instant(timeValue, micro)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return instant(timestampValue, micro)
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return instant(timestampValue, nano)
	case iceberg.DecimalType:
		fits := m.class == decimalValue && m.scale == t.Scale() && m.precision <= t.Precision()
		if integer {
			return when(fits, decimalFromInteger)
		}
		return when(fits, decimalFromBytes)
	case iceberg.UUIDType:
		return when(plain && physical == format.FixedLenByteArray && s.Length == 16, nil)
	case iceberg.FixedType:
		return when(plain && physical == format.FixedLenByteArray && int(s.Length) == t.Len(), nil)
	case iceberg.StringType, iceberg.BinaryType, iceberg.GeometryType, iceberg.GeographyType:
		return when(plain && (physical == format.ByteArray || physical == format.FixedLenByteArray), nil)
	}
	return nil
}

// signed reads a little-endian signed integer of 4 or 8 bytes.
func signed(v []byte) int64 {
	if len(v) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(v)))
	}
	return int64(binary.LittleEndian.Uint64(v))
}

func appendLong(dst []byte, n int64) []byte { return binary.LittleEndian.AppendUint64(dst, uint64(n)) }

func fromUnsigned(dst, v []byte) ([]byte, error) {
	if signed(v) < 0 {
		return nil, unsupported("an unsigned value is too large for the column's type")
	}
	return append(dst, v...), nil
}

func widenFloat(dst, v []byte) ([]byte, error) {
	return binary.LittleEndian.AppendUint64(dst, math.Float64bits(float64(math.Float32frombits(binary.LittleEndian.Uint32(v))))), nil
}

var (
	errTooFine = unsupported("a time has nanoseconds, which the column's type cannot hold")
	errTooFar  = unsupported("a time is outside the range of the column's type")
)

func rescale(from, to int64) func(dst, v []byte) ([]byte, error) {
	return func(dst, v []byte) ([]byte, error) {
		n := signed(v)
		if from < to {
			if n%(to/from) != 0 {
				return nil, errTooFine
			}
			return appendLong(dst, n/(to/from)), nil
		}
		if factor := from / to; n > math.MaxInt64/factor || n < math.MinInt64/factor {
			return nil, errTooFar
		}
		return appendLong(dst, n*(from/to)), nil
	}
}

// fromInt96 converts INT96 timestamps, which hold the nanoseconds within a day and then the Julian day number.
func fromInt96(unit int64) func(dst, v []byte) ([]byte, error) {
	const epoch = 2_440_588
	perDay := day / unit
	return func(dst, v []byte) ([]byte, error) {
		nanos, days := signed(v[:8]), signed(v[8:])-epoch
		if nanos%unit != 0 {
			return nil, errTooFine
		}
		if limit := math.MaxInt64/perDay - 1; days > limit || days < -limit || nanos > day || nanos < -day {
			return nil, errTooFar
		}
		return appendLong(dst, days*perDay+nanos/unit), nil
	}
}

func decimalFromInteger(dst, v []byte) ([]byte, error) {
	n := signed(v)
	return appendLong(appendLong(dst, n), n>>63), nil
}

// decimalFromBytes reads a big-endian integer of any length.
func decimalFromBytes(dst, v []byte) ([]byte, error) {
	for len(v) > 16 && int8(v[0]) == int8(v[1])>>7 {
		v = v[1:]
	}
	if len(v) == 0 || len(v) > 16 {
		return nil, unsupported("a decimal takes %d bytes", len(v))
	}
	for i := range v {
		dst = append(dst, v[len(v)-1-i])
	}
	for range 16 - len(v) {
		dst = append(dst, byte(int8(v[0])>>7))
	}
	return dst, nil
}
