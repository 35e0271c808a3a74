package sql

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"
)

// This file reads and writes numbers as DuckDB's casts do.

const spaces = " \t\n\v\f\r"

func isSpace(c byte) bool { return c == ' ' || '\t' <= c && c <= '\r' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func parseBoolean(text string) (value int64, ok bool) {
	for i, word := range [...]string{"false", "true", "f", "t", "0", "1", "no", "yes", "n", "y"} {
		if len(text) == len(word) && strings.EqualFold(text, word) {
			return int64(i % 2), true
		}
	}
	return 0, false
}

// numeral is a number in decimal notation, whose value is whole.fraction times ten to the exponent.
type numeral struct {
	negative        bool
	whole, fraction string
	exponent        int
}

func parseNumeral(text string) (n numeral, ok bool) {
	n.negative, text = cutSign(strings.Trim(text, spaces))
	n.whole, text = cutDigits(text)
	if rest, found := strings.CutPrefix(text, "."); found {
		n.fraction, text = cutDigits(rest)
	}
	if text != "" && text[0]|0x20 == 'e' {
		negative, rest := cutSign(text[1:])
		digits, rest := cutDigits(rest)
		if digits == "" {
			return n, false
		}
		n.exponent, _ = strconv.Atoi(digits) // the largest int if there are too many
		if n.exponent, text = min(n.exponent, 1<<30), rest; negative {
			n.exponent = -n.exponent
		}
	}
	return n, text == "" && len(n.whole)+len(n.fraction) > 0
}

func cutSign(text string) (negative bool, rest string) {
	if text != "" && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', text[1:]
	}
	return false, text
}

// cutDigits returns the digits that text starts with, without any underscores between them.
func cutDigits(text string) (digits, rest string) {
	end, spaced := 0, false
	for ; end < len(text); end++ {
		if text[end] == '_' && end > 0 && end+1 < len(text) && isDigit(text[end+1]) {
			spaced = true
		} else if !isDigit(text[end]) {
			break
		}
	}
	if spaced {
		return strings.ReplaceAll(text[:end], "_", ""), text[end:]
	}
	return text[:end], text[end:]
}

// digit returns the digit at an index, counted from the first that was written. There are zeros on both sides.
func (n numeral) digit(i int) int64 {
	switch {
	case i < 0 || i >= len(n.whole)+len(n.fraction):
		return 0
	case i < len(n.whole):
		return int64(n.whole[i] - '0')
	}
	return int64(n.fraction[i-len(n.whole)] - '0')
}

// scaled returns the number times ten to the scale, with a half rounded away from zero.
func (n numeral) scaled(precision, scale int) (value decimal, ok bool) {
	first, written, end := 0, len(n.whole)+len(n.fraction), len(n.whole)+n.exponent+scale
	for first < written && n.digit(first) == 0 {
		first++
	}
	if first == written || end-first > precision {
		return value, first == written
	}
	for i := first; i < min(end, written); i++ {
		value = value.Mul(powerOfTen(1)).Add(decimalFrom(n.digit(i)))
	}
	value = value.Mul(powerOfTen(max(end-written, 0))).Add(decimalFrom(n.digit(end) / 5))
	if n.negative {
		value = value.Negate()
	}
	return value, hasRoom(value, precision)
}

func parseDecimal(text string, t *dataType) (decimal, bool) {
	n, ok := parseNumeral(text)
	if !ok {
		return decimal{}, false
	}
	return n.scaled(t.precision, t.scale)
}

func parseInteger(text string, t *dataType) (int64, bool) {
	if n, ok := parseNumeral(text); ok {
		scaled, ok := n.scaled(t.precision, 0)
		value, fits := toInteger(scaled, t)
		return value, ok && fits
	}
	text = strings.TrimLeft(text, spaces)
	if len(text) < 3 || text[0] != '0' || text[1]|0x20 != 'x' && text[1]|0x20 != 'b' || text[2] == '_' {
		return 0, false
	}
	value, err := strconv.ParseInt(text, 0, 64)
	return value, err == nil && t.holds(value)
}

// isWhole reports whether a number has no fraction.
func isWhole(text string) bool {
	n, ok := parseNumeral(text)
	for i := max(len(n.whole)+n.exponent, 0); ok && i < len(n.whole)+len(n.fraction); i++ {
		if n.digit(i) != 0 {
			return false
		}
	}
	return true
}

// losesDigits reports whether text is an integer, such as a long ID, that differs from the float that it was read as.
func losesDigits(text string, value float64) bool {
	if math.Abs(value) < 1<<53 || strings.ContainsAny(text, ".eEiInN") {
		return false
	}
	n, _ := parseNumeral(text)
	return strings.TrimLeft(n.whole, "0") != strconv.FormatFloat(math.Abs(value), 'f', 0, 64)
}

func parseFloat(text string, bitSize int) (float64, bool) {
	text = strings.Trim(text, spaces)
	if strings.ContainsAny(text, "_xX") {
		if _, ok := parseNumeral(text); !ok {
			return 0, false
		}
		text = strings.ReplaceAll(text, "_", "")
	}
	value, err := strconv.ParseFloat(text, bitSize)
	if _, unsigned := cutSign(text); err != nil && strings.EqualFold(unsigned, "nan") {
		return math.NaN(), true
	}
	return value, err == nil || errors.Is(err, strconv.ErrRange)
}

func appendDecimal(b []byte, a decimal, t *dataType) []byte {
	if a.Sign() < 0 {
		b, a = append(b, '-'), a.Negate()
	}
	var room [maxPrecision]byte
	digits := strconv.AppendUint(room[:0], a.LowBits(), 10)
	if a.HighBits() != 0 {
		digits = a.BigInt().Append(room[:0], 10)
	}
	whole := max(len(digits)-t.scale, 0)
	if b = append(b, digits[:whole]...); whole == 0 && t.precision > t.scale {
		b = append(b, '0')
	}
	if t.scale == 0 {
		return b
	}
	b = append(b, '.')
	for range t.scale - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits[whole:]...)
}

func appendFloat(b []byte, a float64, bitSize int) []byte {
	low, high := 1e-4, 1e16
	if bitSize == 32 {
		low, high = float64(float32(low)), float64(float32(high))
	}
	switch size := math.Abs(a); {
	case math.IsNaN(a):
		return append(b, "nan"...)
	case math.IsInf(a, 1):
		return append(b, "inf"...)
	case math.IsInf(a, -1):
		return append(b, "-inf"...)
	case size != 0 && (size < low || size >= high):
		return strconv.AppendFloat(b, a, 'e', -1, bitSize)
	}
	return appendWithPoint(b, a, bitSize)
}

func appendWithPoint(b []byte, a float64, bitSize int) []byte {
	start := len(b)
	if b = strconv.AppendFloat(b, a, 'f', -1, bitSize); bytes.IndexByte(b[start:], '.') < 0 {
		b = append(b, ".0"...)
	}
	return b
}
