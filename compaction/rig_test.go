package compaction

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/iceberg/deletes"
	"ingest/writer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a table of ids, partitioned by their parity. Each id is its record's offset.
// Other engines' commits are made, and all rows are read, by iceberg-go.
type rig struct {
	*testing.T
	table *catalog.Table
}

func eachVersion(t *testing.T, test func(*rig)) {
	for _, version := range []int{2, 3} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			test(newRig(t, catalog.Definition{FormatVersion: version}))
		})
	}
}

func newRig(t *testing.T, def catalog.Definition, more ...iceberg.NestedField) *rig {
	// t.TempDir can have a # in it, at which iceberg-go's writer, the other engine here, ends a path.
	dir := must(os.MkdirTemp("", "warehouse"))
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	cat := must(catalog.Open(t.Context(), catalog.Config{Warehouse: dir}))
	t.Cleanup(func() { require.NoError(t, cat.Close()) })
	r := &rig{t, cat.Table("plant.pumps")}
	def.Schema = iceberg.NewSchema(0, append([]iceberg.NestedField{
		{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64},
		{ID: 2, Name: "parity", Type: iceberg.PrimitiveTypes.Int32},
	}, more...)...)
	must(r.table.Create(t.Context(), def))
	start := checkpoint.Offsets{}.Move("t", "ID", map[int32]checkpoint.Position{0: {Epoch: checkpoint.NoEpoch}})
	require.NoError(t, r.committer().Move(t.Context(), committer.Move{To: start}))
	return r
}

func (r *rig) meta() table.Metadata { return must(r.table.Load(r.Context())) }
func (r *rig) head() int64          { return r.meta().CurrentSnapshot().SnapshotID }
func (r *rig) next() int64          { return must(committer.Recover(r.meta()))["t"].Next(0) }

func (r *rig) committer() *committer.Committer {
	return committer.New(r.meta(), committer.Config{Table: r.table})
}

