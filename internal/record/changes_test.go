package record

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"
)

var (
	keyField  = arrow.Field{Name: "id", Type: arrow.PrimitiveTypes.Int64}
	keySchema = arrow.NewSchema([]arrow.Field{keyField}, nil)
	rowSchema = arrow.NewSchema([]arrow.Field{
		keyField,
		{Name: "ok", Type: arrow.FixedWidthTypes.Boolean, Nullable: true},
		{Name: "uuid", Type: extensions.NewUUIDType(), Nullable: true},
		{Name: "nothing", Type: arrow.Null, Nullable: true},
		{Name: "items", Type: arrow.ListOf(arrow.StructOf(arrow.Field{Name: "sku", Type: arrow.BinaryTypes.String})), Nullable: true},
		{Name: "tags", Type: arrow.MapOf(arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int32), Nullable: true},
	}, nil)
)

// changesOf returns the changes of some records. What a record does follows from its index.
func changesOf(t *testing.T, mem memory.Allocator, sources []int) Changes {
	batchOf := func(schema *arrow.Schema, rows ...string) arrow.RecordBatch {
		if len(rows) == 0 {
			return nil
		}
		batch, _, err := array.RecordFromJSON(mem, schema, strings.NewReader("["+strings.Join(rows, ",")+"]"))
		require.NoError(t, err)
		return batch
	}
	c := Changes{Ops: []Op{}, Sources: []int{}, Rejects: []Reject{}, Filtered: []int{}}
	var rows, deleted []string
	add := func(op Op, source int) { c.Ops, c.Sources = append(c.Ops, op), append(c.Sources, source) }
	for _, i := range sources {
		key := fmt.Sprintf(`{"id":%d}`, i)
		switch i % 9 {
		case 0:
			c.Rejects = append(c.Rejects, Reject{Index: i})
		case 1:
			c.Filtered = append(c.Filtered, i)
		case 2:
			add(Truncate, i)
		case 3:
			add(Delete, i)
			deleted = append(deleted, key)
		case 4:
			add(Delete, i)
			add(Put, i)
			c.Unchanged = append(c.Unchanged, Unchanged{Row: len(rows), Fields: []int{i}, OldKey: batchOf(keySchema, key)})
			deleted, rows = append(deleted, key), append(rows, key)
		default:
			add(Put, i)
			rows = append(rows, fmt.Sprintf(`{"id":%d,"ok":%t,"uuid":"00000000-0000-0000-0000-%012[1]d",`+
				`"items":[{"sku":"a"},{"sku":"%[1]d"}],"tags":[{"key":"k","value":%[1]d}]}`, i, i%2 == 0))
		}
	}
	c.Rows, c.Deleted = batchOf(rowSchema, rows...), batchOf(keySchema, deleted...)
	return c
}

func spell(t *testing.T, c Changes) (lines []string) {
	rowOf := func(batch arrow.RecordBatch, row int) string {
		one := batch.NewSlice(int64(row), int64(row+1))
		defer one.Release()
		text, err := one.MarshalJSON()
		require.NoError(t, err)
		return string(text)
	}
	for _, change := range c.All() {
		line := fmt.Sprint(change.Source, change.Op)
		if from := [...]arrow.RecordBatch{Put: c.Rows, Delete: c.Deleted, Truncate: nil}[change.Op]; from != nil {
			line += rowOf(from, change.Row)
		}
		if u := change.Unchanged; u != nil {
			line += fmt.Sprint(u.Fields, rowOf(u.OldKey, 0))
		}
		lines = append(lines, line)
	}
	return append(lines, fmt.Sprint(c.Rejects, c.Filtered, c.Rows == nil, c.Deleted == nil))
}

func TestSelectGivesTheChangesOfThoseRecordsAlone(t *testing.T) {
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer mem.AssertSize(t, 0)
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		var all, some []int
		share := random.Float64()
		for i := range random.IntN(40) {
			if all = append(all, i); random.Float64() < share {
				some = append(some, i)
			}
		}
		got, want := changesOf(t, mem, all), changesOf(t, mem, some)
		require.NoError(t, got.Select(func(i int) bool { return slices.Contains(some, i) }))
		require.Equal(t, spell(t, want), spell(t, got))
		got.Release()
		want.Release()
	}
}

func TestRowsAloneArePutsOfTheirOwnRecords(t *testing.T) {
	c := Changes{Rows: changesOf(t, memory.DefaultAllocator, []int{5, 6, 7}).Rows}
	require.NoError(t, c.Select(func(i int) bool { return i != 1 }))
	require.Equal(t, []int{0, 2}, c.Sources)
	require.Equal(t, []int64{5, 7}, c.Rows.Column(0).(*array.Int64).Int64Values())
}
