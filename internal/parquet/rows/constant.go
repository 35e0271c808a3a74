package rows

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

// packConstant appends the packed value of a field that a file lacks. By the Iceberg
// spec that is the file's identity partition value, else the field's initial default,
// else null. identities has those partition values, by source field ID.
func packConstant(dst []byte, f iceberg.NestedField, identities map[int]any) ([]byte, error) {
	if v, ok := identities[f.ID]; ok {
		return packValue(dst, f.Type, v, nil)
	}
	if f.InitialDefault == nil && holdsIdentity(f.Type, identities) {
		return packValue(dst, f.Type, map[string]any{}, identities)
	}
	return packValue(dst, f.Type, f.InitialDefault, identities)
}

func holdsIdentity(t iceberg.Type, identities map[int]any) bool {
	if s, ok := t.(*iceberg.StructType); ok {
		for _, f := range s.FieldList {
			if identities[f.ID] != nil || holdsIdentity(f.Type, identities) {
				return true
			}
		}
	}
	return false
}

// packValue appends v, which is a value from a manifest or in the spec's JSON form.
func packValue(dst []byte, typ iceberg.Type, v any, identities map[int]any) (_ []byte, err error) {
	if v == nil {
		return append(dst, packedNull), nil
	}
	dst = append(dst, packedPresent)
	object, isObject := v.(map[string]any)
	switch t := typ.(type) {
	case *iceberg.StructType:
		for i := 0; i < len(t.FieldList) && err == nil; i++ {
			f := t.FieldList[i]
			if given, ok := object[strconv.Itoa(f.ID)]; ok {
				f.InitialDefault = given
			}
			dst, err = packConstant(dst, f, identities)
		}
		if isObject {
			return dst, err
		}
	case *iceberg.ListType:
		if list, ok := v.([]any); ok {
			dst = binary.AppendUvarint(dst, uint64(len(list)))
			for i := 0; i < len(list) && err == nil; i++ {
				dst, err = packValue(dst, t.Element, list[i], nil)
			}
			return dst, err
		}
	case *iceberg.MapType:
		keys, _ := object["keys"].([]any)
		if values, _ := object["values"].([]any); isObject && len(keys) == len(values) {
			dst = binary.AppendUvarint(dst, uint64(len(keys)))
			for i := 0; i < len(keys) && err == nil; i++ {
				if dst, err = packValue(append(dst, packedPresent), t.KeyType, keys[i], nil); err == nil {
					dst, err = packValue(dst, t.ValueType, values[i], nil)
				}
			}
			return dst, err
		}
	default:
		if out, ok := packPrimitive(dst, typ, v); ok {
			return out, nil
		}
	}
	return nil, unsupported("its default or partition value, %q, cannot be read exactly as %s", fmt.Sprint(v), typ)
}

func packPrimitive(dst []byte, typ iceberg.Type, v any) (_ []byte, ok bool) {
	le := binary.LittleEndian
	text, isText := v.(string)
	switch t := typ.(type) {
	case iceberg.BooleanType:
		if v == true {
			return append(dst, 1), true
		}
		return append(dst, 0), v == false
	case iceberg.Int32Type:
		n, ok := wholeNumber(v)
		return le.AppendUint32(dst, uint32(n)), ok && n == int64(int32(n))
	case iceberg.Int64Type:
		n, ok := wholeNumber(v)
		return appendLong(dst, n), ok
	case iceberg.Float32Type:
		f, ok := realNumber(v)
		return le.AppendUint32(dst, math.Float32bits(float32(f))), ok
	case iceberg.Float64Type:
		f, ok := realNumber(v)
		return le.AppendUint64(dst, math.Float64bits(f)), ok
	case iceberg.DateType:
		n, ok := instant(v, day)
		return le.AppendUint32(dst, uint32(n)), ok
	case iceberg.TimeType:
		if isText {
			v = "1970-01-01T" + text
		}
		n, ok := instant(v, micro)
		return appendLong(dst, n), ok
	case iceberg.TimestampType, iceberg.TimestampTzType:
		n, ok := instant(v, micro)
		return appendLong(dst, n), ok
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		n, ok := instant(v, nano)
		return appendLong(dst, n), ok
	case iceberg.StringType:
		return append(binary.AppendUvarint(dst, uint64(len(text))), text...), isText
	case iceberg.UUIDType:
		id, ok := v.(uuid.UUID)
		if isText {
			parsed, err := uuid.Parse(text)
			id, ok = parsed, err == nil
		}
		return append(dst, id[:]...), ok
	case iceberg.FixedType:
		b, ok := octets(v)
		return append(dst, b...), ok && len(b) == t.Len()
	case iceberg.BinaryType:
		b, ok := octets(v)
		return append(binary.AppendUvarint(dst, uint64(len(b))), b...), ok
	case iceberg.DecimalType:
		var d iceberg.Decimal
		switch v := v.(type) {
		case iceberg.Decimal:
			d, ok = v, v.Scale == t.Scale()
		case iceberg.DecimalLiteral:
			d, ok = iceberg.Decimal(v), v.Scale == t.Scale()
		case string:
			n, err := decimal128.FromString(v, int32(t.Precision()), int32(t.Scale()))
			d.Val, ok = n, err == nil
		}
		return appendLong(le.AppendUint64(dst, d.Val.LowBits()), d.Val.HighBits()), ok
	}
	return nil, false
}

func wholeNumber(v any) (int64, bool) {
	switch v := v.(type) {
	case int:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	case json.Number:
		n, err := v.Int64()
		return n, err == nil
	case float64: // iceberg-go parses defaults as these, so a larger one may have been rounded
		return int64(v), v == math.Trunc(v) && math.Abs(v) < 1<<53
	}
	return 0, false
}

func realNumber(v any) (float64, bool) {
	switch v := v.(type) {
	case float32:
		return float64(v), true
	case float64:
		return v, true
	}
	f, err := strconv.ParseFloat(fmt.Sprint(v), 64)
	return f, err == nil
}

func octets(v any) ([]byte, bool) {
	if text, ok := v.(string); ok {
		b, err := hex.DecodeString(text)
		return b, err == nil
	}
	b, ok := v.([]byte)
	return b, ok
}

// instant returns a date or time in units since 1970.
func instant(v any, unit int64) (int64, bool) {
	switch v := v.(type) {
	case iceberg.Date: // also of a column that was promoted to a timestamp
		return int64(v) * (day / unit), math.Abs(float64(v)) < float64(math.MaxInt64/(day/unit))
	case iceberg.Time:
		return int64(v), unit == micro
	case iceberg.Timestamp:
		return int64(v), unit == micro
	case iceberg.TimestampNano:
		return int64(v), unit == nano
	case string:
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
			t, err := time.Parse(layout, v)
			switch {
			case err != nil:
			case unit == nano:
				return t.UnixNano(), time.Unix(0, t.UnixNano()).Equal(t)
			default:
				return t.UnixMicro() / (unit / micro), t.UnixMicro()%(unit/micro) == 0
			}
		}
	}
	return wholeNumber(v)
}
