package sql

import (
	"math"
	"math/bits"
	"slices"
)

var integerTypes = []*dataType{bigintType, integerType, smallintType, tinyintType}

var numberFunctions = map[string]function{
	"+": overloaded(slices.Concat(
		arithmetic(addIntegers, func(_ *frame, a, b float64) float64 { return a + b }),
		signed(func(a int64) int64 { return a }, func(a float64) float64 { return a }, func(a decimal) decimal { return a }),
		[]overload{
			with(sumOfDecimals(decimal.Add), anyDecimalType, anyDecimalType),
			gives(dateType, binary(addDays), dateType, integerType),
			gives(dateType, binary(func(f *frame, days, date int64) int64 { return addDays(f, date, days) }), integerType, dateType),
		})...),
	"-": overloaded(slices.Concat(
		arithmetic(subtractIntegers, func(_ *frame, a, b float64) float64 { return a - b }),
		signed(func(a int64) int64 { return -a }, func(a float64) float64 { return -a }, decimal.Negate),
		[]overload{
			with(sumOfDecimals(decimal.Sub), anyDecimalType, anyDecimalType),
			gives(dateType, binary(func(f *frame, date, days int64) int64 { return addDays(f, date, -days) }), dateType, integerType),
			gives(bigintType, binary(func(_ *frame, a, b int64) int64 { return a - b }), dateType, dateType),
		})...),
	"*": overloaded(append(
		arithmetic(multiplyIntegers, func(_ *frame, a, b float64) float64 { return a * b }),
		with(productOfDecimals, anyDecimalType, anyDecimalType))...),
	"/":  overloaded(floatArithmetic(func(_ *frame, a, b float64) float64 { return a / b })...),
	"//": looseAsInteger(overloaded(arithmetic(divideIntegers, divideUnlessByZero)...)),
	"%":  overloaded(append(arithmetic(integerRemainder, floatRemainder), with(remainderOfDecimals, anyDecimalType, anyDecimalType))...),

	"abs":   overloaded(signed(func(a int64) int64 { return max(a, -a) }, math.Abs, decimal.Abs)...),
	"floor": overloaded(toWhole(math.Floor, -1)...),
	"ceil":  overloaded(toWhole(math.Ceil, 1)...),
	"round": overloaded(rounding()...),
}

// holds reports whether an integer type has room for the value.
func (t *dataType) holds(value int64) bool {
	unused := 64 - 8<<(t.kind-tinyintKind)
	return value<<unused>>unused == value
}

func overflow(t *dataType) string {
	return "the result is out of range for " + t.name + "; CAST an operand to a wider type"
}

// integerOperator returns false if the result is out of range.
type integerOperator func(f *frame, t *dataType, a, b int64) (int64, bool)

func arithmetic(onIntegers integerOperator, onFloats func(*frame, float64, float64) float64) []overload {
	var overloads []overload
	for _, t := range integerTypes {
		message := overflow(t)
		overloads = append(overloads, gives(t, binary(func(f *frame, a, b int64) int64 {
			result, ok := onIntegers(f, t, a, b)
			f.check(ok && t.holds(result), message)
			return result
		}), t, t))
	}
	return append(overloads, floatArithmetic(onFloats)...)
}

func floatArithmetic(compute func(*frame, float64, float64) float64) []overload {
	return []overload{
		gives(doubleType, binary(compute), doubleType, doubleType),
		gives(floatType, binary(func(f *frame, a, b float64) float64 { return float64(float32(compute(f, a, b))) }), floatType, floatType),
	}
}

func addIntegers(_ *frame, _ *dataType, a, b int64) (int64, bool) { return add(a, b) }

func add(a, b int64) (sum int64, ok bool) { return a + b, a+b > a == (b > 0) }

func subtractIntegers(_ *frame, _ *dataType, a, b int64) (int64, bool) {
	return a - b, a-b < a == (b > 0)
}

func multiplyIntegers(_ *frame, _ *dataType, a, b int64) (int64, bool) { return multiply(a, b) }

func multiply(a, b int64) (product int64, ok bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	return int64(low), int64(high)-a>>63&b-b>>63&a == int64(low)>>63
}

func divideIntegers(f *frame, _ *dataType, a, b int64) (int64, bool) {
	if b == 0 {
		f.null()
		return 0, true
	}
	return a / b, a != math.MinInt64 || b != -1
}

