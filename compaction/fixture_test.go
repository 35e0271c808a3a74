package compaction

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/committer"
	"ingest/internal/iceberg/deletes"
	"ingest/internal/testkit"
	"ingest/internal/testkit/committest"
	"ingest/internal/testkit/tabletest"
	"ingest/writer"
)

// fixture is a table of ids, partitioned by their parity. Each id is its record's offset.
// Other engines' commits are made, and all rows are read, by iceberg-go.
type fixture struct {
	*testing.T
	*committest.Table
	dir string
}

func eachVersion(t *testing.T, test func(*fixture)) {
	tabletest.EachVersion(t, func(t *testing.T, version int) { test(newFixture(t, catalog.Definition{FormatVersion: version})) })
}

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // the tests make much garbage on a small heap
	os.Exit(m.Run())
}

const tableName = "plant.pumps"

func newFixture(t *testing.T, def catalog.Definition, more ...iceberg.NestedField) *fixture {
	def.Schema = iceberg.NewSchema(0, append([]iceberg.NestedField{
		{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64},
		{ID: 2, Name: "parity", Type: iceberg.PrimitiveTypes.Int32},
	}, more...)...)
	cat := tabletest.New(t)
	return &fixture{t, committest.Start(t, cat.Create(tableName, def)), cat.Dir}
}

// process returns a handle on the table that has faults of its own.
func (r *fixture) process() *tabletest.Table { return tabletest.Open(r, r.dir).Table(tableName) }

func rowsOf(ids []int64) (rows []string) {
	for _, id := range ids {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"parity":%d}`, id, id%2))
	}
	return rows
}

// append commits the next n records, and returns their ids.
func (r *fixture) append(n int64) []int64 {
	ids := span(r.Next(), r.Next()+n)
	r.Append(rowsOf(ids)...)
	return ids
}

func (r *fixture) sortBy(terms []string) {
	require.NoError(r, r.Committer().Alter(r.Context(), func(meta table.Metadata) ([]table.Requirement, []table.Update, error) {
		return r.PrepareSort(meta, terms)
	}))
}

func (r *fixture) commitDeletes(add, remove []iceberg.DataFile) {
	if len(add) == 0 {
		return
	}
	tx := r.Engine().NewTransaction()
	require.NoError(r, tx.NewRowDelta(nil).AddDeletes(add...).RemoveDeletes(remove...).Commit(r.Context()))
	testkit.Must(tx.Commit(r.Context()))
}

func (r *fixture) deleteByEquality(ids ...int64) {
	rows := tabletest.Arrow(r.Meta().CurrentSchema(), rowsOf(ids)...)
	files := testkit.Must(r.Engine().NewTransaction().WriteEqualityDeletes(r.Context(), []int{1, 2}, func(yield func(arrow.RecordBatch, error) bool) { yield(rows, nil) }))
	r.commitDeletes(files, nil)
}

// deleteByPosition writes vectors on version 3. On version 2 it writes a file
// for each data file or, if shared, for each partition.
func (r *fixture) deleteByPosition(shared bool, ids ...int64) {
	meta, fs := r.Meta(), testkit.Must(r.FS(r.Context()))
	var targets []deletes.Target
	var replaced []iceberg.DataFile
	for _, task := range testkit.Must(r.Engine().Scan().PlanFiles(r.Context())) {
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
			positions.Or(testkit.Must(deletes.Positions(r.Context(), fs, vector))[task.File.FilePath()])
			replaced = append(replaced, vector)
		}
		targets = append(targets, deletes.Target{File: task.File, Positions: positions})
	}
	if meta.Version() > 2 || !shared {
		r.commitDeletes(testkit.Must(deletes.Write(r.Context(), r.Table, meta, targets)), replaced)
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
		f := r.WriteFilesAs(iceberg.PositionalDeleteSchema, *iceberg.UnpartitionedSpec, rows[key]...)[0]
		files = append(files, testkit.Must(iceberg.NewDataFileBuilder(*meta.PartitionSpecByID(int(like.SpecID())), iceberg.EntryContentPosDeletes,
			f.FilePath(), iceberg.ParquetFile, like.Partition(), nil, nil, f.Count(), f.FileSizeBytes())).Build())
	}
	r.commitDeletes(files, nil)
}

// stored returns a data file's ids in their order, deleted ones too.
func (r *fixture) stored(f iceberg.DataFile) (ids []int64) {
	type row struct {
		ID int64 `parquet:"id,optional"`
	}
	data := testkit.Must(r.Get(r.Context(), f.FilePath()))
	for _, row := range testkit.Must(parquet.Read[row](bytes.NewReader(data), int64(len(data)))) {
		ids = append(ids, row.ID)
	}
	return ids
}

// scan returns the values of each long column by id.
func (r *fixture) scan(options ...table.ScanOption) map[string]map[int64]int64 {
	r.Helper()
	out := map[string]map[int64]int64{"id": {}, "key": {}, "note": {}, "_row_id": {}}
	for record := range r.Batches(options...) {
		for i, id := range record.Column(0).(*array.Int64).Int64Values() {
			require.NotContains(r, out["id"], id, "doubled")
			require.EqualValues(r, id%2, record.Column(1).(*array.Int32).Value(i))
			for c, column := range record.Columns() {
				if values := out[record.ColumnName(c)]; values != nil {
					require.Zero(r, column.NullN())
					values[id] = column.(*array.Int64).Value(i)
				}
			}
		}
	}
	return out
}

func (r *fixture) ids(options ...table.ScanOption) []int64 {
	r.Helper()
	return slices.Sorted(maps.Keys(r.scan(options...)["id"]))
}

// writes are the operations that change the table or its storage.
const writes = "put|upload|commit"

// config is for a compactor in a process of its own, whose writes go through fault unless that is nil.
func (r *fixture) config(effort Effort, fault testkit.Fault) Config {
	t := r.process()
	t.Faults.Always(writes, fault)
	c := committer.New(r.Meta(), committer.Config{Table: t})
	return Config{Table: t, Committer: c, Memory: writer.NewBudget(64 << 20), SpillDir: r.TempDir(), Effort: effort}
}

func (r *fixture) compact() Result { return testkit.Must(New(r.config(Full, nil)).Run(r.Context())) }

// race compacts, and lets rivals commit just ahead of its first attempts, one each.
func (r *fixture) race(rivals ...func()) Result {
	cfg := r.config(Full, nil)
	var faults []testkit.Fault
	for _, rival := range rivals {
		faults = append(faults, testkit.Before(rival))
	}
	cfg.Table.(*tabletest.Table).Faults.Next("commit", faults...)
	return testkit.Must(New(cfg).Run(r.Context()))
}
