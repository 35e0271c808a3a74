package writer

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
)

// order is how a column's PLAIN values compare.
type order uint8

const (
	unordered     order = iota
	byInteger           // signed, little-endian
	byFloat             // IEEE 754, with -0.0 below 0.0
	byBytes             // unsigned, from the left
	bySignedBytes       // two's complement, big-endian
)

// statsLength is the length, in characters or bytes, to which bounds in the Parquet footer are truncated.
const statsLength = 64

// stats describes a chunk or a file's column.
type stats struct {
	values, nulls, nans int64 // values includes the other two
	// min and max are nil until there is a value that is not NaN. Those of byte
	// arrays have no length before them, and are cut to column.boundSize.
	min, max []byte
	// uuidSigns has one bit for each combination of signs that was seen in the two 64-bit halves of a UUID.
	uuidSigns uint8
}

// bounded reports whether there are bounds that all readers can use. Iceberg's
// Java library compares a UUID as two signed numbers, so if their signs vary,
// correct bounds make it skip rows that match.
func (s *stats) bounded() bool { return s.min != nil && bits.OnesCount8(s.uuidSigns) <= 1 }

func (s *stats) memory() int64 { return int64(cap(s.min) + cap(s.max)) }

// boundSize returns how many bytes of a bound must be kept to truncate it later: enough
// for the characters that truncation keeps, and one more to show whether any follow.
func (c *column) boundSize() int {
	if c.width > 0 || c.metrics == fullBounds {
		return math.MaxInt
	}
	return 4*max(int(c.metrics), statsLength) + 1
}

func integer(plain []byte) int64 {
	if len(plain) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(plain)))
	}
	return int64(binary.LittleEndian.Uint64(plain))
}

// floatKey maps the bits of a float to an integer that sorts as it does, and back.
func floatKey[T int32 | int64](v, magnitude T) T {
	if v < 0 {
		return v ^ magnitude
	}
	return v
}

func (o order) compare(a, b []byte) int {
	switch o {
	case byInteger:
		return cmp.Compare(integer(a), integer(b))
	case byFloat:
		return cmp.Compare(floatKey(integer(a), math.MaxInt64), floatKey(integer(b), math.MaxInt64))
	case bySignedBytes:
		if a[0] != b[0] {
			return cmp.Compare(int8(a[0]), int8(b[0]))
		}
	}
	return bytes.Compare(a, b)
}

// widen makes the bounds cover lo and hi, which it copies.
func (s *stats) widen(c *column, lo, hi []byte) {
	size := c.boundSize()
	lo, hi = lo[:min(len(lo), size)], hi[:min(len(hi), size)]
	first := s.min == nil
	if first {
		s.min, s.max = []byte{}, []byte{}
	}
	if first || c.order.compare(lo, s.min) < 0 {
		s.min = append(s.min[:0], lo...)
	}
	if first || c.order.compare(hi, s.max) > 0 {
		s.max = append(s.max[:0], hi...)
	}
}

func (s *stats) widenNumbers(c *column, lo, hi int64) {
	var b [16]byte
	binary.LittleEndian.PutUint64(b[:], uint64(lo))
	binary.LittleEndian.PutUint64(b[8:], uint64(hi))
	s.widen(c, b[:c.width], b[8:8+c.width])
}

func (s *stats) merge(c *column, other *stats) {
	s.values += other.values
	s.nulls += other.nulls
	s.nans += other.nans
	s.uuidSigns |= other.uuidSigns
	if other.min != nil {
		s.widen(c, other.min, other.max)
	}
}

