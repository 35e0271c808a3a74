package writer

import (
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

func TestRegroupedRowsAgreeWithModel(t *testing.T) {
	for seed := range 60 {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			g := newGenerator(seed)
			key := iceberg.NestedField{ID: 100_000, Name: "key", Type: iceberg.Int32Type{}}
			schema := iceberg.NewSchema(0, append(g.fields(3), key)...)
			r := newChecked(t, Config{Schema: schema, Spec: specOf(key.ID, iceberg.IdentityTransform{})})
			want := map[any][]any{}
			for range 2 {
				rows := g.rows(schema, 100, pick(g, 0, 0.3, 1), pick(g, 1, 4, 1000))
				lo := pick(g, 0, g.IntN(30))
				for i, row := range rows {
					k := g.Int32N(3)
					if row.([]any)[schema.NumFields()-1] = iceberg.Int32Literal(k); i >= lo {
						want[k] = append(want[k], row)
					}
				}
				whole := toArrow(t, r.mem, schema, rows)
				require.NoError(t, r.writeRecord(whole.NewSlice(int64(lo), int64(len(rows)))))
				whole.Release()
			}
			r.mem.(*memory.CheckedAllocator).AssertSize(t, 0) // the Writer holds copies
			files := r.close()
			require.Len(t, files, len(want))
			for _, f := range files {
				for _, k := range f.Partition() {
					requireRows(t, want[k], r.read(f))
				}
			}
		})
	}
}
