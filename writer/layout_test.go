package writer

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"
)

func TestParquetSchema(t *testing.T) {
	geography, err := iceberg.GeographyTypeOf("srid:4269", "karney")
	require.NoError(t, err)
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 0, Name: "zero", Type: iceberg.TimestampTzType{}, Required: true},
		iceberg.NestedField{ID: 1, Name: "a.b", Type: iceberg.TimestampNsType{}},
		iceberg.NestedField{ID: 2, Name: "a_x2Eb", Type: iceberg.UUIDType{}},
		iceberg.NestedField{ID: 3, Name: "nothing", Type: iceberg.UnknownType{}},
		iceberg.NestedField{ID: 4, Name: "9é", Type: &iceberg.ListType{ElementID: 40, ElementRequired: true, Element: &iceberg.MapType{
			KeyID: 41, KeyType: iceberg.StringType{}, ValueID: 42, ValueType: iceberg.DecimalTypeOf(19, 2),
		}}},
		iceberg.NestedField{ID: 5, Name: "v", Type: iceberg.VariantType{}},
		iceberg.NestedField{ID: 6, Name: "shape", Type: iceberg.GeometryType{}},
		iceberg.NestedField{ID: 7, Name: "place", Type: geography},
	)
	r := newChecked(t, Config{Schema: schema})
	variant := []any{iceberg.BinaryLiteral{1, 0, 0}, iceberg.BinaryLiteral{0x0c, 7}}
	point := iceberg.BinaryLiteral(append([]byte{1, 1, 0, 0, 0}, make([]byte, 16)...))
	r.write([]any{iceberg.TimestampLiteral(1), nil, nil, nil, nil, variant, point, point})
	df := r.close()[0]

	f, err := parquet.OpenFile(bytes.NewReader(r.bytes(df)), df.FileSizeBytes())
	require.NoError(t, err)
	var got []string
	for _, el := range f.Metadata().Schema[1:] {
		line := fmt.Sprint(el.RepetitionType.V, " ", el.Name, " ", el.FieldID)
		if el.Type.Valid {
			line += fmt.Sprint(" ", el.Type.V, "/", el.TypeLength.V)
		}
		if el.LogicalType.Value != nil {
			line += " " + el.LogicalType.Value.String()
		}
		got = append(got, line)
	}
	require.Equal(t, []string{
		"REQUIRED zero 0 INT64/0 TIMESTAMP(isAdjustedToUTC=true,unit=MICROS)",
		"OPTIONAL a_x2Eb 1 INT64/0 TIMESTAMP(isAdjustedToUTC=false,unit=NANOS)",
		"OPTIONAL a_x2Eb_ 2 FIXED_LEN_BYTE_ARRAY/16 UUID",
		"OPTIONAL _9é 4 LIST",
		"REPEATED list 0",
		"REQUIRED element 40 MAP",
		"REPEATED key_value 0",
		"REQUIRED key 41 BYTE_ARRAY/0 STRING",
		"OPTIONAL value 42 FIXED_LEN_BYTE_ARRAY/9 DECIMAL(19,2)",
		"OPTIONAL v 5 VARIANT",
		"REQUIRED metadata 0 BYTE_ARRAY/0",
		"REQUIRED value 0 BYTE_ARRAY/0",
		"OPTIONAL shape 6 BYTE_ARRAY/0 " + new(format.GeometryType).String(),
		"OPTIONAL place 7 BYTE_ARRAY/0 " + (&format.GeographyType{CRS: "srid:4269", Algorithm: format.Karney}).String(),
	}, got)
	require.Zero(t, r.open(df).MetaData().Schema.Column(0).SchemaNode().FieldID(), "an ID of 0 is written")
	require.Equal(t, show([]any{variant, point, point}), show(r.read(df)[0].([]any)[4:]))
	require.Equal(t, map[int]int64{0: 1, 1: 1, 2: 1, 5: 1, 6: 1, 7: 1}, df.ValueCounts())
	require.Len(t, df.LowerBoundValues(), 1, "variants and shapes have no bounds")
}

func TestNewNamesWhatItCannotWrite(t *testing.T) {
	unknown, err := iceberg.ParseTransform("zorder")
	require.NoError(t, err)
	number := schemaOf(iceberg.Int32Type{})
	var deep iceberg.Type = iceberg.Int32Type{}
	for id := range maxDepth {
		deep = &iceberg.ListType{ElementID: 10 + id, Element: deep}
	}
	for want, cfg := range map[string]Config{
		"set it to zstd":           {Schema: number, Properties: iceberg.Properties{"write.parquet.compression-codec": "lzo"}},
		"a number from -7 to 22":   {Schema: number, Properties: iceberg.Properties{"write.parquet.compression-level": "high"}},
		"zorder cannot be applied": {Schema: number, Spec: specOf(1, unknown)},
		"day cannot be applied":    {Schema: number, Spec: specOf(1, iceberg.DayTransform{})},
		"field 9":                  {Schema: number, Spec: specOf(9, iceberg.IdentityTransform{})},
		"inside a list":            {Schema: schemaOf(&iceberg.ListType{ElementID: 2, Element: iceberg.Int32Type{}}), Spec: specOf(2, iceberg.IdentityTransform{})},
		`"c1" has no field`:        {Schema: schemaOf(&iceberg.StructType{})},
		"give it a type":           {Schema: schemaOf(&iceberg.ListType{ElementID: 2, Element: iceberg.UnknownType{}})},
		"more than 100 deep":       {Schema: schemaOf(deep)},
	} {
		cfg.Store, cfg.Memory = &memStore{}, NewBudget(1).Account()
		_, err := New(cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestBatchesThatDoNotFitTheSchemaAreRefused(t *testing.T) {
	r := newChecked(t, Config{Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "n", Type: iceberg.Int32Type{}, Required: true})})
	require.ErrorContains(t, r.writeRecord(toArrow(t, r.mem, schemaOf(iceberg.StringType{}), column1(nil))), `"n" has Arrow type utf8`)
	require.ErrorContains(t, r.writeRecord(toArrow(t, r.mem, schemaOf(iceberg.Int32Type{}, iceberg.Int32Type{}), nil)), "2 columns")
	require.NoError(t, r.writeRecord(toArrow(t, r.mem, schemaOf(iceberg.Int32Type{}), column1(nil))))
	_, err := r.Close(t.Context())
	require.ErrorContains(t, err, `"n" is required`)
	require.Empty(t, r.store.files)
}

// Builders give every array its buffers; a decoder need not.
func TestEmptyListsNeedNoElementBuffers(t *testing.T) {
	schema := schemaOf(&iceberg.ListType{ElementID: 2, Element: iceberg.StringType{}})
	r := newChecked(t, Config{Schema: schema})
	rows := column1([]any{}, []any{})
	built := toArrow(t, r.mem, schema, rows)
	defer built.Release()
	list := built.Column(0).Data()
	elements := array.NewData(arrow.BinaryTypes.String, 0, append(list.Buffers()[:0:0], nil, nil, nil), nil, 0, 0)
	data := array.NewData(list.DataType(), 2, append(list.Buffers()[:0:0], nil, list.Buffers()[1]), []arrow.ArrayData{elements}, 0, 0)
	defer data.Release()
	bare := array.MakeFromData(data)
	defer bare.Release()
	require.NoError(t, r.writeRecord(array.NewRecordBatch(built.Schema(), []arrow.Array{bare}, 2)))
	requireRows(t, rows, r.read(r.close()...))
}
