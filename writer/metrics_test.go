package writer

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

func asFloat(v any) (float64, bool) {
	if f, ok := v.(iceberg.Float32Literal); ok {
		return float64(f), true
	}
	f, ok := v.(iceberg.Float64Literal)
	return float64(f), ok
}

func encoded(v iceberg.Literal) []byte {
	b, _ := v.MarshalBinary()
	return append([]byte{}, b...)
}

func compareLiterals(a, b iceberg.Literal) int {
	if x, ok := asFloat(a); ok {
		y, _ := asFloat(b)
		return cmp.Or(cmp.Compare(x, y), cmp.Compare(math.Copysign(1, x), math.Copysign(1, y)))
	}
	switch x := a.(type) {
	case iceberg.DecimalLiteral:
		return x.Val.Cmp(b.(iceberg.DecimalLiteral).Val)
	case iceberg.Int32Literal, iceberg.Int64Literal, iceberg.DateLiteral, iceberg.TimeLiteral, iceberg.TimestampLiteral, iceberg.TimestampNsLiteral:
		return cmp.Compare(integer(encoded(a)), integer(encoded(b)))
	}
	return bytes.Compare(encoded(a), encoded(b))
}

// mixedSigns reports whether the halves of some UUIDs differ in sign.
func mixedSigns[T any](uuids []T, bytesOf func(T) []byte) bool {
	return slices.ContainsFunc(uuids, func(u T) bool {
		a, b := bytesOf(u), bytesOf(uuids[0])
		return a[0]^b[0] >= 0x80 || a[8]^b[8] >= 0x80
	})
}

// requireMetrics checks a file's metrics, in the default mode, against its structs.
func requireMetrics(t *testing.T, df iceberg.DataFile, fields []iceberg.NestedField, structs []any) {
	t.Helper()
	for i, f := range fields {
		var all []any
		var present []iceberg.Literal
		var nulls, nans int64
		for _, s := range structs {
			var v any
			if s != nil {
				v = s.([]any)[i]
			}
			all = append(all, v)
			if x, _ := asFloat(v); math.IsNaN(x) {
				nans++
			} else if v == nil {
				nulls++
			} else if l, ok := v.(iceberg.Literal); ok {
				present = append(present, l)
			}
		}
		switch typ := f.Type.(type) {
		case *iceberg.StructType:
			requireMetrics(t, df, typ.FieldList, all)
			continue
		case iceberg.NestedType:
			for _, child := range typ.Fields() {
				require.NotContains(t, df.ValueCounts(), child.ID)
				require.NotContains(t, df.LowerBoundValues(), child.ID)
			}
			continue
		}
		require.EqualValues(t, len(all), df.ValueCounts()[f.ID])
		require.Contains(t, df.NullValueCounts(), f.ID)
		require.Equal(t, nulls, df.NullValueCounts()[f.ID])
		gotNaNs, counted := df.NaNValueCounts()[f.ID]
		require.Equal(t, f.Type == iceberg.Float32Type{} || f.Type == iceberg.Float64Type{}, counted)
		require.Equal(t, nans, gotNaNs)

		lower, bounded := df.LowerBoundValues()[f.ID]
		mixed := f.Type == iceberg.UUIDType{} && mixedSigns(present, encoded)
		require.Equal(t, len(present) > 0 && !mixed, bounded)
		if !bounded {
			continue
		}
		upper := df.UpperBoundValues()[f.ID]
		lo, hi := encoded(slices.MinFunc(present, compareLiterals)), encoded(slices.MaxFunc(present, compareLiterals))
		length := func(b []byte) int { return len(b) }
		if f.Type == (iceberg.StringType{}) {
			length = utf8.RuneCount
			require.True(t, utf8.Valid(lower) && utf8.Valid(upper))
		}
		require.True(t, bytes.HasPrefix(lo, lower) && length(lower) == min(length(lo), 16), "%s: %x for %x", f.Type, lower, lo)
		if length(hi) <= 16 {
			require.Equal(t, hi, upper, f.Type)
		} else {
			require.True(t, length(upper) <= 16 && bytes.Compare(upper, hi) > 0, "%s: %x for %x", f.Type, upper, hi)
		}
	}
}

