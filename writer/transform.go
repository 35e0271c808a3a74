package writer

import (
	"encoding/binary"
	"math"
	"math/bits"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/twmb/murmur3"
)

// transform appends the partition value of v. Both are as Arrow holds them.
// Unlike iceberg-go's transforms, these do not allocate.
type transform func(dst, v []byte) []byte

// newTransform returns nil if t is unknown or does not apply to the column.
func newTransform(t iceberg.Transform, c *column) transform {
	if !t.CanTransform(c.typ) {
		return nil
	}
	switch t := t.(type) {
	case iceberg.IdentityTransform:
		return identity(c)
	case iceberg.BucketTransform:
		return bucket(c, uint32(t.NumBuckets))
	case iceberg.TruncateTransform:
		return truncate(c, t.Width)
	case iceberg.YearTransform:
		return calendar(c, func(year int, _ time.Month) int { return year - 1970 })
	case iceberg.MonthTransform:
		return calendar(c, func(year int, month time.Month) int { return (year-1970)*12 + int(month) - 1 })
	case iceberg.DayTransform:
		return periods(unitsPerDay(c))
	case iceberg.HourTransform:
		return periods(unitsPerDay(c) / 24)
	}
	return nil
}

func identity(c *column) transform {
	// All NaNs are one partition, as they are equal to Java.
	switch c.typ.(type) {
	case iceberg.Float32Type:
		return func(dst, v []byte) []byte {
			if math.IsNaN(float64(math.Float32frombits(uint32(integer(v))))) {
				return binary.LittleEndian.AppendUint32(dst, 0x7fc<<20)
			}
			return append(dst, v...)
		}
	case iceberg.Float64Type:
		return func(dst, v []byte) []byte {
			if math.IsNaN(math.Float64frombits(uint64(integer(v)))) {
				return binary.LittleEndian.AppendUint64(dst, 0x7ff8<<48)
			}
			return append(dst, v...)
		}
	}
	return func(dst, v []byte) []byte { return append(dst, v...) }
}

func bucket(c *column, n uint32) transform {
	var space [16]byte
	hashed := func(v []byte) []byte { return v }
	switch c.typ.(type) {
	case iceberg.Int32Type, iceberg.DateType:
		hashed = func(v []byte) []byte { return binary.LittleEndian.AppendUint64(space[:0], uint64(integer(v))) }
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		hashed = func(v []byte) []byte {
			return binary.LittleEndian.AppendUint64(space[:0], uint64(floorDiv(integer(v), 1000)))
		}
	case iceberg.DecimalType:
		hashed = func(v []byte) []byte {
			space = bigEndian(v)
			return shortest(space[:])
		}
	}
	return func(dst, v []byte) []byte {
		return binary.LittleEndian.AppendUint32(dst, murmur3.Sum32(hashed(v))&math.MaxInt32%n)
	}
}

func truncate(c *column, width int) transform {
	w := int64(width)
	switch c.typ.(type) {
	case iceberg.Int32Type:
		return func(dst, v []byte) []byte {
			return binary.LittleEndian.AppendUint32(dst, uint32(floorDiv(integer(v), w)*w))
		}
	case iceberg.Int64Type:
		return func(dst, v []byte) []byte {
			return binary.LittleEndian.AppendUint64(dst, uint64(floorDiv(integer(v), w)*w))
		}
	case iceberg.DecimalType:
		return func(dst, v []byte) []byte {
			lo, hi := binary.LittleEndian.Uint64(v), integer(v[8:])
			excess := bits.Rem64(uint64(hi-floorDiv(hi, w)*w), lo, uint64(w))
			lo, borrow := bits.Sub64(lo, excess, 0)
			return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, lo), uint64(hi)-borrow)
		}
	case iceberg.StringType:
		return func(dst, v []byte) []byte { return append(dst, firstRunes(v, width)...) }
	}
	return func(dst, v []byte) []byte { return append(dst, v[:min(len(v), width)]...) }
}

const secondsPerDay = 24 * 60 * 60

func unitsPerDay(c *column) int64 {
	switch c.typ.(type) {
	case iceberg.DateType:
		return 1
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return secondsPerDay * 1e9
	}
	return secondsPerDay * 1e6
}

// periods counts whole periods of so many units since 1970.
func periods(units int64) transform {
	return func(dst, v []byte) []byte {
		return binary.LittleEndian.AppendUint32(dst, uint32(floorDiv(integer(v), units)))
	}
}

// calendar returns the year or month transform that number defines. It caches the last
// day's result, since neighbouring rows mostly have the same day.
func calendar(c *column, number func(year int, month time.Month) int) transform {
	units := unitsPerDay(c)
	lastDay, last := int64(0), number(1970, time.January)
	return func(dst, v []byte) []byte {
		if day := floorDiv(integer(v), units); day != lastDay {
			year, month, _ := time.Unix(day*secondsPerDay, 0).UTC().Date()
			lastDay, last = day, number(year, month)
		}
		return binary.LittleEndian.AppendUint32(dst, uint32(last))
	}
}

// floorDiv divides by a positive number, rounding down.
func floorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}