// integerRemainder fails where the division would.
func integerRemainder(f *frame, t *dataType, a, b int64) (int64, bool) {
	quotient, ok := divideIntegers(f, t, a, b)
	return a - quotient*b, ok && t.holds(quotient)
}

func divideUnlessByZero(f *frame, a, b float64) float64 {
	if b == 0 {
		f.null()
	}
	return a / b
}

func floatRemainder(_ *frame, a, b float64) float64 { return math.Mod(a, b) }

// looseAsInteger has fn read loose text as BIGINT rather than DOUBLE, on which // would not drop the fraction.
func looseAsInteger(fn function) function {
	return func(s site, args []*node) *node {
		if !slices.ContainsFunc(args, func(n *node) bool { return n.t.kind.isNumber() && !n.t.kind.isInteger() }) {
			for i, arg := range args {
				if arg.t.loose {
					args[i] = s.coerce(arg, bigintType)
				}
			}
		}
		return fn(s, args)
	}
}

// signed returns the overloads of a function that changes at most the sign.
func signed(onInteger func(int64) int64, onFloat func(float64) float64, onDecimal func(decimal) decimal) []overload {
	var overloads []overload
	negates := onInteger(-1) == 1
	for _, t := range integerTypes {
		message := overflow(t)
		overloads = append(overloads, gives(t, unary(func(f *frame, a int64) int64 {
			f.check(t.holds(onInteger(a)) && (a != math.MinInt64 || !negates), message)
			return onInteger(a)
		}), t))
	}
	floats := unary(func(_ *frame, a float64) float64 { return onFloat(a) })
	return append(overloads, gives(doubleType, floats, doubleType), gives(floatType, floats, floatType),
		with(func(s site, args []*node) *node {
			return s.apply(args[0].t, unary(func(_ *frame, a decimal) decimal { return onDecimal(a) }), args...)
		}, anyDecimalType))
}

// toWhole returns the overloads of floor, whose direction is -1, or of ceil.
func toWhole(onFloat func(float64) float64, direction int) []overload {
	floats := unary(func(_ *frame, a float64) float64 { return onFloat(a) })
	return []overload{
		gives(doubleType, floats, doubleType),
		gives(floatType, floats, floatType),
		with(func(s site, args []*node) *node {
			t := args[0].t
			return s.apply(decimalOf(t.precision, 0), unary(func(_ *frame, a decimal) decimal {
				whole, rest := divideDecimals(a, powerOfTen(t.scale))
				if rest.Sign() == direction {
					return whole.Add(decimalFrom(int64(direction)))
				}
				return whole
			}), args...)
		}, anyDecimalType),
	}
}

func rounding() []overload {
	digits := func(f *frame) int {
		if len(f.args) == 1 {
			return 0
		}
		return int(arg[int64](f, 1))
	}
	overloads := slices.Concat(
		optional(1, gives(doubleType, unary(func(f *frame, a float64) float64 { return roundFloat(a, digits(f)) }), doubleType, integerType)),
		optional(1, gives(floatType, unary(func(f *frame, a float64) float64 {
			return float64(float32(roundFloat(a, digits(f))))
		}), floatType, integerType)),
		optional(1, with(roundDecimal, anyDecimalType, integerType)))
	for _, t := range integerTypes {
		message := overflow(t)
		overloads = append(overloads, optional(1, gives(t, unary(func(f *frame, a int64) int64 {
			places := -digits(f)
			if places <= 0 {
				return a
			} else if places > 18 {
				return 0
			}
			rounded, ok := toInteger(dropDigits(decimalFrom(a), places).Mul(powerOfTen(places)), t)
			f.check(ok, message)
			return rounded
		}), t, integerType))...)
	}
	return overloads
}

func roundFloat(a float64, digits int) float64 {
	unit := math.Pow10(max(digits, -digits))
	if digits < 0 {
		if rounded := math.Round(a/unit) * unit; isFinite(rounded) {
			return rounded
		}
		return 0
	}
	if rounded := math.Round(a*unit) / unit; isFinite(rounded) {
		return rounded
	}
	return a
}

func isFinite(a float64) bool { return math.Abs(a) <= math.MaxFloat64 }
