package rows

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	pqfile "github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	parquetgo "github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
	"ingest/writer"
)

var (
	required, optional, repeated = parquet.Repetitions.Required, parquet.Repetitions.Optional, parquet.Repetitions.Repeated
	types                        = parquet.Types
)

// rawFile writes levels and values as they are given, to each column of a field.
func rawFile(t *testing.T, field schema.Node, defs, reps []int16, values any) []byte {
	var out bytes.Buffer
	w := pqfile.NewParquetWriter(&out, schema.MustGroup(schema.NewGroupNode("m", required, schema.FieldList{field}, -1)))
	group, err := w.AppendRowGroupChecked()
	require.NoError(t, err)
	for range w.Schema.NumColumns() {
		c, err := group.NextColumn()
		require.NoError(t, err)
		switch c := c.(type) {
		case *pqfile.Int32ColumnChunkWriter:
			_, err = c.WriteBatch(values.([]int32), defs, reps)
		case *pqfile.Int64ColumnChunkWriter:
			_, err = c.WriteBatch(values.([]int64), defs, reps)
		case *pqfile.Int96ColumnChunkWriter:
			_, err = c.WriteBatch(values.([]parquet.Int96), defs, reps)
		case *pqfile.ByteArrayColumnChunkWriter:
			_, err = c.WriteBatch(values.([]parquet.ByteArray), defs, reps)
		}
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(group.Close(), w.Close()))
	return out.Bytes()
}

func TestStoredTypes(t *testing.T) {
	int96 := func(days, nanos uint32) []parquet.Int96 {
		return []parquet.Int96{parquet.NewInt96([3]uint32{nanos, 0, 2_440_588 + days})}
	}
	none, millis, nanos := schema.NoLogicalType{}, schema.TimeUnitMillis, schema.TimeUnitNanos
	for _, c := range []struct {
		physical parquet.Type
		logical  schema.LogicalType
		values   any
		as       string
		want     string // "": refused
	}{
		{types.Int96, none, int96(1, 2000), "timestamptz", `"1970-01-02T00:00:00.000002Z"`},
		{types.Int96, none, int96(2_932_896, 0), "timestamptz", `"9999-12-31T00:00:00Z"`},
		{types.Int96, none, int96(1, 2001), "timestamptz_ns", `"1970-01-02T00:00:00.000002001Z"`},
		{types.Int96, none, int96(1, 2001), "timestamptz", ""},
		{types.Int96, none, int96(2_932_896, 0), "timestamptz_ns", ""},
		{types.Int64, schema.NewTimestampLogicalType(true, millis), []int64{-1}, "timestamptz", `"1969-12-31T23:59:59.999Z"`},
		{types.Int64, schema.NewTimestampLogicalType(true, millis), []int64{math.MaxInt64 / 10}, "timestamptz", ""},
		{types.Int64, schema.NewTimestampLogicalType(true, nanos), []int64{3000}, "timestamptz", `"1970-01-01T00:00:00.000003Z"`},
		{types.Int64, schema.NewTimestampLogicalType(true, nanos), []int64{3001}, "timestamptz", ""},
		{types.Int32, schema.DateLogicalType{}, []int32{2}, "timestamptz", `"1970-01-03T00:00:00Z"`},
		{types.Int32, schema.NewTimeLogicalType(true, millis), []int32{1500}, "time", `"00:00:01.5"`},
		{types.Int32, schema.NewIntLogicalType(32, false), []int32{-1}, "long", "4294967295"},
		{types.Int32, schema.NewIntLogicalType(32, false), []int32{-1}, "int", ""},
		{types.Int64, schema.NewIntLogicalType(64, false), []int64{-1}, "long", ""},
		{types.Int64, none, []int64{1}, "int", ""},
		{types.ByteArray, schema.NewDecimalLogicalType(9, 2), []parquet.ByteArray{{0xff, 0x00}}, "decimal(20, 2)", `"-2.56"`},
		{types.Int32, schema.NewDecimalLogicalType(9, 2), []int32{1}, "decimal(9, 3)", ""},
		{types.Int32, schema.NewDecimalLogicalType(9, 2), []int32{1}, "long", ""},
		{types.Int32, none, []int32{1}, "unknown", ""},
	} {
		t.Run(fmt.Sprint(c.physical, c.logical, c.as), func(t *testing.T) {
			fs := newFS()
			field := schema.MustPrimitive(schema.NewPrimitiveNodeLogical("c", required, c.logical, c.physical, -1, 1))
			got, err := scanLines(t, Config{FS: fs, Schema: parse(t, column(c.as))}, fs.add(t, rawFile(t, field, nil, nil, c.values), 1))
			if c.want == "" {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				require.ErrorContains(t, err, `column "c"`)
				return
			}
			require.NoError(t, err)
			require.Equal(t, []string{`{"c":` + c.want + `}`}, got)
		})
	}
}

