package rows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

// model makes schemas, and values in the form of Arrow's JSON.
type model struct {
	*rand.Rand
	nextID int
}

func pick[T any](m *model, from ...T) T { return from[m.IntN(len(from))] }

func (m *model) field(depth int) iceberg.NestedField {
	f := iceberg.NestedField{ID: m.nextID, Name: fmt.Sprint("f", m.nextID), Required: m.IntN(3) == 0}
	m.nextID++
	switch n := m.IntN(7); {
	case depth < 3 && n == 0:
		f.Type = &iceberg.StructType{FieldList: m.fields(depth + 1)}
	case depth < 3 && n == 1:
		e := m.field(depth + 1)
		f.Type = &iceberg.ListType{ElementID: e.ID, Element: e.Type, ElementRequired: e.Required}
	case depth < 3 && n == 2:
		key, v := m.field(3), m.field(depth+1)
		f.Type = &iceberg.MapType{KeyID: key.ID, KeyType: iceberg.StringType{}, ValueID: v.ID, ValueType: v.Type, ValueRequired: v.Required}
	default:
		f.Type = pick[iceberg.Type](m, iceberg.BooleanType{}, iceberg.Int32Type{}, iceberg.Int64Type{}, iceberg.Float32Type{},
			iceberg.Float64Type{}, iceberg.DateType{}, iceberg.TimeType{}, iceberg.TimestampTzType{}, iceberg.TimestampNsType{},
			iceberg.StringType{}, iceberg.BinaryType{}, iceberg.UUIDType{}, iceberg.FixedTypeOf(3),
			iceberg.DecimalTypeOf(9, 2), iceberg.DecimalTypeOf(15, 2), iceberg.DecimalTypeOf(30, 2))
	}
	return f
}

func (m *model) fields(depth int) []iceberg.NestedField {
	fields := make([]iceberg.NestedField, 1+m.IntN(5-depth))
	for i := range fields {
		fields[i] = m.field(depth)
	}
	return fields
}

func (m *model) value(f iceberg.NestedField) any {
	if !f.Required && m.IntN(4) == 0 {
		return nil
	}
	n := m.IntN(1 << m.IntN(20))
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		v := map[string]any{}
		for _, f := range t.FieldList {
			v[f.Name] = m.value(f)
		}
		return v
	case *iceberg.ListType:
		v := make([]any, m.IntN(4))
		for i := range v {
			v[i] = m.value(t.ElementField())
		}
		return v
	case *iceberg.MapType:
		v := make([]any, m.IntN(3))
		for i := range v {
			v[i] = map[string]any{"key": fmt.Sprint(i), "value": m.value(t.ValueField())}
		}
		return v
	case iceberg.BooleanType:
		return n > 20
	case iceberg.Float32Type, iceberg.Float64Type:
		return float64(n) / 4
	case iceberg.StringType:
		return strings.Repeat(fmt.Sprint(n), n%4)
	case iceberg.BinaryType, iceberg.FixedType:
		return []byte{byte(n), byte(n >> 8), 0}
	case iceberg.UUIDType:
		return fmt.Sprintf("f0000000-0000-0000-0000-%012x", n)
	case iceberg.DecimalType:
		return fmt.Sprintf("%d.25", n-500)
	case iceberg.TimeType:
		return n
	}
	return n - 500
}

// evolve returns a later form of a type, and what that does to a value.
func (m *model) evolve(typ iceberg.Type) (iceberg.Type, func(any) any) {
	nullable := func(change func(any) any) func(any) any {
		return func(v any) any {
			if v == nil {
				return nil
			}
			return change(v)
		}
	}
	each := func(change func(any) any) func(any) any {
		return nullable(func(v any) any {
			out := []any{}
			for _, e := range v.([]any) {
				out = append(out, change(e))
			}
			return out
		})
	}
	switch t := typ.(type) {
	case *iceberg.StructType:
		added := m.field(2)
		added.Required = false
		fields, changes := []iceberg.NestedField{added}, map[string]func(any) any{}
		for _, i := range m.Perm(len(t.FieldList)) {
			if f := t.FieldList[i]; m.IntN(4) > 0 {
				f.Type, changes[f.Name] = m.evolve(f.Type)
				f.Name += "x"
				fields = append(fields, f)
			}
		}
		return &iceberg.StructType{FieldList: fields}, nullable(func(v any) any {
			out := map[string]any{added.Name: nil}
			for name, change := range changes {
				out[name+"x"] = change(v.(map[string]any)[name])
			}
			return out
		})
	case *iceberg.ListType:
		element, change := m.evolve(t.Element)
		return &iceberg.ListType{ElementID: t.ElementID, Element: element}, each(change)
	case *iceberg.MapType:
		value, change := m.evolve(t.ValueType)
		return &iceberg.MapType{KeyID: t.KeyID, KeyType: t.KeyType, ValueID: t.ValueID, ValueType: value}, each(func(v any) any {
			return map[string]any{"key": v.(map[string]any)["key"], "value": change(v.(map[string]any)["value"])}
		})
	case iceberg.Int32Type:
		typ = pick[iceberg.Type](m, t, iceberg.Int64Type{})
	case iceberg.Float32Type:
		typ = pick[iceberg.Type](m, t, iceberg.Float64Type{})
	case iceberg.DecimalType:
		typ = pick[iceberg.Type](m, t, iceberg.DecimalTypeOf(38, 2))
	}
	return typ, func(v any) any { return v }
}

