package sql

import (
	"encoding/hex"
	"math"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// cast binds CAST, or TRY_CAST, which gives null instead of failing.
func (b *binder) cast(at int, n *node, to *dataType, try bool) *node {
	from := n.t
	var compute kernel
	switch {
	case from.is(to):
		return n
	case from == unknownType:
		return &node{t: to, at: at}
	case from == nullType:
		return nullOf(at, to)
	case from == looseJSONType && to.kind != jsonKind && to != looseType:
		return b.cast(at, b.cast(at, n, looseType, try), to, try)
	case from == looseJSONType && to == looseType:
		compute = unary(jsonScalar)
	case from.kind.isText() && to.kind == varcharKind, from.kind == jsonKind && to.kind == jsonKind,
		from.kind.isInteger() && to.kind.isInteger() && from.kind < to.kind:
		if n.constant != nil {
			return constant(at, to, *n.constant)
		}
		return &node{t: to, at: at, eval: n.eval}
	default:
		compute = castKernel(from, to)
	}
	if compute == nil {
		hint := ""
		if from.kind.isNested() && from.kind != opaqueKind && to.kind.isText() {
			hint = "; use to_json"
		} else if from.kind == jsonKind {
			hint = "; use json_extract_string first"
		} else if from.kind.isNumber() && to.kind.isInstant() {
			hint = "; use to_timestamp for seconds, epoch_ms for milliseconds or make_timestamp for microseconds"
		}
		refuse(at, "cannot cast %s to %s%s", from, to, hint)
	}
	if try {
		compute = quietly(compute)
	}
	return b.strict(at, to, compute, n)
}

// castKernel returns nil if there is no such cast.
func castKernel(from, to *dataType) kernel {
	unfit := "this " + from.name + " value cannot be cast to " + to.name
	switch {
	case to == blobType && (from == looseType || from == uuidType):
		return unchanged
	case from.kind == varcharKind:
		return castFromText(to, unfit)
	case to.kind == jsonKind && canBeJSON(from):
		return toJSON(from)
	case to.kind == varcharKind && from.kind.isInteger():
		return unary(func(f *frame, a int64) string { return f.keep(strconv.AppendInt(f.buffer(), a, 10)) })
	case to.kind == varcharKind && !from.kind.isNested():
		return each(func(f *frame) string { return f.keep(appendText(f.buffer(), from, f.args[0], f.row)) })
	case from == blobType && to == uuidType:
		return checked(unfit, func(a string) (string, bool) { return a, len(a) == 16 })
	case from.kind.isInstant() && to.kind.isInstant(), to == timeType && (from == timestampType || from == timestampNsType):
		return checked(unfit, func(a int64) (int64, bool) { return convertTime(a, from, to) })
	case to != booleanType && !to.kind.isNumber():
		return nil
	case from == booleanType || from.kind.isInteger():
		return castFromInteger(to, unfit)
	case from.kind.isFloat():
		return castFromFloat(from, to, unfit)
	case from.kind == decimalKind:
		return castFromDecimal(from, to, unfit)
	}
	return nil
}

// checked makes a kernel of a conversion that can fail.
func checked[A, R any](message string, convert func(A) (R, bool)) kernel {
	return unary(func(f *frame, a A) R {
		result, ok := convert(a)
		f.check(ok, message)
		return result
	})
}

func castFromInteger(to *dataType, unfit string) kernel {
	switch to.kind {
	case booleanKind:
		return unary(func(_ *frame, a int64) int64 { return truth(a != 0) })
	case floatKind:
		return unary(func(_ *frame, a int64) float64 { return float64(float32(a)) })
	case doubleKind:
		return unary(func(_ *frame, a int64) float64 { return float64(a) })
	case decimalKind:
		return checked(unfit, func(a int64) (decimal, bool) { return rescale(decimalFrom(a), 0, to) })
	}
	return checked(unfit, func(a int64) (int64, bool) { return a, to.holds(a) })
}

func castFromFloat(from, to *dataType, unfit string) kernel {
	switch to.kind {
	case booleanKind:
		return unary(func(_ *frame, a float64) int64 { return truth(a != 0) })
	case floatKind:
		return checked(unfit, func(a float64) (float64, bool) {
			narrow := float64(float32(a))
			return narrow, isFinite(narrow) || !isFinite(a)
		})
	case doubleKind:
		return unchanged
	case decimalKind:
		return checked(unfit, func(a float64) (decimal, bool) { return floatToDecimal(a, from, to) })
	}
	return checked(unfit, func(a float64) (int64, bool) { return floatToInteger(a, to) })
}

func floatToInteger(a float64, to *dataType) (int64, bool) {
	rounded := int64(math.RoundToEven(a))
	return rounded, a >= -1<<63 && a < 1<<63 && to.holds(rounded) && to.holds(int64(math.Floor(a)))
}

func castFromDecimal(from, to *dataType, unfit string) kernel {
	switch to.kind {
	case booleanKind:
		return unary(func(_ *frame, a decimal) int64 { return truth(a.Sign() != 0) })
	case floatKind:
		return unary(func(_ *frame, a decimal) float64 { return decimalToFloat[float32](a, from.scale, 24) })
	case doubleKind:
		return unary(func(_ *frame, a decimal) float64 { return decimalToFloat[float64](a, from.scale, 53) })
	case decimalKind:
		return checked(unfit, func(a decimal) (decimal, bool) { return rescale(a, from.scale, to) })
	}
	return checked(unfit, func(a decimal) (int64, bool) { return toInteger(dropDigits(a, from.scale), to) })
}

func castFromText(to *dataType, unfit string) kernel {
	switch k := to.kind; {
	case k == booleanKind:
		return checked(unfit, parseBoolean)
	case k.isInteger():
		return checked(unfit, func(text string) (int64, bool) { return parseInteger(text, to) })
	case k.isFloat():
		return checked(unfit, func(text string) (float64, bool) { return parseFloat(text, to.floatBits()) })
	case k == decimalKind:
		return checked(unfit, func(text string) (decimal, bool) { return parseDecimal(text, to) })
	case k == timeKind || k.isInstant():
		return checked(unfit, func(text string) (int64, bool) { return parseTime(text, to) })
	case k == jsonKind:
		return checked(unfit, func(text string) (string, bool) { return text, isJSON(text) })
	case k == uuidKind:
		return checked(unfit, parseUUID)
	case k == blobKind:
		return checked(unfit+`, as it has more than ASCII and \xNN escapes; use encode`, parseBlob)
	}
	return nil
}

func (t *dataType) floatBits() int { return 32 << (t.kind - floatKind) }

func parseUUID(text string) (string, bool) {
	if strings.HasPrefix(text, "{") && strings.HasSuffix(text, "}") {
		text = text[1 : len(text)-1]
	}
	raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	return asString(raw), err == nil && len(raw) == 16
}

func parseBlob(text string) (string, bool) {
	raw := make([]byte, 0, len(text))
	for text != "" {
		var err error
		switch {
		case text[0] < 0x80 && text[0] != '\\':
			raw, text = append(raw, text[0]), text[1:]
		case len(text) < 4 || text[:2] != `\x`:
			return "", false
		default:
			if raw, err = hex.AppendDecode(raw, asBytes(text[2:4])); err != nil {
				return "", false
			}
			text = text[4:]
		}
	}
	return asString(raw), true
}

const upperHex = "0123456789ABCDEF"

// appendText appends a value that is not nested, as its cast to VARCHAR.
func appendText(b []byte, t *dataType, v *vector, row int32) []byte {
	row &= v.mask
	switch k := t.kind; {
	case k == booleanKind:
		return strconv.AppendBool(b, values[int64](v)[row] != 0)
	case k.isInteger():
		return strconv.AppendInt(b, values[int64](v)[row], 10)
	case k.isFloat():
		return appendFloat(b, values[float64](v)[row], t.floatBits())
	case k == decimalKind:
		return appendDecimal(b, values[decimal](v)[row], t)
	case k == uuidKind:
		return append(b, uuid.UUID(asBytes(values[string](v)[row])).String()...)
	case k == blobKind:
		for _, c := range asBytes(values[string](v)[row]) {
			if c >= ' ' && c <= '~' && c != '\\' && c != '\'' && c != '"' {
				b = append(b, c)
			} else {
				b = append(b, '\\', 'x', upperHex[c>>4], upperHex[c&15])
			}
		}
		return b
	case k.isText():
		return append(b, values[string](v)[row]...)
	}
	return appendTime(b, values[int64](v)[row], t)
}
