package rewrite

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/internal/iceberg/deletes"
)

// row is a row of the model. Its values are as Arrow's JSON has them.
type row struct {
	values  object
	text    string // as an output must have it
	deleted bool   // by position
	matched bool   // by equality
}

func (r *row) get(id int) any {
	if s, ok := r.values["s"].(object); ok && id == 6 {
		return s["x"]
	}
	return r.values[[...]string{2: "n", 3: "text", 4: "real", 7: "gone"}[id]]
}

type model struct {
	*fixture
	*rand.Rand
	inputs []Input
	rows   [][]*row
	sorted []*row
}

func (m *model) maybe(v any) any {
	if m.IntN(6) == 0 {
		return nil
	}
	return v
}

func (m *model) randomValues(spread int) object {
	return object{
		"part": 7, "n": m.maybe(m.IntN(spread) - 20), "gone": m.maybe(m.IntN(50)),
		"text": m.maybe([]string{"", "a", "a\x00", "a\x00b", "ab", "éa", "éb", "a long text that two share, 1", "a long text that two share, 2"}[m.IntN(9)]),
		"real": m.maybe([]any{"NaN", "-Inf", "+Inf", -1.5, math.Copysign(0, -1), 0.0, 2.25}[m.IntN(7)]),
		"s":    m.maybe(object{"x": m.maybe(m.IntN(20))}), "list": m.maybe([]any{m.Int32(), nil}[:m.IntN(3)]),
	}
}

func (m *model) addInput(size int) {
	old, sequence, firstID := m.IntN(2) == 0, 1+m.Int64N(planned), int64(10_000*len(m.inputs))
	v3, schema := m.cfg.Meta.Version() == 3, m.schema(1)
	if old {
		schema = m.schema(0)
	}
	stored, assigned := v3 && m.IntN(2) == 0, v3 && m.IntN(5) > 0
	if stored {
		schema = iceberg.NewSchema(0, append(schema.Fields(), iceberg.RowID(), iceberg.LastUpdatedSequenceNumber())...)
	}
	written, rows := make([]object, size), make([]*row, size)
	for i := range rows {
		values := m.randomValues(1 + size)
		if !old {
			delete(values, "gone")
		}
		if stored {
			values["_row_id"], values["_last_updated_sequence_number"] = m.maybe(m.Int32()), m.maybe(m.IntN(planned))
		}
		written[i], rows[i] = maps.Clone(values), &row{values: values}
		for name, inherited := range map[string]any{"_row_id": firstID + int64(i), "_last_updated_sequence_number": sequence} {
			if v3 && values[name] == nil {
				if values[name] = nil; assigned {
					values[name] = inherited
				}
			}
		}
	}
	b := m.write(iceberg.EntryContentData, schema, written)
	if assigned {
		b.FirstRowID(firstID)
	}
	m.inputs, m.rows = append(m.inputs, Input{Data: entry(b.Build(), sequence)}), append(m.rows, rows)
}

// deleteByPosition adds a file for all inputs, or vectors for some.
func (m *model) deleteByPosition(vectors bool) {
	shared := []object{{"file_path": "another", "pos": 0}}
	for i, rows := range m.rows {
		path, odds := m.inputs[i].Data.DataFile().FilePath(), []int{1, 3, 20, 20, 20, 0, 0}[m.IntN(7)]
		if odds == 0 {
			continue
		}
		all := []int64{int64(len(rows) + 5)} // no row is there
		for p, r := range rows {
			if m.IntN(odds) == 0 {
				r.deleted, shared = true, append(shared, object{"file_path": path, "pos": p})
			}
			if r.deleted {
				all = append(all, int64(p))
			}
		}
		if vectors {
			others := slices.DeleteFunc(m.inputs[i].Deletes, func(e iceberg.ManifestEntry) bool { return !deletes.IsEquality(e) })
			m.inputs[i].Deletes = append(others, m.vector(path, all))
		}
	}
	if !vectors {
		file := m.positionFile(shared)
		for i := range m.inputs {
			m.inputs[i].Deletes = append(m.inputs[i].Deletes, file)
		}
	}
}

func (m *model) deleteByEquality() {
	ids := [][]int{{2}, {3, 2}, {4, 6}, {7, 3}, {6, 7, 2}}[m.IntN(5)]
	key := func(r *row) (key string) {
		for _, id := range ids {
			key += fmt.Sprintf("%#v,", r.get(id))
		}
		return key
	}
	written, keys := make([]object, []int{2, 30, 2000}[m.IntN(3)]), map[string]bool{}
	for i := range written {
		written[i] = m.randomValues(4 * len(written))
		keys[key(&row{values: written[i]})] = true
	}
	file := entry(m.write(iceberg.EntryContentEqDeletes, m.schema(0), written).EqualityFieldIDs(ids).Build(), 1+m.Int64N(planned))
	for i, in := range m.inputs {
		if in.Data.SequenceNum() < file.SequenceNum() {
			m.inputs[i].Deletes = append(in.Deletes, file)
			for _, r := range m.rows[i] {
				r.matched = r.matched || keys[key(r)]
			}
		}
	}
}

