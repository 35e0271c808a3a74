package writer

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// Tests model a value as nil, an iceberg.Literal, or a []any: the fields of a
// row or struct, the elements of a list, or the key-value pairs of a map.

var primitives = []iceberg.Type{
	iceberg.BooleanType{}, iceberg.Int32Type{}, iceberg.Int64Type{}, iceberg.Float32Type{}, iceberg.Float64Type{},
	iceberg.DateType{}, iceberg.TimeType{}, iceberg.TimestampType{}, iceberg.TimestampTzType{},
	iceberg.TimestampNsType{}, iceberg.TimestampTzNsType{}, iceberg.StringType{}, iceberg.BinaryType{},
	iceberg.UUIDType{}, iceberg.FixedTypeOf(3), iceberg.DecimalTypeOf(9, 2), iceberg.DecimalTypeOf(18, 0),
	iceberg.DecimalTypeOf(20, 3), iceberg.DecimalTypeOf(38, 4),
}

type generator struct {
	*rand.Rand
	ids int
}

func newGenerator(seed int) *generator {
	return &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) field(depth int) iceberg.NestedField {
	g.ids++
	f := iceberg.NestedField{ID: g.ids, Name: fmt.Sprintf("%c%d", 'a'+g.IntN(26), g.ids), Required: g.IntN(3) == 0}
	switch kind := g.IntN(7); {
	case depth == 0 || kind > 2:
		f.Type = pick(g, primitives...)
	case kind == 0:
		f.Type = &iceberg.StructType{FieldList: g.fields(depth - 1)}
	case kind == 1:
		e := g.field(depth - 1)
		f.Type = &iceberg.ListType{ElementID: e.ID, Element: e.Type, ElementRequired: e.Required}
	default:
		k, v := g.field(0), g.field(depth-1)
		f.Type = &iceberg.MapType{KeyID: k.ID, KeyType: k.Type, ValueID: v.ID, ValueType: v.Type, ValueRequired: v.Required}
	}
	return f
}

func (g *generator) fields(depth int) []iceberg.NestedField {
	fields := make([]iceberg.NestedField, 1+g.IntN(4))
	for i := range fields {
		fields[i] = g.field(depth)
	}
	return fields
}

// rows have nulls with the given odds. Their values are drawn from so many distinct ones.
func (g *generator) rows(schema *iceberg.Schema, n int, nulls float64, distinct int) []any {
	root := schema.AsStruct()
	rows := make([]any, n)
	for i := range rows {
		rows[i] = g.value(iceberg.NestedField{Type: &root, Required: true}, nulls, distinct)
	}
	return rows
}

func (g *generator) value(f iceberg.NestedField, nulls float64, distinct int) any {
	if !f.Required && g.Float64() < nulls {
		return nil
	}
	out := []any{}
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		for _, child := range t.FieldList {
			out = append(out, g.value(child, nulls, distinct))
		}
	case *iceberg.ListType, *iceberg.MapType:
		for range g.IntN(4) {
			out = append(out, g.value(element(t), nulls, distinct))
		}
	default:
		return newGenerator(f.ID<<32 + g.IntN(distinct)).literal(t)
	}
	return out
}

// element is what a list or map repeats.
func element(t iceberg.Type) iceberg.NestedField {
	if m, ok := t.(*iceberg.MapType); ok {
		return iceberg.NestedField{Type: &iceberg.StructType{FieldList: m.Fields()}, Required: true}
	}
	return t.(*iceberg.ListType).ElementField()
}