func toRecord(t testing.TB, schema *iceberg.Schema, rows []any) arrow.RecordBatch {
	s, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(t, err)
	text, err := json.Marshal(rows)
	require.NoError(t, err)
	rec, _, err := array.RecordFromJSON(memory.DefaultAllocator, s, bytes.NewReader(text))
	require.NoError(t, err)
	return rec
}

func toParquet(t testing.TB, rec arrow.RecordBatch, options ...parquet.WriterProperty) []byte {
	var out bytes.Buffer
	w, err := pqarrow.NewFileWriter(rec.Schema(), &out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
	require.NoError(t, err)
	require.NoError(t, w.Write(rec))
	require.NoError(t, w.Close())
	return out.Bytes()
}

// FuzzAnyFileReadsInAnyLaterSchema holds the reader to arrow-go's writer, with random schemas, values and file settings.
func FuzzAnyFileReadsInAnyLaterSchema(f *testing.F) {
	seeds := uint64(80)
	if testing.Short() {
		seeds /= 5
	}
	for seed := range seeds {
		f.Add(seed, []byte{})
	}
	f.Fuzz(func(t *testing.T, seed uint64, choices []byte) {
		m := &model{Rand: testkit.SteeredRand(seed, choices)}
		old := &iceberg.StructType{FieldList: m.fields(0)}
		later, change := m.evolve(old)
		written := make([]any, pick(m, 1, 9, 200, 1300))
		want := make([]any, len(written))
		for i := range written {
			written[i] = m.value(iceberg.NestedField{Type: old, Required: true})
			want[i] = change(written[i])
		}
		data := toParquet(t, toRecord(t, iceberg.NewSchema(0, old.FieldList...), written),
			parquet.WithDataPageVersion(pick(m, parquet.DataPageV1, parquet.DataPageV2)),
			parquet.WithCompression(pick(m, compress.Codecs.Uncompressed, compress.Codecs.Snappy, compress.Codecs.Zstd, compress.Codecs.Lz4Raw)),
			parquet.WithDictionaryDefault(m.IntN(2) == 0), parquet.WithDictionaryPageSizeLimit(pick[int64](m, 200, 1<<20)),
			parquet.WithDataPageSize(pick[int64](m, 300, 1<<20)), parquet.WithBatchSize(50),
			parquet.WithMaxRowGroupLength(pick[int64](m, 150, 1<<20)), parquet.WithStoreDecimalAsInteger(m.IntN(2) == 0))

		schema := iceberg.NewSchema(1, later.(*iceberg.StructType).FieldList...)
		fs := newFS()
		f := fs.add(t, data, len(written))
		wantLines := lines(t, toRecord(t, schema, want))
		// The second file reuses the first one's plan and buffers.
		got, err := scanLines(t, Config{FS: fs, Schema: schema}, f, f)
		require.NoError(t, err)
		require.Equal(t, append(wantLines, wantLines...), got)

		copied, err := NewBatch(schema, nil)
		require.NoError(t, err)
		require.NoError(t, Scan(t.Context(), Config{FS: fs, Schema: schema}, []iceberg.DataFile{f}, func(_ int, b *Batch) error {
			require.EqualValues(t, copied.Len(), b.First)
			for i := 0; i < b.Len(); {
				end := min(i+1+m.IntN(5), b.Len())
				copied.Unpack(b.Pack(nil, i))
				copied.Append(b, i+1, end)
				i = end
			}
			return nil
		}))
		require.Equal(t, wantLines, lines(t, copied.Record()))

		var only []uint32
		var picked []string
		for i, gap := 0, pick(m, 2, 60, 700); ; i++ {
			if i += m.IntN(gap); i >= len(written) {
				break
			}
			only, picked = append(only, uint32(i)), append(picked, wantLines[i])
		}
		got = nil
		require.NoError(t, Scan(t.Context(), Config{FS: fs, Schema: schema, Only: [][]uint32{only, only}}, []iceberg.DataFile{f, f}, func(_ int, b *Batch) error {
			for i, line := range lines(t, b.Record()) {
				if slices.Contains(only, uint32(int(b.First)+i)) {
					got = append(got, line)
				}
			}
			return nil
		}))
		require.Equal(t, append(picked, picked...), got)
	})
}
