package decode

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
	"unsafe"
)

// Number is a number written in decimal, kept exact until its type is known.
type Number struct {
	text     []byte
	mantissa uint64 // all the digits, unless long
	exponent int    // of ten, for the mantissa
	negative bool
	long     bool // more than 19 digits
	whole    bool // written with neither point nor exponent
}

const maxDecimalDigits = 38

var (
	pow10      [20]uint64
	pow10Wide  [maxDecimalDigits + 1]uint128
	pow10Float = [...]float64{
		1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
		1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
	}
)

func init() {
	v := uint128{lo: 1}
	for i := range pow10Wide {
		if i < len(pow10) {
			pow10[i] = v.lo
		}
		pow10Wide[i], v = v, v.push(0)
	}
}

type uint128 struct{ hi, lo uint64 }

// push appends a decimal digit.
func (v uint128) push(digit byte) uint128 {
	hi, lo := bits.Mul64(v.lo, 10)
	lo, carry := bits.Add64(lo, uint64(digit), 0)
	return uint128{v.hi*10 + hi + carry, lo}
}

func (v uint128) less(w uint128) bool { return v.hi < w.hi || v.hi == w.hi && v.lo < w.lo }

// Scan reads the number at b[i:], in JSON's grammar, and gives its end or -1.
// The number refers to b.
func (n *Number) Scan(b []byte, i int) int { return n.scan(b, i, false) }

// parse reads a number in a string, where a plus and leading zeros may stand.
func (n *Number) parse(s []byte) bool {
	if len(s) > 1 && s[0] == '+' && s[1] != '-' {
		s = s[1:]
	}
	return n.scan(s, 0, true) == len(s)
}

func (n *Number) scan(b []byte, start int, leadingZeros bool) int {
	i := start
	if n.negative = i < len(b) && b[i] == '-'; n.negative {
		i++
	}
	first := i
	mantissa, i := scanDigits(b, i, 0)
	digits := i - first
	if digits == 0 || b[first] == '0' && digits > 1 && !leadingZeros {
		return -1
	}
	n.exponent, n.whole = 0, true
	if i < len(b) && b[i] == '.' {
		first = i + 1
		if mantissa, i = scanDigits(b, first, mantissa); i == first {
			return -1
		}
		digits += i - first
		n.exponent, n.whole = first-i, false
	}
	if i < len(b) && b[i]|0x20 == 'e' {
		var exponent int
		if exponent, i = scanExponent(b, i+1); i < 0 {
			return -1
		}
		n.exponent, n.whole = n.exponent+exponent, false
	}
	n.text, n.mantissa, n.long = b[start:i], mantissa, digits > 19
	return i
}

// scanDigits appends the digits at b[i:] to v, up to eight at a time, so that
// the processor need not guess each number's length. Beyond 19, v is garbage.
func scanDigits(b []byte, i int, v uint64) (value uint64, end int) {
	const ones = 0x0101010101010101
	for i+8 <= len(b) {
		w := binary.LittleEndian.Uint64(b[i:]) ^ ones*'0'
		count := bits.TrailingZeros64(((w+ones*0x76)|w)&(ones*0x80)) / 8
		// Shift out what follows the digits, then join them in twos, fours and eights.
		w <<= uint(64 - 8*count)
		w = (w*10 + w>>8) & 0x00ff00ff00ff00ff
		w = (w*100 + w>>16) & 0x0000ffff0000ffff
		v = v*pow10[count] + (w*10000+w>>32)&0xffffffff
		if i += count; count < 8 {
			return v, i
		}
	}
	for ; i < len(b) && b[i]-'0' <= 9; i++ {
		v = v*10 + uint64(b[i]-'0')
	}
	return v, i
}

// scanExponent saturates beyond anything that a record's digits could make up for.
func scanExponent(b []byte, i int) (exponent, end int) {
	sign := 1
	if i < len(b) && (b[i] == '-' || b[i] == '+') {
		if b[i] == '-' {
			sign = -1
		}
		i++
	}
	for end = i; end < len(b) && b[end]-'0' <= 9; end++ {
		exponent = min(exponent*10+int(b[end]-'0'), 2*MaxRecordSize)
	}
	if end == i {
		return 0, -1
	}
	return sign * exponent, end
}

// significand is a number's magnitude without leading or trailing zeros.
type significand struct {
	value    uint128 // valid up to 38 digits
	digits   int
	exponent int
}

func significandOf(text []byte) significand {
	var s significand
	zeros, fraction := 0, false
	for i, ch := range text {
		if ch|0x20 == 'e' {
			exponent, _ := scanExponent(text, i+1)
			s.exponent += exponent
			break
		}
		if ch == '.' || ch == '-' {
			fraction = ch == '.'
			continue
		}
		if fraction {
			s.exponent--
		}
		if ch == '0' {
			zeros += min(s.digits, 1)
			continue
		}
		if s.digits += zeros + 1; s.digits <= maxDecimalDigits {
			for range zeros {
				s.value = s.value.push(0)
			}
			s.value = s.value.push(ch - '0')
		}
		zeros = 0
	}
	if s.digits == 0 {
		return significand{}
	}
	s.exponent += zeros
	return s
}