func compareValues(a, b any, truncated bool) int {
	switch a := a.(type) {
	case int:
		if truncated {
			return cmp.Compare((a+100)/10, (b.(int)+100)/10)
		}
		return cmp.Compare(a, b.(int))
	case string:
		if b, ok := b.(string); ok && !slices.Contains([]string{"NaN", "-Inf", "+Inf"}, a) {
			if truncated {
				return cmp.Compare(fmt.Sprintf("%.10s", a), fmt.Sprintf("%.10s", b))
			}
			return cmp.Compare(a, b)
		}
	}
	reals := []string{"-Inf", "-1.5", "-0", "0", "2.25", "+Inf", "NaN"}
	return slices.Index(reals, fmt.Sprint(a)) - slices.Index(reals, fmt.Sprint(b))
}

// sort works out the order and the text of all rows, deleted or not.
func (m *model) sort() {
	m.sorted = slices.Concat(m.rows...)
	slices.SortStableFunc(m.sorted, func(x, y *row) (c int) {
		for _, f := range m.cfg.Order.Fields() {
			switch a, b := x.get(f.SourceID()), y.get(f.SourceID()); {
			case a == nil && b == nil:
			case a == nil || b == nil:
				if c = 1; (a == nil) == (f.NullOrder == table.NullsFirst) {
					c = -1
				}
			default:
				if c = compareValues(a, b, f.Transform.String() != "identity"); f.Direction == table.SortDESC {
					c = -c
				}
			}
			if c != 0 {
				break
			}
		}
		return c
	})
	for _, r := range m.sorted {
		values := maps.Clone(r.values)
		delete(values, "gone")
		text, err := json.Marshal(values)
		require.NoError(m.t, err)
		r.text = string(text)
	}
}

func (m *model) want() (want []string) {
	for _, r := range m.sorted {
		if !r.deleted && !r.matched {
			want = append(want, r.text)
		}
	}
	return want
}

func (m *model) carry(result *Result) []iceberg.DataFile {
	now := make([][]iceberg.ManifestEntry, len(m.inputs))
	for i, in := range m.inputs {
		now[i] = in.Deletes
	}
	files, err := result.Carry(m.t.Context(), now)
	require.NoError(m.t, err)
	return files
}

func TestRewriteAgreesWithAModel(t *testing.T) {
	seeds := uint64(40)
	if testing.Short() {
		seeds /= 5
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			common := []string{field(3, "text", "string"), field(8, "list", `{"type":"list","element-id":9,"element":"int","element-required":false}`)}
			nested := func(typ string) string { return field(5, "s", `{"type":"struct","fields":[`+field(6, "x", typ)+`]}`) }
			m := &model{Rand: random, fixture: newFixture(t, 2+random.IntN(2), []int64{200 << 10, 64 << 20}[random.IntN(2)],
				fields(append(common, field(2, "n", "int"), field(4, "real", "float"), nested("int"), field(7, "gone", "int"))...),
				fields(append(common, nested("long"), field(4, "real", "double"), field(2, "n", "long"))...))}
			m.cfg.TargetFileSize = []int64{8 << 10, 1 << 30}[m.IntN(2)]
			total := int64(0)
			for range 1 + m.IntN(6) {
				size := []int{0, 1, 60, 700, 1500}[m.IntN(5)]
				m.addInput(size)
				total += int64(size)
			}
			v3 := m.cfg.Meta.Version() == 3
			for range m.IntN(2) {
				m.deleteByPosition(false)
			}
			if v3 && m.IntN(2) == 0 {
				m.deleteByPosition(true)
			}
			for range m.IntN(4) {
				m.deleteByEquality()
			}
			var order []table.SortField
			for _, i := range m.Perm(4)[:m.IntN(4)] {
				f := ascending([]int{2, 3, 4, 6}[i], iceberg.IdentityTransform{})
				if i != 2 && m.IntN(3) == 0 {
					f.Transform = iceberg.TruncateTransform{Width: 10}
				}
				f.Direction = []table.SortDirection{table.SortASC, table.SortDESC}[m.IntN(2)]
				f.NullOrder = []table.NullOrder{table.NullsFirst, table.NullsLast}[m.IntN(2)]
				order = append(order, f)
			}
			if len(order) > 0 {
				m.sortBy(order...)
			}
			paced := int64(0)
			m.cfg.Pace = func(_ context.Context, rows int64) error {
				paced += rows
				return nil
			}

			m.sort()
			result, want := m.run(m.inputs...), m.want()
			require.Equal(t, want, m.scan(result.Files, nil))
			kept := int64(len(want))
			require.Equal(t, []int64{total, total, kept, total - kept}, []int64{paced, result.RowsIn, result.RowsOut, result.RowsDeleted})
			for _, f := range result.Files {
				require.Equal(t, m.cfg.Order.OrderID(), *f.SortOrderID())
				require.Equal(t, f.Count(), f.ValueCounts()[2])
				require.Nil(t, f.FirstRowID())
			}

			var carried []iceberg.DataFile
			for range 3 {
				before := len(m.faults.Seen(""))
				require.Equal(t, carried, m.carry(result))
				require.Equal(t, before, len(m.faults.Seen("")), "requests while nothing changed")
				m.deleteByPosition(v3)
				carried = m.carry(result)
				require.Equal(t, m.want(), m.scan(result.Files, carried))
			}
		})
	}
}