func TestBounds(t *testing.T) {
	type f64 = iceberg.Float64Literal
	type text = iceberg.StringLiteral
	type binary = iceberg.BinaryLiteral
	type id = iceberg.UUIDLiteral
	decimal := func(n int64) iceberg.Literal { return iceberg.DecimalLiteral{Val: decimal128.FromI64(n), Scale: 2} }
	minusZero, top := f64(math.Copysign(0, -1)), text("\U0010ffff")
	long := text(strings.Repeat("é", 5000))
	for _, c := range []struct {
		name         string
		typ          iceberg.Type
		mode         string
		values       []any
		lower, upper iceberg.Literal
		nans         int64
	}{
		{"NaN", iceberg.Float64Type{}, "", []any{f64(math.NaN()), f64(2.5), f64(-1)}, f64(-1), f64(2.5), 1},
		{"only NaN", iceberg.Float64Type{}, "", []any{f64(math.NaN()), nil}, nil, nil, 1},
		{"zeros", iceberg.Float64Type{}, "", []any{f64(0), minusZero, f64(0)}, minusZero, f64(0), 0},
		{"small decimals", iceberg.DecimalTypeOf(9, 2), "", []any{decimal(128), decimal(-129), decimal(-1)}, decimal(-129), decimal(128), 0},
		{"large decimals", iceberg.DecimalTypeOf(30, 2), "", []any{decimal(128), decimal(-129), decimal(-1)}, decimal(-129), decimal(128), 0},
		{"UUIDs that Java orders alike", iceberg.UUIDType{}, "", []any{id{0: 1, 8: 0x80}, id{0: 2, 8: 0xbf}}, id{0: 1, 8: 0x80}, id{0: 2, 8: 0xbf}, 0},
		{"UUIDs with both high signs", iceberg.UUIDType{}, "", []any{id{0: 1}, id{0: 0x80}}, nil, nil, 0},
		{"UUIDs with both low signs", iceberg.UUIDType{}, "", []any{id{8: 1}, id{8: 0x80}}, nil, nil, 0},
		{"whole characters", iceberg.StringType{}, "truncate(2)", []any{text("aé😀"), text("z😀é")}, text("aé"), text("z😁"), 0},
		{"carry", iceberg.StringType{}, "truncate(2)", []any{"a" + top + "a"}, "a" + top, text("b"), 0},
		{"surrogates", iceberg.StringType{}, "truncate(1)", []any{text("\ud7ffa")}, text("\ud7ff"), text("\ue000"), 0},
		{"no string is above", iceberg.StringType{}, "truncate(2)", []any{top + top + "a"}, top + top, nil, 0},
		{"no bytes are above", iceberg.BinaryType{}, "truncate(2)", []any{binary{255, 255, 0}}, binary{255, 255}, nil, 0},
		{"empty string", iceberg.StringType{}, "", []any{text("")}, text(""), text(""), 0},
		{"full", iceberg.StringType{}, "full", []any{long}, long, long, 0},
		{"long truncation", iceberg.StringType{}, "Truncate(1000)", []any{long}, long[:2000], long[:1998] + "ê", 0},
		{"counts", iceberg.StringType{}, "counts", []any{text("a")}, nil, nil, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newChecked(t, Config{Schema: schemaOf(c.typ), Properties: iceberg.Properties{"write.metadata.metrics.default": c.mode}})
			r.write(column1(c.values...)...)
			df := throughManifest(t, r, r.close())[0]
			for i, got := range []map[int][]byte{df.LowerBoundValues(), df.UpperBoundValues()} {
				if want := []iceberg.Literal{c.lower, c.upper}[i]; want == nil {
					require.Empty(t, got)
				} else {
					require.Contains(t, got, 1)
					require.Equal(t, string(encoded(want)), string(got[1]))
				}
			}
			require.Equal(t, c.nans, df.NaNValueCounts()[1])
			require.EqualValues(t, len(c.values), df.ValueCounts()[1])
		})
	}
}

func TestRowGroupsWithoutStatisticsKeepTheFilesBounds(t *testing.T) {
	r := newChecked(t, Config{Schema: schemaOf(iceberg.Float64Type{}), Properties: iceberg.Properties{"write.parquet.row-group-size-bytes": "1"}})
	rows := column1(nil, iceberg.Float64Literal(0), iceberg.Float64Literal(math.NaN()), iceberg.Float64Literal(-4))
	r.write(rows...)
	df := r.close()[0]
	require.Len(t, df.SplitOffsets(), 4)
	requireMetrics(t, df, r.cfg.Schema.Fields(), rows)

	zero := r.open(df).MetaData().RowGroups[1].Columns[0].MetaData.Statistics
	require.Equal(t, encoded(iceberg.Float64Literal(math.Copysign(0, -1))), zero.MinValue)
	require.Equal(t, encoded(iceberg.Float64Literal(0)), zero.MaxValue)
}

func TestMetricsModes(t *testing.T) {
	fields := []iceberg.NestedField{{ID: 500, Name: "s", Type: &iceberg.StructType{
		FieldList: []iceberg.NestedField{{ID: 501, Name: "x", Type: iceberg.Int32Type{}}},
	}}}
	var ids []int
	for id := 1; id <= 101; id++ {
		fields = append(fields, iceberg.NestedField{ID: id, Name: fmt.Sprint("c", id), Type: iceberg.Int32Type{}})
		ids = append(ids, id)
	}
	const p = "write.metadata.metrics."
	for name, c := range map[string]struct {
		properties       iceberg.Properties
		counted, bounded []int
	}{
		"first hundred": {nil, ids[:100], ids[:100]},
		"a default":     {iceberg.Properties{p + "default": "counts"}, slices.Concat(ids, []int{501}), nil},
		"by column":     {iceberg.Properties{p + "default": "none", p + "column.s.x": "full", p + "column.c7": "counts"}, []int{7, 501}, []int{501}},
		"a lower limit": {iceberg.Properties{p + "max-inferred-column-defaults": "2", p + "column.c1": "none", p + "column.c9": "nonsense"}, []int{2, 9}, []int{2, 9}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newChecked(t, Config{Schema: iceberg.NewSchema(0, fields...), Properties: c.properties})
			r.write(newGenerator(1).rows(r.cfg.Schema, 2, 0, 9)...)
			df := r.close()[0]
			require.Equal(t, c.counted, slices.Sorted(maps.Keys(df.ColumnSizes())))
			require.Equal(t, c.counted, slices.Sorted(maps.Keys(df.NullValueCounts())))
			require.Equal(t, c.bounded, slices.Sorted(maps.Keys(df.UpperBoundValues())))
		})
	}
}
