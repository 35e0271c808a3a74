package protobuf

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// everything has each kind of field, with and without presence.
const everything = `edition = "2023";
message All {
	int32 a = 1 [features.field_presence = IMPLICIT]; int64 b = 2; uint32 c = 3; uint64 d = 4; sint32 e = 5 [default = -3]; sint64 f = 6;
	fixed32 g = 7; fixed64 h = 8; sfixed32 i = 9; sfixed64 j = 10; float k = 11 [default = 1.5]; double l = 12; bool m = 13;
	string n = 14 [default = "n"]; bytes o = 15; Color p = 16 [features.field_presence = IMPLICIT];
	Inner inner = 17; Inner group = 18 [features.message_encoding = DELIMITED];
	repeated sint32 numbers = 19; repeated double doubles = 20; repeated Color colors = 21; repeated string texts = 22;
	repeated Inner inners = 23; repeated Leaf groups = 24 [features.message_encoding = DELIMITED];
	map<string, Inner> by_name = 25; map<uint64, Color> by_number = 26; map<bool, bytes> by_flag = 27;
	oneof choice { string text = 28; Inner chosen = 29; fixed32 far = 100000; }
}
message Inner { Leaf leaf = 1; repeated fixed32 list = 2; map<sint32, float> map = 3; oneof choice { int32 x = 4; Leaf y = 5; } }
message Leaf { string s = 1 [features.field_presence = IMPLICIT]; int64 n = 2; }
enum Color { NONE = 0; RED = 1; }`

// generator writes messages as no serializer would: in any order, with repeats.
type generator struct{ *rand.Rand }

func (g generator) message(d protoreflect.MessageDescriptor) (b []byte) {
	for range g.IntN(2*d.Fields().Len() + 1) {
		if g.IntN(20) == 0 {
			b = append(protowire.AppendTag(b, 77, protowire.StartGroupType), nest(1, []byte("unknown"))...)
			b = append(protowire.AppendTag(b, 77, protowire.EndGroupType), nest(78, nil)...)
		}
		fd := d.Fields().Get(g.IntN(d.Fields().Len()))
		switch wire := kinds[fd.Kind()].wire; {
		case wire == protowire.StartGroupType:
			b = append(protowire.AppendTag(b, fd.Number(), wire), g.message(fd.Message())...)
			b = protowire.AppendTag(b, fd.Number(), protowire.EndGroupType)
		case fd.Message() != nil:
			b = append(b, nest(fd.Number(), g.message(fd.Message()))...)
		case wire == protowire.BytesType:
			b = append(b, nest(fd.Number(), []byte([]string{"", "a", "é\"", string(make([]byte, 130))}[g.IntN(4)]))...)
		case fd.IsList() && g.IntN(2) == 0:
			var packed []byte
			for range g.IntN(4) {
				packed = g.number(packed, wire)
			}
			b = append(b, nest(fd.Number(), packed)...)
		default:
			b = g.number(protowire.AppendTag(b, fd.Number(), wire), wire)
		}
	}
	return b
}

func (g generator) number(b []byte, wire protowire.Type) []byte {
	v := []uint64{0, 1, math.MaxUint64, g.Uint64(), g.Uint64() >> g.IntN(64)}[g.IntN(5)]
	switch wire {
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(b, uint32(v))
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(b, v)
	}
	return protowire.AppendVarint(b, v)
}

// referenceFields and cell give the two sides in one form: maps, slices and text.
func referenceFields(m protoreflect.Message) any {
	out := map[string]any{}
	for i := range m.Descriptor().Fields().Len() {
		fd := m.Descriptor().Fields().Get(i)
		var value any
		switch v := m.Get(fd); {
		case fd.IsMap():
			entries := map[string]any{}
			v.Map().Range(func(k protoreflect.MapKey, v protoreflect.Value) bool {
				entries[k.String()] = referenceValue(fd.MapValue(), v)
				return true
			})
			value = entries
		case fd.IsList():
			elements := []any{}
			for k := range v.List().Len() {
				elements = append(elements, referenceValue(fd, v.List().Get(k)))
			}
			value = elements
		case m.Has(fd) || !fd.HasPresence() || fd.HasDefault():
			value = referenceValue(fd, v)
		}
		out[string(fd.Name())] = value
	}
	return out
}

func referenceValue(fd protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch {
	case fd.Message() != nil:
		return referenceFields(v.Message())
	case fd.Enum() != nil && fd.Enum().Values().ByNumber(v.Enum()) != nil:
		return string(fd.Enum().Values().ByNumber(v.Enum()).Name())
	case fd.Kind() == protoreflect.BytesKind:
		return base64.StdEncoding.EncodeToString(v.Bytes())
	}
	return fmt.Sprint(v.Interface())
}

