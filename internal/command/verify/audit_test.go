package verify

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"
)

func TestSorterSpillsAndMergesInPasses(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(3, 4)), t.TempDir()
	s := newSorter(dir, 32<<10, byKey)
	var want, got []fact
	for n := range 3000 {
		f := fact{key: xxh3.Uint128{Hi: random.Uint64N(5), Lo: random.Uint64N(5)}, offset: int64(n), gap: 1, millis: noTime, log: random.Int32N(3) - 1, what: isRow, flags: late, kind: stale}
		if n%2 == 0 {
			f.values = fmt.Append(nil, n)
		}
		want = append(want, f)
		require.NoError(t, s.add(f))
	}
	require.Greater(t, len(s.runs.list), 8)
	names, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, names)
	require.NoError(t, s.drain(t.Context(), func(f *fact) { got = append(got, *f) }))
	slices.SortFunc(want, func(a, b fact) int { return byKey(&a, &b) })
	require.Equal(t, want, got)
}

func TestSorterKeepsItsError(t *testing.T) {
	s := newSorter(t.TempDir(), 1, byOffset)
	require.NoError(t, s.add(fact{}))
	require.NoError(t, s.runs.file.Close())
	require.ErrorContains(t, s.add(fact{}), "state_dir")
	require.ErrorContains(t, s.drain(t.Context(), func(*fact) {}), "state_dir")
}

func TestDigestsTellValuesApart(t *testing.T) {
	types := iceberg.PrimitiveTypes
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "s", Type: &iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 2, Name: "a", Type: types.String}, {ID: 3, Name: "b", Type: types.String}}}},
		iceberg.NestedField{ID: 4, Name: "l", Type: &iceberg.ListType{ElementID: 5, Element: &iceberg.ListType{ElementID: 6, Element: types.Int64}}},
		iceberg.NestedField{ID: 7, Name: "m", Type: &iceberg.MapType{KeyID: 8, KeyType: types.String, ValueID: 9, ValueType: types.Bool}},
		iceberg.NestedField{ID: 10, Name: "d", Type: types.Float64},
	)
	meta, err := table.NewMetadata(schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "file:///t", nil)
	require.NoError(t, err)
	arrowSchema, err := table.SchemaToArrowSchema(meta.CurrentSchema(), nil, true, false)
	require.NoError(t, err)
	rows := strings.Fields(`{} {"s":{}} {"s":{"a":""}} {"s":{"b":""}} {"s":{"a":"x","b":"y"}} {"s":{"a":"y","b":"x"}}
		{"l":[]} {"l":[null]} {"l":[[]]} {"l":[[null]]} {"l":[[0]]} {"l":[[1,2]]} {"l":[[2,1]]} {"l":[[1],[2]]} {"l":[[2],[1]]}
		{"m":[]} {"m":[{"key":"a","value":null}]} {"m":[{"key":"a","value":false}]} {"m":[{"key":"a","value":true}]} {"m":[{"key":"b","value":true}]}
		{"d":0} {"d":0.1} {"d":0.10000000000000002} {"d":"NaN"}`)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrowSchema, strings.NewReader("["+strings.Join(rows, ",")+"]"))
	require.NoError(t, err)
	d, seen := newDigester(meta, nil), map[string]string{}
	for i, row := range rows {
		values := d.of(batch)(i)
		require.Equal(t, values, d.of(batch.NewSlice(int64(i), int64(i)+1))(0), row)
		require.Empty(t, seen[string(values)], row)
		seen[string(values)] = row
	}
}

func TestDocsExplainEveryKind(t *testing.T) {
	text, err := os.ReadFile("../../../docs/verify.md")
	require.NoError(t, err)
	for _, k := range kinds {
		require.Contains(t, string(text), "| `"+k.name+"` |")
	}
}