func group(name string, repetition parquet.Repetition, id int32, fields ...schema.Node) schema.Node {
	return schema.MustGroup(schema.NewGroupNode(name, repetition, fields, id))
}

func TestLegacyLists(t *testing.T) {
	list := func(inner schema.Node) schema.Node {
		return schema.MustGroup(schema.NewGroupNodeConverted("c", required, schema.FieldList{inner}, schema.ConvertedTypes.List, 1))
	}
	const ints = `{"type":"list","element-id":2,"element":"int","element-required":false}`
	const structs = `{"type":"list","element-id":2,"element-required":true,"element":{"type":"struct","fields":[{"id":3,"name":"x","type":"int","required":true}]}}`
	plain, wrapped := []string{`{"c":[7,8]}`, `{"c":[]}`, `{"c":[9]}`}, []string{`{"c":[{"x":7},{"x":8}]}`, `{"c":[]}`, `{"c":[{"x":9}]}`}
	x := func() schema.Node { return schema.NewInt32Node("x", required, 3) }
	for name, c := range map[string]struct {
		field schema.Node
		as    string
		want  []string
	}{
		"bare":        {schema.NewInt32Node("c", repeated, 1), ints, plain},
		"two levels":  {list(schema.NewInt32Node("array", repeated, 2)), ints, plain},
		"hive":        {list(group("bag", repeated, -1, schema.NewInt32Node("array_element", required, -1))), ints, plain},
		"bare struct": {group("c", repeated, 1, x()), structs, wrapped},
		"avro":        {list(group("array", repeated, -1, x())), structs, wrapped},
		"thrift":      {list(group("c_tuple", repeated, -1, x())), structs, wrapped},
	} {
		t.Run(name, func(t *testing.T) {
			fs := newFS()
			data := rawFile(t, c.field, []int16{1, 1, 0, 1}, []int16{0, 1, 0, 0}, []int32{7, 8, 9})
			got, err := scanLines(t, Config{FS: fs, Schema: parse(t, column(c.as))}, fs.add(t, data, 3))
			require.NoError(t, err)
			require.Equal(t, c.want, got)
		})
	}
}

func TestShreddedVariantIsRefused(t *testing.T) {
	part := func(name string) schema.Node { return schema.NewByteArrayNode(name, optional, -1) }
	fs := newFS()
	data := rawFile(t, group("c", required, 1, part("metadata"), part("value"), part("typed_value")), []int16{1}, nil, []parquet.ByteArray{{1}})
	_, err := scanLines(t, Config{FS: fs, Schema: parse(t, column("variant"))}, fs.add(t, data, 1))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "shredded")
}