func cell(t testing.TB, a arrow.Array, i int) any {
	if a.IsNull(i) {
		return nil
	}
	switch a := a.(type) {
	case *array.Struct:
		out := map[string]any{}
		for k, f := range a.DataType().(*arrow.StructType).Fields() {
			out[f.Name] = cell(t, a.Field(k), i)
		}
		return out
	case *array.Map:
		out := map[string]any{}
		from, to := a.ValueOffsets(i)
		for k := int(from); k < int(to); k++ {
			out[cell(t, a.Keys(), k).(string)] = cell(t, a.Items(), k)
		}
		require.Len(t, out, int(to-from), "a key is repeated")
		return out
	case *array.List:
		out := []any{}
		for k, to := a.ValueOffsets(i); k < to; k++ {
			out = append(out, cell(t, a.ListValues(), int(k)))
		}
		return out
	case *array.Decimal128:
		return a.Value(i).BigInt().String()
	case *array.Float32:
		return fmt.Sprint(a.Value(i))
	case *array.Float64:
		return fmt.Sprint(a.Value(i))
	}
	return a.ValueStr(i)
}

// agree compares each row with dynamicpb's reading, and gives the number of rows.
// The two may differ in what they refuse: dynamicpb skips a field of the wrong
// wire type, and we do not look into a value that a later one replaces.
func agree(t testing.TB, s subject, schema *iceberg.Schema, payloads ...[]byte) (compared int) {
	_, result := settle(t, s.writer, schema, payloads...)
	if result.Rows == nil {
		return 0
	}
	rows, row, rejects := array.RecordToStructArray(result.Rows), -1, result.Rejects
	defer rows.Release()
	for i, payload := range payloads {
		if len(rejects) > 0 && rejects[0].Index == i {
			rejects = rejects[1:]
			continue
		}
		row++
		if m := dynamicpb.NewMessage(s.descriptor); proto.Unmarshal(payload, m) == nil {
			require.Equal(t, referenceFields(m), cell(t, rows, row), "%x", payload)
			compared++
		}
	}
	return compared
}

func TestAgreesWithDynamicpb(t *testing.T) {
	s, g := compile(t, everything), generator{rand.New(rand.NewPCG(1, 2))}
	var whole, damaged [][]byte
	for range 600 {
		b := g.message(s.descriptor)
		m := dynamicpb.NewMessage(s.descriptor)
		require.NoError(t, proto.Unmarshal(b, m))
		tidy, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
		require.NoError(t, err)
		if whole = append(whole, b, tidy); g.IntN(2) == 0 {
			b = tidy
		}
		if b = append([]byte{}, b...); len(b) > 0 {
			b[g.IntN(len(b))] ^= 1 << g.IntN(8)
		}
		damaged = append(damaged, b, b[:g.IntN(len(b)+1)])
	}
	require.Equal(t, len(whole), agree(t, s, nil, whole...))
	require.Greater(t, agree(t, s, nil, damaged...), 100)
}

func FuzzRead(f *testing.F) {
	s, g := compile(f, everything), generator{rand.New(rand.NewPCG(3, 4))}
	special := compile(f, proto3+`import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
		import "google/type/date.proto"; import "google/type/timeofday.proto"; import "confluent/type/decimal.proto";
		message M { M m = 1; google.protobuf.Value v = 2; google.protobuf.Timestamp t = 3; google.protobuf.Duration d = 4;
			google.type.Date day = 5; google.type.TimeOfDay time = 6; confluent.type.Decimal n = 7; map<int32, M> more = 8; }`)
	schema, _ := settle(f, s.writer, nil, nil)
	specialSchema, _ := settle(f, special.writer, nil, nil)
	// A column's first value never takes the fast path, so each payload follows this one.
	first := s.encode(f, `b: 1 n: "n" inner { leaf { s: "s" n: 1 } } texts: "t" inners { x: 1 } doubles: 1 text: "t"`)
	f.Add(s.encode(f, `a: 1 n: "é" inner { leaf { n: 2 } list: [1, 2] } texts: ["a", "b"] groups {} by_name { key: "k" } text: "t"`))
	for range 10 {
		f.Add(g.message(s.descriptor))
	}
	f.Add(special.encode(f, `m { v { struct_value { fields { key: "a" value { list_value { values { number_value: 1 } } } } } } }
		t { seconds: 1 } d { nanos: 1 } day { year: 1 month: 1 day: 1 } time { hours: 1 } n { value: "a" scale: 1 } more { key: 1 }`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		agree(t, s, schema, first, payload, nil)
		settle(t, special.writer, specialSchema, payload, nil)
	})
}
