package protobuf

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/record/decode"
)

// known identifies the well-known types, which become one column and not a struct.
type known uint8

const (
	ordinary known = iota
	timestamp
	duration
	date
	timeOfDay
	decimal
	wrapper
	jsonObject
	jsonArray
	jsonValue
)

// knownMessages is keyed by name and fields, since a schema may define a different message under any of these names.
var knownMessages = map[string]known{
	"google.protobuf.Timestamp 1:int64 2:int32":             timestamp,
	"google.protobuf.Duration 1:int64 2:int32":              duration,
	"google.type.Date 1:int32 2:int32 3:int32":              date,
	"google.type.TimeOfDay 1:int32 2:int32 3:int32 4:int32": timeOfDay,
	"confluent.type.Decimal 1:bytes 2:uint32 3:int32":       decimal,

	"google.protobuf.BoolValue 1:bool":     wrapper,
	"google.protobuf.Int32Value 1:int32":   wrapper,
	"google.protobuf.Int64Value 1:int64":   wrapper,
	"google.protobuf.UInt32Value 1:uint32": wrapper,
	"google.protobuf.UInt64Value 1:uint64": wrapper,
	"google.protobuf.FloatValue 1:float":   wrapper,
	"google.protobuf.DoubleValue 1:double": wrapper,
	"google.protobuf.StringValue 1:string": wrapper,
	"google.protobuf.BytesValue 1:bytes":   wrapper,
	"google.type.Decimal 1:string":         wrapper,

	"google.protobuf.Struct 1:map<string,Value>":                                 jsonObject,
	"google.protobuf.ListValue 1:[]Value":                                        jsonArray,
	"google.protobuf.Value 1:enum 2:double 3:string 4:bool 5:Struct 6:ListValue": jsonValue,
}

func recognize(name protoreflect.FullName, fields []protoreflect.FieldDescriptor) known {
	var signature strings.Builder
	signature.WriteString(string(name))
	for _, fd := range fields {
		fmt.Fprintf(&signature, " %d:%s", fd.Number(), typeSignature(fd))
	}
	return knownMessages[signature.String()]
}

func typeSignature(fd protoreflect.FieldDescriptor) string {
	name := fd.Kind().String()
	if fd.Message() != nil {
		name = string(fd.Message().Name())
	}
	switch {
	case fd.IsMap():
		return "map<" + typeSignature(fd.MapKey()) + "," + typeSignature(fd.MapValue()) + ">"
	case fd.IsList():
		return "[]" + name
	}
	return name
}

func (k known) typ(fields []protoreflect.FieldDescriptor) *decode.Type {
	var column iceberg.Type
	switch k {
	case timestamp:
		return &decode.Type{Primitive: iceberg.TimestampTzType{}, Nanos: true}
	case duration:
		column = iceberg.DecimalTypeOf(21, 9) // seconds, for the 10,000 years that it may span
	case date:
		column = iceberg.DateType{}
	case timeOfDay:
		column = iceberg.TimeType{}
	case decimal:
		column = iceberg.StringType{}
	case wrapper:
		column = kinds[fields[0].Kind()].column
	default:
		column = iceberg.VariantType{}
	}
	return &decode.Type{Primitive: column}
}

// decimalColumn reads the params of the option confluent.field_meta. Without
// them each value has a scale of its own, which only text can hold.
func decimalColumn(fd protoreflect.FieldDescriptor) iceberg.Type {
	const fieldMeta, params, key, value = 1088, 2, 1, 2
	// In a descriptor the option is mere bytes, so it is read as such everywhere.
	options, _ := proto.Marshal(fd.Options())
	numbers := map[string]int{"precision": 38, "scale": -1}
	for _, meta := range delimited(options, fieldMeta) {
		for _, entry := range delimited(meta, params) {
			if k, v := delimited(entry, key), delimited(entry, value); len(k) == 1 && len(v) == 1 {
				if n, err := strconv.Atoi(string(v[0])); err == nil {
					numbers[string(k[0])] = n
				}
			}
		}
	}
	if precision, scale := numbers["precision"], numbers["scale"]; scale >= 0 && max(scale, 1) <= precision && precision <= 38 {
		return iceberg.DecimalTypeOf(precision, scale)
	}
	return iceberg.StringType{}
}

// delimited returns the contents of the fields in b that have this number and a length.
func delimited(b []byte, want protowire.Number) (contents [][]byte) {
	for {
		number, wire, size := protowire.ConsumeField(b)
		if size < 0 {
			return contents
		}
		if number == want && wire == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(b)
			content, _ := protowire.ConsumeBytes(b[tagSize:])
			contents = append(contents, content)
		}
		b = b[size:]
	}
}

func (w *walker) wellKnown(m *message, s *decode.Slot, b []byte, locations []location) {
	part := func(i int) int { return int(int32(locations[i].value)) }
	switch m.known {
	case timestamp:
		// Careless code that splits a time before 1970 leaves negative nanoseconds.
		t := time.Unix(int64(locations[0].value), int64(part(1)))
		w.Timestamp(s, t.Unix(), int64(t.Nanosecond()))
	case duration:
		w.duration(s, int64(locations[0].value), int64(part(1)))
	case date:
		w.date(s, part(0), part(1), part(2))
	case timeOfDay:
		w.timeOfDay(s, part(0), part(1), part(2), part(3))
	case decimal:
		unscaled := spanned(b, locations[0].value)
		if len(unscaled) == 0 {
			unscaled = []byte{0}
		}
		w.Decimal(s, unscaled, part(2))
	case wrapper:
		w.singular(&m.fields[0], s, b, locations[0])
	default:
		w.text = w.text[:0]
		if w.appendJSON(m, b, 1); !w.Failed() {
			w.JSON(s, w.text)
		}
	}
}

func (w *walker) duration(s *decode.Slot, seconds, nanos int64) {
	// 128 bits in two's complement, where a negative number's high half is -1.
	hi, lo := bits.Mul64(uint64(seconds), 1e9)
	lo, carry := bits.Add64(lo, uint64(nanos), 0)
	hi += uint64(seconds>>63*1e9+nanos>>63) + carry
	w.text = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(w.text[:0], hi), lo)
	w.Decimal(s, w.text, 9)
}

// date reports what is not a whole date as text, which only a string column takes.
func (w *walker) date(s *decode.Slot, year, month, day int) {
	t := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	switch y, m, d := t.Date(); {
	case year == 0 && month == 0 && day == 0:
		w.Null(s)
	case year == 0:
		w.Text(s, fmt.Appendf(nil, "--%02d-%02d", month, day))
	case y == year && int(m) == month && d == day:
		w.Date(s, t.Unix()/(24*60*60))
	default:
		w.Text(s, fmt.Appendf(nil, "%04d-%02d-%02d", year, month, day))
	}
}

// timeOfDay likewise reports 24:00 and leap seconds as text.
func (w *walker) timeOfDay(s *decode.Slot, hour, minute, second, nanos int) {
	switch {
	case uint(nanos) >= 1e9:
		w.Fail(decode.OutOfRange, fmt.Sprintf("a google.type.TimeOfDay has %d nanoseconds", nanos))
	case uint(hour) < 24 && uint(minute) < 60 && uint(second) < 60:
		w.Time(s, int64(hour*3600+minute*60+second)*1e9+int64(nanos))
	default:
		w.Text(s, fmt.Appendf(nil, "%02d:%02d:%02d.%09d", hour, minute, second, nanos))
	}
}