func TestRareEncodings(t *testing.T) {
	type row struct {
		A int64    `parquet:"a,delta,id(1)"`
		B string   `parquet:"b,delta,gzip,id(2)"`
		C float64  `parquet:"c,split,brotli,id(3)"`
		D [2]byte  `parquet:"d,delta,id(4)"`
		E []string `parquet:"e,dict,id(5)"`
		F int32    `parquet:"f,delta,id(6)"`
	}
	var rows []row
	var want []string
	for i := range 700 {
		text := fmt.Sprint("prefix", i)
		rows = append(rows, row{int64(i * i), text, float64(i) + .5, [2]byte{1, 2}, []string{"e"}, int32(-i)})
		want = append(want, fmt.Sprintf(`{"a":%d,"b":%q,"c":%d.5,"d":"AQI=","e":["e"],"f":%d}`, i*i, text, i, -i))
	}
	var out bytes.Buffer
	require.NoError(t, parquetgo.Write(&out, rows, parquetgo.PageBufferSize(500)))
	fs := newFS()
	got, err := scanLines(t, Config{FS: fs, Schema: iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "a", Type: iceberg.Int64Type{}}, iceberg.NestedField{ID: 2, Name: "b", Type: iceberg.StringType{}},
		iceberg.NestedField{ID: 3, Name: "c", Type: iceberg.Float64Type{}}, iceberg.NestedField{ID: 4, Name: "d", Type: iceberg.FixedTypeOf(2)},
		iceberg.NestedField{ID: 5, Name: "e", Type: &iceberg.ListType{ElementID: 7, Element: iceberg.StringType{}}},
		iceberg.NestedField{ID: 6, Name: "f", Type: iceberg.Int32Type{}})}, fs.add(t, out.Bytes(), len(rows)))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestInitialDefaults(t *testing.T) {
	data := rawFile(t, schema.NewInt32Node("other", required, 9), nil, nil, []int32{1, 2})
	for _, c := range [][3]string{
		{"boolean", "true", "true"}, {"int", "-3", "-3"}, {"long", "9007199254740991", "9007199254740991"}, {"float", "1.5", "1.5"},
		{"date", `"1969-12-30"`, `"1969-12-30"`}, {"time", `"22:31:08.123456"`, `"22:31:08.123456"`},
		{"timestamptz", `"2017-11-16T22:31:08.123456+00:00"`, `"2017-11-16T22:31:08.123456Z"`},
		{"timestamptz_ns", `"2017-11-16T22:31:08.123456789+00:00"`, `"2017-11-16T22:31:08.123456789Z"`},
		{"decimal(38, 2)", `"-123456789012345678901234567890.12"`, `"-123456789012345678901234567890.12"`},
		{"string", `"é"`, `"é"`}, {"binary", `"0102"`, `"AQI="`}, {"fixed[2]", `"0102"`, `"AQI="`},
		{"uuid", `"f79c3e09-677c-4bbd-a479-3f349cb785e7"`, `"f79c3e09-677c-4bbd-a479-3f349cb785e7"`},
		{`{"type":"list","element-id":2,"element":"int","element-required":false}`, "[1,null]", "[1,null]"},
		{`{"type":"map","key-id":2,"key":"string","value-id":3,"value":"int","value-required":true}`, `{"keys":["a"],"values":[1]}`, `[{"key":"a","value":1}]`},
		{`{"type":"struct","fields":[{"id":2,"name":"x","type":"int","required":true,"initial-default":4}]}`, "{}", `{"x":4}`},
		{"long", "9007199254740993", ""}, // rounded when the metadata was parsed
	} {
		t.Run(c[0], func(t *testing.T) {
			fs := newFS()
			got, err := scanLines(t, Config{FS: fs, Schema: parse(t, `{"initial-default":`+c[1]+","+column(c[0])[1:])}, fs.add(t, data, 2))
			if c[2] == "" {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				return
			}
			require.NoError(t, err)
			require.Equal(t, slices.Repeat([]string{`{"c":` + c[2] + `}`}, 2), got)
		})
	}
}

// A table that was migrated from Hive has files without field IDs or partition columns.
func TestImportedFiles(t *testing.T) {
	s := parse(t, `{"id":1,"name":"zone","type":"string","required":true},
		{"id":2,"name":"s","required":false,"type":{"type":"struct","fields":[{"id":3,"name":"new","type":"long","required":false}]}}`)
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{1}, FieldID: 1000, Name: "zone", Transform: iceberg.IdentityTransform{}})
	fs := newFS()
	data := rawFile(t, group("s", optional, -1, schema.NewInt32Node("old", required, -1)), []int16{1, 0}, nil, []int32{5})
	north, south := fs.addIn(t, spec, map[int]any{1000: "n"}, data, 2), fs.addIn(t, spec, map[int]any{1000: "s"}, data, 2)
	scan := func(mapping iceberg.Properties, files ...iceberg.DataFile) ([]string, error) {
		meta, err := table.NewMetadata(s, &spec, table.UnsortedSortOrder, "mem://t", mapping)
		require.NoError(t, err)
		return scanLines(t, Config{FS: fs, Meta: meta, Schema: s}, files...)
	}
	mapping := iceberg.Properties{"schema.name-mapping.default": `[{"field-id":2,"names":["s"],"fields":[{"field-id":3,"names":["new","old"]}]}]`}
	got, err := scan(mapping, north, south)
	require.NoError(t, err)
	require.Equal(t, []string{`{"s":{"new":5},"zone":"n"}`, `{"s":null,"zone":"n"}`, `{"s":{"new":5},"zone":"s"}`, `{"s":null,"zone":"s"}`}, got)

	_, err = scan(nil, north, south)
	require.ErrorContains(t, err, "schema.name-mapping.default")
	_, err = scan(mapping, fs.add(t, data, 2))
	require.ErrorContains(t, err, `column "zone" is required`)
	_, err = scan(mapping, fs.addIn(t, spec, map[int]any{1000: "n"}, data, 3))
	require.ErrorContains(t, err, "it has 2 rows, but its manifest says 3")
}

