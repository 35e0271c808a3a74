package keys

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/compaction"
	"ingest/internal/iceberg/live"
	"ingest/internal/record/decode"
	"ingest/internal/table/sink"
	"ingest/writer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const bodyField = 3

// rig is a table of id, part and body, with id as its key. iceberg-go reads it, and makes other engines' commits.
type rig struct {
	testing.TB
	table *catalog.Table
	cfg   Config
	x     *Index
	told  []Progress
}

func eachVersion(t *testing.T, test func(*rig)) {
	for _, version := range []int{2, 3} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			test(newRig(t, catalog.Definition{FormatVersion: version}))
		})
	}
}

func keyOf(ids ...int) Columns { return func(*iceberg.Schema) ([]int, error) { return ids, nil } }

func columnsWith(id iceberg.Type) []iceberg.NestedField {
	return []iceberg.NestedField{
		{ID: 1, Name: "id", Type: id}, {ID: 2, Name: "part", Type: iceberg.StringType{}}, {ID: bodyField, Name: "body", Type: iceberg.StringType{}},
	}
}

func newRig(t testing.TB, def catalog.Definition) *rig {
	cat := must(catalog.Open(t.Context(), catalog.Config{Warehouse: t.TempDir()}))
	r := &rig{TB: t, table: cat.Table("shop.carts")}
	if def.Schema == nil {
		def.Schema = iceberg.NewSchema(0, columnsWith(iceberg.Int32Type{})...)
	}
	must(r.table.Create(t.Context(), def))
	start := checkpoint.Offsets{}.Move("t", "ID", map[int32]checkpoint.Position{0: {Epoch: checkpoint.NoEpoch}})
	require.NoError(t, r.committer().Move(t.Context(), committer.Move{To: start}))
	r.cfg = Config{Dir: t.TempDir(), Table: r.table, Key: keyOf(1), Memory: writer.NewBudget(256 << 20).Account(), Progress: func(p Progress) { r.told = append(r.told, p) }}
	r.x = New(r.cfg)
	t.Cleanup(func() {
		require.NoError(t, r.x.Close())
		require.Zero(t, r.cfg.Memory.Used())
		require.NoError(t, cat.Close())
	})
	return r
}

// restart makes a new Index of r.cfg.
func (r *rig) restart() {
	require.NoError(r, r.x.Close())
	r.x, r.told = New(r.cfg), nil
}

func (r *rig) meta() table.Metadata { return must(r.table.Load(r.Context())) }

func (r *rig) committer() *committer.Committer {
	return committer.New(r.meta(), committer.Config{Table: r.table})
}

func recordOf(schema *iceberg.Schema, rows []string) arrow.RecordBatch {
	if len(rows) == 0 {
		return nil
	}
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(table.SchemaToArrowSchema(schema, nil, true, false)), strings.NewReader("["+strings.Join(rows, ",")+"]"))
	return must(record, err)
}

// result reads operations: "1=a" puts, "1=a@p" in part p, "1=?" with its body
// unchanged, "2=?1" after its key was 1; "-1" deletes, and "*" truncates.
func (r *rig) result(script string) (out decode.Result) {
	schema := r.meta().CurrentSchema()
	id := schema.Field(0).Name
	keys := func(ids ...string) arrow.RecordBatch {
		for i := range ids {
			ids[i] = fmt.Sprintf(`{%q:%s}`, id, ids[i])
		}
		return recordOf(project(schema, []int{1}), ids)
	}
	var puts, deleted []string
	for op := range strings.FieldsSeq(script) {
		key, value, put := strings.Cut(op, "=")
		body, part, _ := strings.Cut(value, "@")
		switch {
		case op == "*":
			out.Ops = append(out.Ops, decode.Truncate)
		case !put:
			out.Ops, deleted = append(out.Ops, decode.Delete), append(deleted, op[1:])
		default:
			if old, unchanged := strings.CutPrefix(body, "?"); unchanged {
				body = "?"
				out.Unchanged = append(out.Unchanged, decode.Unchanged{Row: len(puts), Fields: []int{bodyField}, OldKey: keys(strings.Fields(old)...)})
			}
			out.Ops, puts = append(out.Ops, decode.Put), append(puts, fmt.Sprintf(`{%q:%s,"part":%q,"body":%q}`, id, key, part, body))
		}
	}
	out.Rows, out.Deleted = recordOf(schema, puts), keys(deleted...)
	return out
}