func rowsOf(schema *iceberg.Schema, ids []int64) arrow.RecordBatch {
	var rows []string
	for _, id := range ids {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"parity":%d}`, id, id%2))
	}
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(table.SchemaToArrowSchema(schema, nil, true, false)), strings.NewReader("["+strings.Join(rows, ",")+"]"))
	return must(record, err)
}

func (r *rig) write(schema *iceberg.Schema, spec iceberg.PartitionSpec, rows arrow.RecordBatch) []iceberg.DataFile {
	w := must(writer.New(writer.Config{Schema: schema, Spec: spec, Location: r.meta().Location(), Store: r.table, Memory: writer.NewBudget(1 << 30).Account(), Workers: 1}))
	require.NoError(r, w.Write(r.Context(), rows))
	return must(w.Close(r.Context()))
}

// append commits the next n records, and returns their ids.
func (r *rig) append(n int64) (ids []int64) {
	meta := r.meta()
	topic := must(committer.Recover(meta))["t"]
	for i := range n {
		ids = append(ids, topic.Next(0)+i)
	}
	require.NoError(r, r.committer().Append(r.Context(), checkpoint.Batch{
		Files:  r.write(meta.CurrentSchema(), meta.PartitionSpec(), rowsOf(meta.CurrentSchema(), ids)),
		Ranges: []checkpoint.Range{{Topic: "t", TopicID: "ID", Generation: topic.Generation, Base: topic.Next(0), End: checkpoint.Position{Next: topic.Next(0) + n}}},
	}))
	return ids
}

func (r *rig) update(updates ...table.Update) { must(r.table.Commit(r.Context(), nil, updates)) }

func (r *rig) setRef(name string, kind table.RefType, id int64) {
	r.update(table.NewSetSnapshotRefUpdate(name, id, kind, 0, 0, 0))
}

func (r *rig) foreign() *table.Table {
	return table.New(table.Identifier{"plant", "pumps"}, r.meta(), "", r.table.FS, r)
}

func (r *rig) LoadTable(context.Context, table.Identifier) (*table.Table, error) {
	return r.foreign(), nil
}

func (r *rig) CommitTable(ctx context.Context, _ table.Identifier, reqs []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	meta, err := r.table.Commit(ctx, reqs, updates)
	return meta, "", err
}

func (r *rig) commitDeletes(add, remove []iceberg.DataFile) {
	if len(add) == 0 {
		return
	}
	tx := r.foreign().NewTransaction()
	require.NoError(r, tx.NewRowDelta(nil).AddDeletes(add...).RemoveDeletes(remove...).Commit(r.Context()))
	must(tx.Commit(r.Context()))
}

func (r *rig) deleteByEquality(ids ...int64) {
	rows := rowsOf(r.meta().CurrentSchema(), ids)
	files := must(r.foreign().NewTransaction().WriteEqualityDeletes(r.Context(), []int{1, 2}, func(yield func(arrow.RecordBatch, error) bool) { yield(rows, nil) }))
	r.commitDeletes(files, nil)
}

// deleteByPosition writes vectors on version 3. On version 2 it writes a file
// for each data file or, if shared, for each partition.
func (r *rig) deleteByPosition(shared bool, ids ...int64) {
	meta, fs := r.meta(), must(r.table.FS(r.Context()))
	var targets []deletes.Target
	var replaced []iceberg.DataFile
	for _, task := range must(r.foreign().Scan().PlanFiles(r.Context())) {
		positions := deletes.NewBitmap()
		for i, id := range r.stored(task.File) {
			if slices.Contains(ids, id) {
				positions.Set(uint64(i))
			}
		}
		if positions.Cardinality() == 0 {
			continue
		}
		for _, vector := range task.DeletionVectorFiles {
			positions.Or(must(deletes.Positions(r.Context(), fs, vector))[task.File.FilePath()])
			replaced = append(replaced, vector)
		}
		targets = append(targets, deletes.Target{File: task.File, Positions: positions})
	}
	if meta.Version() > 2 || !shared {
		r.commitDeletes(must(deletes.Write(r.Context(), r.table, meta, targets)), replaced)
		return
	}

	slices.SortFunc(targets, func(a, b deletes.Target) int { return strings.Compare(a.File.FilePath(), b.File.FilePath()) })
	rows, example := map[string][]string{}, map[string]iceberg.DataFile{}
	for _, target := range targets {
		key := fmt.Sprint(target.File.SpecID(), target.File.Partition())
		example[key] = target.File
		for i, id := range r.stored(target.File) {
			if slices.Contains(ids, id) {
				rows[key] = append(rows[key], fmt.Sprintf(`{"file_path":%q,"pos":%d}`, target.File.FilePath(), i))
			}
		}
	}
	var files []iceberg.DataFile
	for key, like := range example {
		record, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(table.SchemaToArrowSchema(iceberg.PositionalDeleteSchema, nil, true, false)), strings.NewReader("["+strings.Join(rows[key], ",")+"]"))
		f := r.write(iceberg.PositionalDeleteSchema, *iceberg.UnpartitionedSpec, must(record, err))[0]
		files = append(files, must(iceberg.NewDataFileBuilder(*meta.PartitionSpecByID(int(like.SpecID())), iceberg.EntryContentPosDeletes,
			f.FilePath(), iceberg.ParquetFile, like.Partition(), nil, nil, f.Count(), f.FileSizeBytes())).Build())
	}
	r.commitDeletes(files, nil)
}

// stored returns a data file's ids in their order, deleted ones too.
func (r *rig) stored(f iceberg.DataFile) (ids []int64) {
	type row struct {
		ID int64 `parquet:"id,optional"`
	}
	data := must(r.table.Get(r.Context(), f.FilePath()))
	for _, row := range must(parquet.Read[row](bytes.NewReader(data), int64(len(data)))) {
		ids = append(ids, row.ID)
	}
	return ids
}

// files returns the live files of one kind.
func (r *rig) files(content iceberg.ManifestContent) (out []iceberg.DataFile) {
	fs := must(r.table.FS(r.Context()))
	for _, m := range must(r.meta().CurrentSnapshot().Manifests(fs)) {
		for entry, err := range m.Entries(fs, true) {
			if f := must(entry, err).DataFile(); m.ManifestContent() == content {
				out = append(out, f)
			}
		}
	}
	return out
}

// scan returns one long column's values by id.
func (r *rig) scan(column string, options ...table.ScanOption) map[int64]int64 {
	r.Helper()
	_, records, err := r.foreign().Scan(options...).ToArrowRecords(r.Context())
	require.NoError(r, err)
	out := map[int64]int64{}
	for record, err := range records {
		require.NoError(r, err)
		values := record.Column(record.Schema().FieldIndices(column)[0]).(*array.Int64)
		require.Zero(r, values.NullN())
		for i, id := range record.Column(0).(*array.Int64).Int64Values() {
			require.NotContains(r, out, id, "doubled")
			require.EqualValues(r, id%2, record.Column(1).(*array.Int32).Value(i))
			out[id] = values.Value(i)
		}
		record.Release()
	}
	return out
}

func (r *rig) ids(options ...table.ScanOption) []int64 {
	r.Helper()
	return slices.Sorted(maps.Keys(r.scan("id", options...)))
}

// watched passes each call that changes the table or its storage to around.
// The operations are store and commit.
type watched struct {
	*catalog.Table
	around func(op string, call func() error) error
}

func (w watched) Put(ctx context.Context, location string, data []byte) error {
	return w.around("store", func() error { return w.Table.Put(ctx, location, data) })
}

func (w watched) Upload(ctx context.Context, location string) (out io.WriteCloser, err error) {
	err = w.around("store", func() (err error) { out, err = w.Table.Upload(ctx, location); return err })
	return out, err
}

func (w watched) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (meta table.Metadata, err error) {
	err = w.around("commit", func() (err error) { meta, err = w.Table.Commit(ctx, reqs, updates); return err })
	return meta, err
}

func (r *rig) config(effort Effort, around func(op string, call func() error) error) Config {
	t := watched{r.table, around}
	if around == nil {
		t.around = func(_ string, call func() error) error { return call() }
	}
	return Config{Table: t, Committer: committer.New(r.meta(), committer.Config{Table: t}), Memory: writer.NewBudget(64 << 20), SpillDir: r.TempDir(), Effort: effort}
}

func (r *rig) compact() Result { return must(New(r.config(Full, nil)).Run(r.Context())) }

// race compacts, and lets rivals commit just ahead of its first attempts, one each.
func (r *rig) race(rivals ...func()) Result {
	result := must(New(r.config(Full, func(op string, call func() error) error {
		if op == "commit" && len(rivals) > 0 {
			rivals[0]()
			rivals = rivals[1:]
		}
		return call()
	})).Run(r.Context()))
	require.Empty(r, rivals)
	return result
}
