package writer

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

// throughManifest returns files as they are read from a manifest.
func throughManifest(t *testing.T, r *checkedWriter, files []iceberg.DataFile) (out []iceberg.DataFile) {
	t.Helper()
	var data bytes.Buffer
	snapshot := int64(1)
	w, err := iceberg.NewManifestWriter(3, &data, r.cfg.Spec, r.cfg.Schema, snapshot)
	require.NoError(t, err)
	for _, f := range files {
		require.NoError(t, w.Add(iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &snapshot, nil, nil, f)))
	}
	require.NoError(t, w.Close())
	manifest, err := w.ToManifestFile("manifest", int64(data.Len()))
	require.NoError(t, err)
	entries, err := iceberg.ReadManifest(manifest, &data, false)
	require.NoError(t, err)
	for _, e := range entries {
		out = append(out, e.DataFile())
	}
	return out
}

// showPartition prints a partition value alike whichever Go type iceberg-go gives it.
func showPartition(v any) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case iceberg.Literal:
		return showPartition(v.Any())
	case iceberg.Decimal:
		return show(iceberg.DecimalLiteral(v))
	case string:
		return fmt.Sprintf("%q", v)
	case bool, float32, float64, int, int32, int64, iceberg.Date, iceberg.Time, iceberg.Timestamp, iceberg.TimestampNano:
		return fmt.Sprintf("%#v", v)
	case uuid.UUID:
		return fmt.Sprintf("%x", v[:])
	}
	return fmt.Sprintf("%x", v)
}

func TestEveryTransformAgreesWithIcebergGo(t *testing.T) {
	transforms := []iceberg.Transform{
		iceberg.IdentityTransform{}, iceberg.VoidTransform{}, iceberg.BucketTransform{NumBuckets: 7},
		iceberg.TruncateTransform{Width: 2}, iceberg.TruncateTransform{Width: 10},
		iceberg.YearTransform{}, iceberg.MonthTransform{}, iceberg.DayTransform{}, iceberg.HourTransform{},
	}
	for i, typ := range primitives {
		for j, transform := range transforms {
			if !transform.CanTransform(typ) {
				continue
			}
			t.Run(fmt.Sprintf("%s of %s", transform, typ), func(t *testing.T) {
				g := newGenerator(i*100 + j)
				schema := schemaOf(
					&iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 10, Name: "source", Type: typ}}},
					&iceberg.ListType{ElementID: 11, Element: pick(g, primitives...)},
					pick(g, primitives...))
				r := newChecked(t, Config{Schema: schema, Spec: specOf(10, transform)})
				want := map[string][]any{}
				for _, nulls := range []float64{0, 0.2} {
					rows := g.rows(schema, 60, nulls, 30)
					whole := toArrow(t, r.mem, schema, rows)
					require.NoError(t, r.writeRecord(whole.NewSlice(3, 60)))
					whole.Release()
					for _, row := range rows[3:] {
						var in iceberg.Optional[iceberg.Literal]
						if s, ok := row.([]any)[0].([]any); ok {
							in.Val, in.Valid = s[0].(iceberg.Literal)
						}
						key := showPartition(transform.Apply(in).Val)
						want[key] = append(want[key], row)
					}
				}
				files := throughManifest(t, r, r.close())
				require.Len(t, files, len(want))
				for _, f := range files {
					key := showPartition(f.Partition()[1000])
					require.Contains(t, want, key)
					require.EqualValues(t, 3, f.SpecID())
					requireRows(t, want[key], r.read(f))
					requireMetrics(t, f, schema.Fields(), want[key])
				}
			})
		}
	}
}