// batches makes a batch of each result, from the table's position on.
func (r *rig) batches(results ...decode.Result) (batches []checkpoint.Batch, logs []*Log) {
	meta := r.meta()
	topic, account := must(committer.Recover(meta))["t"], writer.NewBudget(1<<30).Account()
	for i, result := range results {
		log, next := NewLog(r.cfg.Key, account), topic.Next(0)+int64(i)
		b := checkpoint.Batch{Ranges: []checkpoint.Range{{Topic: "t", TopicID: "ID", Generation: topic.Generation, Base: next, End: checkpoint.Position{Next: next + 1}}}}
		var w *writer.Writer
		if result.Rows != nil {
			w = must(sink.NewWriter(r.table, meta, writer.Config{Schema: meta.CurrentSchema(), Memory: account, Workers: 1}))
		}
		require.NoError(r, log.Add(r.Context(), meta.CurrentSchema(), w, result))
		if w != nil {
			b.Files = must(w.Close(r.Context()))
		}
		require.NoError(r, log.Close(w, b.Files))
		batches, logs = append(batches, b), append(logs, log)
	}
	return batches, logs
}

func (r *rig) try(ctx context.Context, c *committer.Committer, scripts ...string) (Counts, error) {
	var results []decode.Result
	for _, script := range scripts {
		results = append(results, r.result(script))
	}
	batches, logs := r.batches(results...)
	return r.x.Append(ctx, c, batches, logs)
}

// commit makes one snapshot of a batch for each script.
func (r *rig) commit(scripts ...string) Counts {
	r.Helper()
	counts, err := r.try(r.Context(), r.committer(), scripts...)
	require.NoError(r, err)
	return counts
}

// plain appends rows with no regard for keys.
func (r *rig) plain(script string) {
	batches, _ := r.batches(r.result(script))
	require.NoError(r, r.committer().AppendUnpositioned(r.Context(), batches[0].Files))
}

// each is a script of one operation for each id below n.
func each(n int, format string) string {
	var out strings.Builder
	for id := range n {
		fmt.Fprintf(&out, format+" ", id)
	}
	return out.String()
}

func (r *rig) foreign() *table.Table {
	return table.New(table.Identifier{"shop", "carts"}, r.meta(), "", r.table.FS, r)
}

func (r *rig) LoadTable(context.Context, table.Identifier) (*table.Table, error) {
	return r.foreign(), nil
}

func (r *rig) CommitTable(ctx context.Context, _ table.Identifier, reqs []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	meta, err := r.table.Commit(ctx, reqs, updates)
	return meta, "", err
}

func (r *rig) update(updates ...table.Update) { must(r.table.Commit(r.Context(), nil, updates)) }

func (r *rig) compact(effort compaction.Effort) {
	must(compaction.New(compaction.Config{Table: r.table, Committer: r.committer(), Memory: writer.NewBudget(256 << 20), Effort: effort}).Run(r.Context()))
}

// has checks the table's rows, given as puts.
func (r *rig) has(script string) {
	r.Helper()
	_, records, err := r.foreign().Scan().ToArrowRecords(r.Context())
	require.NoError(r, err)
	got := []string{}
	for record, err := range records {
		require.NoError(r, err)
		for i := range int(record.NumRows()) {
			id := strings.Trim(record.Column(0).ValueStr(i), "()")
			got = append(got, strings.TrimSuffix(id+"="+record.Column(2).ValueStr(i)+"@"+record.Column(1).ValueStr(i), "@"))
		}
		record.Release()
	}
	slices.Sort(got)
	want := strings.Fields(script)
	slices.Sort(want)
	require.Equal(r, want, got)
}

func (r *rig) files() (data, deletes []iceberg.DataFile) {
	for _, f := range dataFiles(must(r.committer().Files(r.Context()))) {
		if live.IsData(f) {
			data = append(data, f)
		} else {
			deletes = append(deletes, f)
		}
	}
	return data, deletes
}

func (r *rig) hasFiles(data, deletes int) {
	r.Helper()
	gotData, gotDeletes := r.files()
	require.Equal(r, []int{data, deletes}, []int{len(gotData), len(gotDeletes)}, "data and delete files")
}

func (r *rig) did(op table.Operation) {
	r.Helper()
	require.Equal(r, op, r.meta().CurrentSnapshot().Summary.Operation)
}

// rebuilt returns why the index was last built anew since the restart, if it was.
func (r *rig) rebuilt() (cause string) {
	for _, p := range r.told {
		if p.Rebuild != "" {
			cause = p.Rebuild
		}
	}
	return cause
}

// hooked lets a test stand between a committer and the catalog's swap.
type hooked struct {
	*catalog.Table
	around func(swap func() error) error
}

func (h hooked) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (meta table.Metadata, err error) {
	err = h.around(func() (err error) { meta, err = h.Table.Commit(ctx, reqs, updates); return err })
	return meta, err
}

// racing returns a committer whose first attempts each lose to a rival.
func (r *rig) racing(rivals ...func()) *committer.Committer {
	return committer.New(r.meta(), committer.Config{Table: hooked{r.table, func(swap func() error) error {
		if len(rivals) > 0 {
			rivals[0]()
			rivals = rivals[1:]
		}
		return swap()
	}}})
}