// wideRecord has a row number, and then columns of numbers and of text.
func wideRecord(t testing.TB, columns, rows int) (*iceberg.Schema, arrow.RecordBatch) {
	fields := make([]iceberg.NestedField, columns)
	for i := range fields {
		fields[i] = iceberg.NestedField{ID: i + 1, Name: fmt.Sprint("c", i), Type: []iceberg.Type{iceberg.Int64Type{}, iceberg.StringType{}}[i%2]}
	}
	s := iceberg.NewSchema(0, fields...)
	as, err := table.SchemaToArrowSchema(s, nil, true, false)
	require.NoError(t, err)
	b, random := array.NewRecordBuilder(memory.DefaultAllocator, as), rand.New(rand.NewPCG(1, 1))
	for row := range rows {
		for i, f := range b.Fields() {
			if i%2 == 0 {
				f.(*array.Int64Builder).Append(int64(row * (i + 1)))
			} else {
				f.(*array.StringBuilder).Append(fmt.Sprint("value-", random.Uint64N(1<<(3*i))))
			}
		}
	}
	return s, b.NewRecordBatch()
}

func TestRequestsAndMemory(t *testing.T) {
	s, rec := wideRecord(t, 4, 200_000)
	fs := newFS()
	data := toParquet(t, rec, parquet.WithDataPageSize(16<<10), parquet.WithDictionaryDefault(false))
	f := fs.add(t, data, 200_000)
	for _, buffer := range []int64{256 << 10, 2 << 20, 64 << 20} {
		account := writer.NewBudget(1 << 30).Account()
		fs.requests.Store(0)
		read := 0
		require.NoError(t, Scan(t.Context(), Config{FS: fs, Schema: s, Buffer: buffer, Memory: account}, []iceberg.DataFile{f}, func(_ int, b *Batch) error {
			for i, got := range b.Record().Columns() {
				require.True(t, array.SliceEqual(got, 0, int64(b.Len()), rec.Column(i), b.First, b.First+int64(b.Len())))
			}
			require.Less(t, account.Used(), buffer+64<<10)
			read += b.Len()
			return nil
		}))
		require.Equal(t, 200_000, read)
		require.Zero(t, account.Used())
		require.LessOrEqual(t, fs.requests.Load(), 1+int64(len(data))/buffer*12)
	}
}

func TestOneRowTakesOneRowGroup(t *testing.T) {
	s, rec := wideRecord(t, 4, 100_000)
	fs := newFS()
	f := fs.add(t, toParquet(t, rec, parquet.WithMaxRowGroupLength(2000)), 100_000)
	var read []int64
	require.NoError(t, Scan(t.Context(), Config{FS: fs, Schema: s, Only: [][]uint32{{77_777}}}, []iceberg.DataFile{f}, func(_ int, b *Batch) error {
		read = append(read, b.Record().Column(0).(*array.Int64).Int64Values()...)
		return nil
	}))
	require.Equal(t, []int64{77_777}, read)
	require.Less(t, fs.requests.Load(), int64(8))
}

// parquet-go's page reader would hold five bytes for each value of the page.
func TestAPageOfManyValuesIsDecodedInPieces(t *testing.T) {
	const rows = 1 << 18
	fs, account := newFS(), writer.NewBudget(1<<30).Account()
	defs := slices.Repeat([]int16{1}, rows)
	data := rawFile(t, schema.NewInt32Node("c", optional, 1), defs, nil, make([]int32, rows))
	pages, err := testkit.Must(pqfile.NewParquetReader(bytes.NewReader(data))).RowGroup(0).GetColumnPageReader(0)
	require.NoError(t, err)
	require.True(t, pages.Next(), "a dictionary page")
	require.True(t, pages.Next(), "a data page")
	require.EqualValues(t, rows, pages.Page().NumValues())
	cfg := Config{FS: fs, Schema: parse(t, column("int")), Memory: account}
	require.NoError(t, Scan(t.Context(), cfg, []iceberg.DataFile{fs.add(t, data, rows)}, func(int, *Batch) error {
		require.Less(t, account.Used(), int64(minBuffer))
		return nil
	}))
}

// BenchmarkScan reads 100 files of 500 rows and 20 columns.
func BenchmarkScan(b *testing.B) {
	s, rec := wideRecord(b, 20, 500)
	data := toParquet(b, rec, parquet.WithCompression(compress.Codecs.Zstd))
	b.Run("rows", func(b *testing.B) {
		fs := newFS()
		files := slices.Repeat([]iceberg.DataFile{fs.add(b, data, 500)}, 100)
		for b.Loop() {
			require.NoError(b, Scan(b.Context(), Config{FS: fs, Schema: s, Buffer: 8 << 20}, files, func(_ int, batch *Batch) error {
				batch.Record().Release()
				return nil
			}))
		}
	})
	b.Run("pqarrow", func(b *testing.B) {
		for b.Loop() {
			for range 100 {
				read, err := pqarrow.ReadTable(b.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{BatchSize: 500}, memory.DefaultAllocator)
				require.NoError(b, err)
				read.Release()
			}
		}
	})
}