func (g *generator) literal(t iceberg.Type) iceberg.Literal {
	n := int64(g.Uint64()) >> g.IntN(64)
	bytes := func(size int) []byte {
		b := make([]byte, size)
		for i := range b {
			b[i] = pick[byte](g, 0, 1, 0x7f, 0x80, 0xff, 0xff)
		}
		return b
	}
	float := pick(g, math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), float64(n)/7, g.NormFloat64(), g.Float64())
	switch t := t.(type) {
	case iceberg.BooleanType:
		return iceberg.BoolLiteral(n < 0)
	case iceberg.Int32Type:
		return iceberg.Int32Literal(pick(g, n, n, n, math.MinInt32, math.MaxInt32))
	case iceberg.Int64Type:
		return iceberg.Int64Literal(pick(g, n, n, n, math.MinInt64, math.MaxInt64))
	case iceberg.Float32Type:
		return iceberg.Float32Literal(float)
	case iceberg.Float64Type:
		return iceberg.Float64Literal(float)
	case iceberg.DateType:
		return iceberg.DateLiteral(n % 700_000)
	case iceberg.TimeType:
		return iceberg.TimeLiteral(g.Int64N(86400e6))
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.TimestampLiteral(pick(g, n%6e16, n%1000*86400e6))
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return iceberg.TimestampNsLiteral(n)
	case iceberg.StringType:
		var s strings.Builder
		for range pick(g, 0, 1, 3, 16, 17, 70) {
			s.WriteRune(pick(g, 0, 'a', 'b', 0x7f, 'é', 0xd7ff, 0xfffd, '😀', 0x10ffff))
		}
		return iceberg.StringLiteral(s.String())
	case iceberg.BinaryType:
		return iceberg.BinaryLiteral(bytes(pick(g, 0, 1, 16, 17, 300)))
	case iceberg.UUIDType:
		return iceberg.UUIDLiteral(bytes(16))
	case iceberg.FixedType:
		return iceberg.FixedLiteral(bytes(t.Len()))
	case iceberg.DecimalType:
		v := new(big.Int).Mul(big.NewInt(n), big.NewInt(g.Int64()>>g.IntN(63)))
		v.Rem(v, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Precision())), nil))
		return iceberg.DecimalLiteral{Val: decimal128.FromBigInt(v), Scale: t.Scale()}
	}
	panic(t)
}

func toArrow(t testing.TB, mem memory.Allocator, schema *iceberg.Schema, rows []any) arrow.RecordBatch {
	t.Helper()
	s, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(t, err)
	b := array.NewRecordBuilder(mem, s)
	defer b.Release()
	for _, row := range rows {
		for i, v := range row.([]any) {
			appendValue(b.Field(i), v)
		}
	}
	return b.NewRecordBatch()
}

func appendValue(b array.Builder, v any) {
	if e, ok := b.(interface{ StorageBuilder() array.Builder }); ok {
		b = e.StorageBuilder()
	}
	switch v := v.(type) {
	case nil:
		b.AppendNull()
	case []any:
		switch b := b.(type) {
		case *array.StructBuilder:
			b.Append(true)
			for i := range v {
				appendValue(b.FieldBuilder(i), v[i])
			}
		case *array.MapBuilder:
			b.Append(true)
			for _, pair := range v {
				appendValue(b.KeyBuilder(), pair.([]any)[0])
				appendValue(b.ItemBuilder(), pair.([]any)[1])
			}
		case *array.ListBuilder:
			b.Append(true)
			for i := range v {
				appendValue(b.ValueBuilder(), v[i])
			}
		}
	case iceberg.BoolLiteral:
		b.(*array.BooleanBuilder).Append(bool(v))
	case iceberg.Int32Literal:
		b.(*array.Int32Builder).Append(int32(v))
	case iceberg.Int64Literal:
		b.(*array.Int64Builder).Append(int64(v))
	case iceberg.Float32Literal:
		b.(*array.Float32Builder).Append(float32(v))
	case iceberg.Float64Literal:
		b.(*array.Float64Builder).Append(float64(v))
	case iceberg.DateLiteral:
		b.(*array.Date32Builder).Append(arrow.Date32(v))
	case iceberg.TimeLiteral:
		b.(*array.Time64Builder).Append(arrow.Time64(v))
	case iceberg.TimestampLiteral:
		b.(*array.TimestampBuilder).Append(arrow.Timestamp(v))
	case iceberg.TimestampNsLiteral:
		b.(*array.TimestampBuilder).Append(arrow.Timestamp(v))
	case iceberg.StringLiteral:
		b.(*array.StringBuilder).Append(string(v))
	case iceberg.BinaryLiteral:
		b.(*array.BinaryBuilder).Append(v)
	case iceberg.UUIDLiteral:
		b.(*array.FixedSizeBinaryBuilder).Append(v[:])
	case iceberg.FixedLiteral:
		b.(*array.FixedSizeBinaryBuilder).Append(v)
	case iceberg.DecimalLiteral:
		b.(*array.Decimal128Builder).Append(v.Val)
	default:
		panic(v)
	}
}