// observe updates the bounds and the NaN count from PLAIN values.
func (s *stats) observe(c *column, plain []byte) {
	switch {
	case len(plain) == 0 || c.order == unordered:
	case c.order == byInteger && c.width == 4:
		observeIntegers(s, c, arrow.GetData[int32](plain))
	case c.order == byInteger:
		observeIntegers(s, c, arrow.GetData[int64](plain))
	case c.order == byFloat && c.width == 4:
		observeFloats(s, c, arrow.GetData[int32](plain), math.MaxInt32, 0xff<<23)
	case c.order == byFloat:
		observeFloats(s, c, arrow.GetData[int64](plain), math.MaxInt64, 0x7ff<<52)
	case c.physical == format.Boolean:
		s.widen(c, []byte{slices.Min(plain)}, []byte{slices.Max(plain)})
	case c.width == 0:
		s.observeByteArrays(c, plain)
	default:
		lo, hi := plain[:c.width], plain[:c.width]
		_, uuid := c.typ.(iceberg.UUIDType)
		for v := range slices.Chunk(plain, c.width) {
			if uuid {
				s.uuidSigns |= 1 << (v[0]>>7<<1 | v[8]>>7)
			}
			if c.order.compare(v, lo) < 0 {
				lo = v
			} else if c.order.compare(v, hi) > 0 {
				hi = v
			}
		}
		s.widen(c, lo, hi)
	}
}

// observeIndexed is observe for a dictionary-encoded page. Only fresh, the new
// dictionary entries, can change the bounds.
func (s *stats) observeIndexed(c *column, plain, fresh []byte) {
	if c.order == byFloat { // each NaN counts
		fresh = plain
	}
	s.observe(c, fresh)
}

func observeIntegers[T int32 | int64](s *stats, c *column, values []T) {
	lo, hi := values[0], values[0]
	for _, v := range values {
		lo, hi = min(lo, v), max(hi, v)
	}
	s.widenNumbers(c, int64(lo), int64(hi))
}

// observeFloats is observe for floats, given as their bits. magnitude is the mask of all bits but the sign.
func observeFloats[T int32 | int64](s *stats, c *column, values []T, magnitude, infinity T) {
	lo, hi := magnitude, ^magnitude
	for _, v := range values {
		if v&magnitude > infinity {
			s.nans++
			continue
		}
		key := floatKey(v, magnitude)
		lo, hi = min(lo, key), max(hi, key)
	}
	if lo <= hi {
		s.widenNumbers(c, int64(floatKey(lo, magnitude)), int64(floatKey(hi, magnitude)))
	}
}

func (s *stats) observeByteArrays(c *column, plain []byte) {
	lo := plain[4 : 4+binary.LittleEndian.Uint32(plain)]
	hi := lo
	// Most values differ from both bounds within their first eight bytes.
	loHead, hiHead := head(lo), head(hi)
	for len(plain) > 0 {
		end := 4 + binary.LittleEndian.Uint32(plain)
		v := plain[4:end]
		plain = plain[end:]
		h := head(v)
		if h <= loHead && bytes.Compare(v, lo) < 0 {
			lo, loHead = v, h
		} else if h >= hiHead && bytes.Compare(v, hi) > 0 {
			hi, hiHead = v, h
		}
	}
	s.widen(c, lo, hi)
}

// head returns the first eight bytes, padded with zeros, as a number.
func head(v []byte) (h uint64) {
	if len(v) >= 8 {
		return binary.BigEndian.Uint64(v)
	}
	for i, b := range v {
		h |= uint64(b) << (56 - 8*i)
	}
	return h
}

// parquet returns a chunk's statistics.
func (s *stats) parquet(c *column) format.Statistics {
	out := format.Statistics{NullCount: s.nulls}
	// The footer cannot count NaNs, and engines that sort NaN last would skip
	// them by the bounds of the other values.
	if !s.bounded() || s.nans > 0 {
		return out
	}
	lo, hi := s.min, s.max
	switch {
	case c.order == byFloat: // Parquet asks that a zero bound covers both zeros
		zero, minusZero := make([]byte, c.width), make([]byte, c.width)
		minusZero[c.width-1] = 0x80
		if bytes.Equal(lo, zero) {
			lo = minusZero
		}
		if bytes.Equal(hi, minusZero) {
			hi = zero
		}
	case c.width == 0:
		lo, hi = truncateBounds(c, lo, hi, statsLength)
	}
	if hi != nil {
		out.MinValue, out.MaxValue = lo, hi
	}
	return out
}