// integerDigits returns the number of digits before the point.
func (n *Number) integerDigits() int {
	if n.long {
		s := significandOf(n.text)
		return s.digits + s.exponent
	}
	if n.mantissa == 0 {
		return 0
	}
	digits := bits.Len64(n.mantissa) * 1233 >> 12 // 1233/4096 is about log10(2)
	if n.mantissa >= pow10[digits] {
		digits++
	}
	return digits + n.exponent
}

// scaled returns the magnitude times 10^scale, if that is an integer of at most 38 digits.
func (n *Number) scaled(scale int) (uint128, Reason) {
	if e := n.exponent + scale; !n.long && e >= 0 && e < len(pow10) {
		hi, lo := bits.Mul64(n.mantissa, pow10[e])
		return uint128{hi, lo}, OK
	}
	s := significandOf(n.text)
	switch e := s.exponent + scale; {
	case s.digits == 0:
	case e < 0:
		return uint128{}, Inexact
	case s.digits+e > maxDecimalDigits:
		return uint128{}, OutOfRange
	default:
		for range e {
			s.value = s.value.push(0)
		}
	}
	return s.value, OK
}

// int64 returns the number times 10^scale.
func (n *Number) int64(scale int) (int64, Reason) {
	v, reason := n.scaled(scale)
	switch {
	case reason != OK:
		return 0, reason
	case v.hi == 0 && n.negative && v.lo <= 1<<63:
		return -int64(v.lo), OK
	case v.hi == 0 && v.lo <= math.MaxInt64:
		return int64(v.lo), OK
	}
	return 0, OutOfRange
}

// float64 returns the nearest double. It refuses an integer that this would change.
func (n *Number) float64() (float64, Reason) {
	// One operation on two exact operands rounds correctly.
	if !n.long && n.mantissa <= 1<<53 && n.exponent >= -22 && n.exponent <= 22 {
		f := float64(n.mantissa)
		if n.exponent < 0 {
			f /= pow10Float[-n.exponent]
		} else {
			f *= pow10Float[n.exponent]
		}
		if n.negative {
			f = -f
		}
		return f, OK
	}
	f, err := strconv.ParseFloat(unsafe.String(&n.text[0], len(n.text)), 64)
	switch {
	case err != nil, f == 0 && significandOf(n.text).digits > 0:
		return 0, OutOfRange
	case n.whole && !n.printsAs(f, 64):
		return 0, Inexact
	}
	return f, OK
}

// roundsTo reports whether f, the nearest double, loses some of the number. Producers print
// a double in many ways of up to 17 digits, so such a fraction is taken to be that double.
func (n *Number) roundsTo(f float64) bool {
	if !n.long && (n.mantissa <= 1<<53 || n.mantissa < 1e17 && n.exponent < 0 && n.mantissa%10 != 0) {
		return false
	}
	s := significandOf(n.text)
	return (s.digits > 17 || s.exponent == 0) && !n.printsAs(f, 64)
}

// float32 returns the nearest float, if that has all of the number's digits.
func (n *Number) float32() (float32, Reason) {
	wide, reason := n.float64()
	if reason != OK {
		return 0, reason
	}
	// Six digits always survive, and so does a float that was printed as a double.
	if f := float32(wide); float64(f) == wide || !n.long && n.mantissa < 1e6 && n.exponent >= -10 && n.exponent <= 10 {
		return f, OK
	}
	f, err := strconv.ParseFloat(unsafe.String(&n.text[0], len(n.text)), 32)
	switch {
	case err != nil:
		return 0, OutOfRange
	case !n.printsAs(f, 32):
		return 0, Inexact
	}
	return float32(f), OK
}

// printsAs reports whether f gives the number back, printed either in its
// shortest form or with as many digits as the number has.
func (n *Number) printsAs(f float64, bitSize int) bool {
	want := significandOf(n.text)
	if want.digits > maxDecimalDigits {
		return false
	}
	var buf [48]byte
	return significandOf(strconv.AppendFloat(buf[:0], f, 'e', -1, bitSize)) == want ||
		significandOf(strconv.AppendFloat(buf[:0], f, 'e', want.digits-1, bitSize)) == want
}

// nonFinite reads the usual names of the floats that have no digits.
func nonFinite(s []byte) (float64, bool) {
	if equalFold(s, "nan") {
		return math.NaN(), true
	}
	sign := 1
	if len(s) > 0 && s[0] == '-' {
		sign, s = -1, s[1:]
	} else if len(s) > 0 && s[0] == '+' {
		s = s[1:]
	}
	return math.Inf(sign), equalFold(s, "inf") || equalFold(s, "infinity")
}

func equalFold(s []byte, word string) bool {
	return len(s) == len(word) && bytes.EqualFold(s, []byte(word))
}