// fromArrow goes by the array's own type, so a wrong annotation in a file shows.
func fromArrow(a arrow.Array, i int) any {
	if a.IsNull(i) {
		return nil
	}
	out := []any{}
	switch a := a.(type) {
	case array.ExtensionArray:
		if a.ExtensionType().ExtensionName() == "arrow.uuid" {
			return iceberg.UUIDLiteral(a.Storage().(*array.FixedSizeBinary).Value(i))
		}
		return fromArrow(a.Storage(), i)
	case *array.Struct:
		for f := range a.NumField() {
			out = append(out, fromArrow(a.Field(f), i))
		}
	case array.ListLike:
		for lo, hi := a.ValueOffsets(i); lo < hi; lo++ {
			out = append(out, fromArrow(a.ListValues(), int(lo)))
		}
	case *array.Boolean:
		return iceberg.BoolLiteral(a.Value(i))
	case *array.Int32:
		return iceberg.Int32Literal(a.Value(i))
	case *array.Int64:
		return iceberg.Int64Literal(a.Value(i))
	case *array.Float32:
		return iceberg.Float32Literal(a.Value(i))
	case *array.Float64:
		return iceberg.Float64Literal(a.Value(i))
	case *array.Date32:
		return iceberg.DateLiteral(a.Value(i))
	case *array.Time64:
		return iceberg.TimeLiteral(a.Value(i))
	case *array.Timestamp:
		if a.DataType().(*arrow.TimestampType).Unit == arrow.Nanosecond {
			return iceberg.TimestampNsLiteral(a.Value(i))
		}
		return iceberg.TimestampLiteral(a.Value(i))
	case *array.String:
		return iceberg.StringLiteral(strings.Clone(a.Value(i)))
	case *array.Binary:
		return iceberg.BinaryLiteral(append([]byte{}, a.Value(i)...))
	case *array.FixedSizeBinary:
		return iceberg.FixedLiteral(append([]byte{}, a.Value(i)...))
	case *array.Decimal128:
		return iceberg.DecimalLiteral{Val: a.Value(i), Scale: int(a.DataType().(*arrow.Decimal128Type).Scale)}
	default:
		panic(a.DataType())
	}
	return out
}

// show prints a value so that NaN equals NaN and -0.0 differs from 0.0.
func show(v any) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case iceberg.Literal:
		b, _ := v.MarshalBinary()
		if d, ok := v.(iceberg.DecimalLiteral); ok {
			return fmt.Sprintf("%se-%d", d.Val.BigInt(), d.Scale)
		}
		return fmt.Sprintf("%T(%x)", v, b)
	}
	var parts []string
	for _, e := range v.([]any) {
		parts = append(parts, show(e))
	}
	return "[" + strings.Join(parts, " ") + "]"
}

func requireRows(t *testing.T, want, got []any) {
	t.Helper()
	require.Equal(t, len(want), len(got), "rows")
	for i := range want {
		if w, g := show(want[i]), show(got[i]); w != g {
			t.Fatalf("row %d:\nwant %s\n got %s", i, w, g)
		}
	}
}
