package sql

import (
	"math"
	"math/big"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// narrowPrecision is the most digits that DuckDB keeps in 64 bits. A sum or product of such decimals stays that narrow.
const narrowPrecision = 18

func decimalFrom(a int64) decimal { return decimal128.FromI64(a) }

func powerOfTen(n int) decimal { return decimal128.GetScaleMultiplier(n) }

func fitsInt64(a decimal) bool { return a.HighBits() == int64(a.LowBits())>>63 }

func toInteger(a decimal, t *dataType) (int64, bool) {
	return int64(a.LowBits()), fitsInt64(a) && t.holds(int64(a.LowBits()))
}

func hasRoom(a decimal, precision int) bool {
	a = a.Abs()
	return a.Sign() >= 0 && a.Less(powerOfTen(precision))
}

// multiplyDecimals returns false if the product has more than that many digits.
func multiplyDecimals(a, b decimal, precision int) (decimal, bool) {
	product := a.Mul(b)
	// Without this, a product could wrap around and seem small. One that passes is below 2^128, and has its true sign if it fits.
	if bitLength(a)+bitLength(b) > 128 {
		return product, false
	}
	return product, product.Sign() == a.Sign()*b.Sign() && hasRoom(product, precision)
}

func bitLength(a decimal) int {
	if a = a.Abs(); a.HighBits() != 0 {
		return 64 + bits.Len64(uint64(a.HighBits()))
	}
	return bits.Len64(a.LowBits())
}

// divideDecimals rounds towards zero.
func divideDecimals(a, b decimal) (quotient, remainder decimal) {
	if x, y := int64(a.LowBits()), int64(b.LowBits()); fitsInt64(a) && fitsInt64(b) && y > 0 {
		return decimalFrom(x / y), decimalFrom(x % y)
	}
	return a.Div(b)
}

// dropDigits divides by a power of ten, and rounds a half away from zero.
func dropDigits(a decimal, n int) decimal {
	quotient, remainder := divideDecimals(a, powerOfTen(n))
	if n > 0 && remainder.Abs().GreaterEqual(decimal128.GetHalfScaleMultiplier(n)) {
		return quotient.Add(decimalFrom(int64(a.Sign())))
	}
	return quotient
}

func rescale(a decimal, scale int, to *dataType) (decimal, bool) {
	if to.scale >= scale {
		return a.Mul(powerOfTen(to.scale - scale)), hasRoom(a, to.precision-to.scale+scale)
	}
	a = dropDigits(a, scale-to.scale)
	return a, hasRoom(a, to.precision)
}

// decimalToFloat rounds at the steps at which DuckDB does, so that the last bit agrees.
func decimalToFloat[F float32 | float64](a decimal, scale, exactBits int) float64 {
	convert := func(a decimal) F {
		if fitsInt64(a) {
			return F(int64(a.LowBits()))
		}
		if a.HighBits() == -1 {
			return F(-float64(^a.LowBits()) - 1)
		}
		return F(float64(a.LowBits()) + math.Ldexp(float64(a.HighBits()), 64))
	}
	if bitLength(a) <= exactBits || scale == 0 {
		return float64(convert(a) / F(math.Pow10(scale)))
	}
	whole, fraction := divideDecimals(a, powerOfTen(scale))
	return float64(convert(whole) + convert(fraction)/F(math.Pow10(scale)))
}

func floatToDecimal(a float64, from, to *dataType) (decimal, bool) {
	scaled := math.Round(a * math.Pow10(to.scale))
	if !isFinite(scaled) || math.Abs(scaled) >= math.Pow10(to.precision) {
		return decimal{}, false
	}
	if from == floatType {
		scaled = float64(float32(scaled))
	}
	value := decimalFrom(int64(scaled))
	if math.Abs(scaled) >= 1<<63 {
		whole, _ := big.NewFloat(scaled).Int(nil)
		value = decimal128.FromBigInt(whole)
	}
	return value, hasRoom(value, to.precision)
}

func sumOfDecimals(combine func(a, b decimal) decimal) function {
	return func(s site, args []*node) *node {
		x, y := args[0].t, args[1].t
		scale := max(x.scale, y.scale)
		t := decimalOf(limitPrecision(max(x.precision-x.scale, y.precision-y.scale)+scale+1, x, y), scale)
		message := overflow(t)
		return s.apply(t, binary(func(f *frame, a, b decimal) decimal {
			sum := combine(a, b)
			f.check(hasRoom(sum, t.precision), message)
			return sum
		}), s.coerce(args[0], t), s.coerce(args[1], t))
	}
}

func limitPrecision(needed int, x, y *dataType) int {
	if max(x.precision, y.precision) <= narrowPrecision {
		return min(needed, narrowPrecision)
	}
	return min(needed, maxPrecision)
}

func productOfDecimals(s site, args []*node) *node {
	x, y := args[0].t, args[1].t
	precision, scale := min(x.precision+y.precision, maxPrecision), x.scale+y.scale
	if scale > maxPrecision {
		refuse(s.at, "the product would have more than %d decimal places; CAST an operand to DOUBLE", maxPrecision)
	}
	if scale < narrowPrecision {
		precision = limitPrecision(precision, x, y)
	}
	t := decimalOf(precision, scale)
	message := overflow(t)
	return s.apply(t, binary(func(f *frame, a, b decimal) decimal {
		product, ok := multiplyDecimals(a, b, precision)
		f.check(ok, message)
		return product
	}), s.coerce(args[0], decimalOf(x.precision, x.scale)), s.coerce(args[1], decimalOf(y.precision, y.scale)))
}

func remainderOfDecimals(s site, args []*node) *node {
	x, y := args[0].t, args[1].t
	scale := max(x.scale, y.scale)
	precision := max(x.precision-x.scale, y.precision-y.scale) + scale
	if precision > maxPrecision {
		return s.apply(doubleType, binary(func(f *frame, a, b float64) float64 {
			if b == 0 {
				f.null()
			}
			return math.Mod(a, b)
		}), s.coerce(args[0], doubleType), s.coerce(args[1], doubleType))
	}
	t := decimalOf(precision, scale)
	return s.apply(t, binary(func(f *frame, a, b decimal) (remainder decimal) {
		if b.Sign() == 0 {
			f.null()
		} else {
			_, remainder = divideDecimals(a, b)
		}
		return remainder
	}), s.coerce(args[0], t), s.coerce(args[1], t))
}

func roundDecimal(s site, args []*node) *node {
	from, digits := args[0].t, 0
	if len(args) == 2 {
		digits = int(constantArg[int64](s, args[1], "number of digits for a DECIMAL"))
	}
	t := decimalOf(from.precision, max(0, min(digits, from.scale)))
	message := overflow(t)
	return s.apply(t, unary(func(f *frame, a decimal) decimal {
		if from.scale-digits > from.precision {
			return decimal{}
		}
		rounded := dropDigits(a, max(from.scale-digits, 0)).Mul(powerOfTen(max(-digits, 0)))
		f.check(hasRoom(rounded, t.precision), message)
		return rounded
	}), args[0])
}