// The values are those of the Iceberg spec's appendix on hashing.
func TestBucketsFollowTheSpec(t *testing.T) {
	moment := time.Date(2017, 11, 16, 22, 31, 8, 1001, time.UTC)
	for _, c := range []struct {
		typ   iceberg.Type
		value iceberg.Literal
		hash  int32
	}{
		{iceberg.Int32Type{}, iceberg.Int32Literal(34), 2017239379},
		{iceberg.Int64Type{}, iceberg.Int64Literal(34), 2017239379},
		{iceberg.DecimalTypeOf(9, 2), iceberg.DecimalLiteral{Val: decimal128.FromI64(1420), Scale: 2}, -500754589},
		{iceberg.DateType{}, iceberg.DateLiteral(17486), -653330422},
		{iceberg.TimeType{}, iceberg.TimeLiteral(81068e6), -662762989},
		{iceberg.TimestampType{}, iceberg.TimestampLiteral(moment.UnixMicro() - 1), -2047944441},
		{iceberg.TimestampTzNsType{}, iceberg.TimestampNsLiteral(moment.UnixNano()), -1207196810},
		{iceberg.StringType{}, iceberg.StringLiteral("iceberg"), 1210000089},
		{iceberg.UUIDType{}, iceberg.UUIDLiteral(uuid.MustParse("f79c3e09-677c-4bbd-a479-3f349cb785e7")), 1488055340},
		{iceberg.FixedTypeOf(4), iceberg.FixedLiteral{0, 1, 2, 3}, -188683207},
		{iceberg.BinaryType{}, iceberg.BinaryLiteral{0, 1, 2, 3}, -188683207},
	} {
		r := newChecked(t, Config{Schema: schemaOf(c.typ), Spec: specOf(1, &iceberg.BucketTransform{NumBuckets: math.MaxInt32})})
		r.write(column1(c.value)...)
		require.Equal(t, c.hash&math.MaxInt32, r.close()[0].Partition()[1000], c.typ)
	}
}

func TestAwkwardValuesAreDistinctPartitionsAndStayOutOfPaths(t *testing.T) {
	field := func(id int, name string) iceberg.PartitionField {
		return iceberg.PartitionField{SourceIDs: []int{id}, FieldID: 999 + id, Name: name, Transform: iceberg.IdentityTransform{}}
	}
	r := newChecked(t, Config{
		Schema:     schemaOf(iceberg.StringType{}, iceberg.StringType{}),
		Spec:       iceberg.NewPartitionSpec(field(1, "my-col"), field(2, "é.b")),
		Properties: iceberg.Properties{"write.data.path": "mem://elsewhere/"},
	})
	values := []any{nil}
	for _, s := range []string{"", "null", "a/b", "../..", "%2F", "#", " ", "a", "aa", "\x00"} {
		values = append(values, iceberg.StringLiteral(s))
	}
	var rows []any
	for _, a := range values {
		for _, b := range values {
			rows = append(rows, []any{a, b})
		}
	}
	r.write(rows...)
	r.write(rows...)
	files := r.close()
	require.Len(t, files, len(rows))
	path := regexp.MustCompile(`^mem://elsewhere/[0-9a-f-]+\.parquet$`)
	for _, f := range files {
		require.Regexp(t, path, f.FilePath())
		got := r.read(f)
		require.Len(t, got, 2)
		for i, v := range got[1].([]any) {
			require.Equal(t, showPartition(v), showPartition(f.Partition()[1000+i]))
		}
	}
}

func TestAllNaNsAreOnePartition(t *testing.T) {
	r := newChecked(t, Config{Schema: schemaOf(iceberg.Float64Type{}), Spec: specOf(1, iceberg.IdentityTransform{})})
	r.write(column1(iceberg.Float64Literal(math.NaN()), iceberg.Float64Literal(math.Float64frombits(0xfff8<<48|7)))...)
	require.Len(t, r.close(), 1)
}

func TestVoidNeedsNoSource(t *testing.T) {
	r := newChecked(t, Config{Schema: schemaOf(iceberg.Int32Type{}), Spec: specOf(77, iceberg.VoidTransform{})})
	r.write(column1(iceberg.Int32Literal(1), iceberg.Int32Literal(2))...)
	files := r.close()
	require.Len(t, files, 1)
	require.Equal(t, map[int]any{1000: nil}, files[0].Partition())
}

func TestPartitioningAllocatesNothingPerRow(t *testing.T) {
	for _, typ := range primitives {
		for _, transform := range []iceberg.Transform{iceberg.IdentityTransform{}, iceberg.BucketTransform{NumBuckets: 9}, iceberg.TruncateTransform{Width: 3}, iceberg.MonthTransform{}} {
			if !transform.CanTransform(typ) {
				continue
			}
			r := newChecked(t, Config{Schema: schemaOf(typ), Spec: specOf(1, transform)})
			b, err := newBatch(r.layout, toArrow(t, memory.DefaultAllocator, r.cfg.Schema, newGenerator(1).rows(r.cfg.Schema, 200, 0.1, 50)))
			require.NoError(t, err)
			require.LessOrEqual(t, testing.AllocsPerRun(3, func() { r.partitioner.split(b) }), 1.0, "%s of %s", transform, typ)
		}
	}
}
