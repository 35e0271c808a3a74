package committer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/stored"
	"ingest/writer"
)

const topic = "orders"

var errInjected = errors.New("504 gateway timeout")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a table in a SQLite catalog. Each row's id is its record's offset.
type rig struct {
	testing.TB
	dir   string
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

// newRig creates the table, and starts it at offset 0.
func newRig(t testing.TB, def catalog.Definition) *rig {
	r := &rig{TB: t, dir: t.TempDir()}
	cat := must(catalog.Open(t.Context(), catalog.Config{Warehouse: r.dir}))
	t.Cleanup(func() { require.NoError(t, cat.Close()) })
	r.table = cat.Table("shop.orders")
	if def.Schema == nil {
		def.Schema = iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
	}
	must(r.table.Create(t.Context(), def))
	require.NoError(t, r.move(topic, 0))
	return r
}

func (r *rig) meta() table.Metadata        { return must(r.table.Load(r.Context())) }
func (r *rig) offsets() checkpoint.Offsets { return must(Recover(r.meta())) }
func (r *rig) committer() *Committer       { return r.through(r.table) }

func (r *rig) through(t Table) *Committer {
	return New(r.meta(), Config{Table: t})
}

// strict returns a Committer that must never have a reason to warn.
func (r *rig) strict() *Committer {
	return New(r.meta(), Config{Table: r.table, Log: slog.New(slog.NewTextHandler(r, nil))})
}

func (r *rig) Write(line []byte) (int, error) {
	r.Fatalf("unexpected log: %s", line)
	return len(line), nil
}

func (r *rig) move(name string, next int64) error {
	from, _ := Recover(r.meta())
	to := from.Move(name, "ID", map[int32]checkpoint.Position{0: {Next: next, Epoch: checkpoint.NoEpoch}})
	return r.committer().Move(r.Context(), Move{From: from, To: to, Reason: "by hand"})
}

// write stores rows, given as JSON objects, in Parquet files.
func (r *rig) write(schema *iceberg.Schema, spec iceberg.PartitionSpec, rows ...string) []iceberg.DataFile {
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(table.SchemaToArrowSchema(schema, nil, true, false)), strings.NewReader("["+strings.Join(rows, ",")+"]"))
	require.NoError(r, err)
	defer record.Release()
	w := must(writer.New(writer.Config{Schema: schema, Spec: spec, Location: r.meta().Location(), Store: r.table, Memory: writer.NewBudget(1 << 30).Account(), Workers: 1}))
	require.NoError(r, w.Write(r.Context(), record))
	return must(w.Close(r.Context()))
}

// files stores the rows [from, to), each with the further JSON members given.
func (r *rig) files(from, to int64, members ...string) []iceberg.DataFile {
	var rows []string
	for id := from; id < to; id++ {
		rows = append(rows, "{"+strings.Join(append([]string{fmt.Sprintf(`"id":%d`, id)}, members...), ",")+"}")
	}
	meta := r.meta()
	return r.write(meta.CurrentSchema(), meta.PartitionSpec(), rows...)
}

func (r *rig) batchOf(from, to int64, files []iceberg.DataFile) checkpoint.Batch {
	return checkpoint.Batch{Files: files, Ranges: []checkpoint.Range{{
		Topic: topic, TopicID: "ID", Generation: r.offsets()[topic].Generation, Base: from, End: checkpoint.Position{Next: to},
	}}}
}

func (r *rig) batch(from, to int64, members ...string) checkpoint.Batch {
	return r.batchOf(from, to, r.files(from, to, members...))
}

// append commits the records [from, to) and returns the snapshot's ID.
func (r *rig) append(from, to int64, members ...string) int64 {
	r.Helper()
	c := r.strict()
	require.NoError(r, c.Append(r.Context(), r.batch(from, to, members...)))
	return headID(c.Metadata())
}

// apply commits any change, carrying the offsets on.
func (r *rig) apply(next change) error {
	return r.strict().commit(r.Context(), func(_ context.Context, meta table.Metadata) (_ change, err error) {
		next.state, err = recoverState(meta)
		return next, err
	})
}

func (r *rig) update(updates ...table.Update) {
	r.Helper()
	_, err := r.table.Commit(r.Context(), nil, updates)
	require.NoError(r, err)
}

func setMain(id int64) table.Update {
	return table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0)
}

// foreign commits a change as an engine would that knows nothing of offsets.
func (r *rig) foreign(next change, edit func(*table.Snapshot)) {
	r.Helper()
	snapshot := must(writeSnapshot(r.Context(), &r.strict().manifests, newDraft(r.meta()), next))
	delete(snapshot.Summary.Properties, stored.KeyCommitID)
	if edit != nil {
		edit(snapshot)
	}
	r.update(table.NewAddSnapshotUpdate(snapshot), setMain(snapshot.SnapshotID))
}

// compact has another engine rewrite the table, which holds the rows [0, rows).
func (r *rig) compact(rows int64) {
	var old []iceberg.DataFile
	for _, entry := range r.entries() {
		old = append(old, entry.DataFile())
	}
	r.foreign(change{operation: table.OpReplace, add: r.files(0, rows), remove: old}, nil)
}

// expire removes all snapshots but the current one.
func (r *rig) expire() {
	meta := r.meta()
	var ids []int64
	for _, s := range meta.Snapshots() {
		if s.SnapshotID != headID(meta) {
			ids = append(ids, s.SnapshotID)
		}
	}
	r.update(table.NewRemoveSnapshotsUpdate(ids, false))
}

func (r *rig) manifests() []iceberg.ManifestFile {
	return must(r.meta().CurrentSnapshot().Manifests(must(r.table.FS(r.Context()))))
}

// entries returns the live entries by path.
func (r *rig) entries() map[string]iceberg.ManifestEntry {
	r.Helper()
	out := map[string]iceberg.ManifestEntry{}
	for _, m := range r.manifests() {
		for entry, err := range m.Entries(must(r.table.FS(r.Context())), true) {
			require.NoError(r, err)
			require.Nil(r, out[entry.DataFile().FilePath()], "a file is live twice")
			require.GreaterOrEqual(r, entry.SequenceNum(), m.MinSequenceNum())
			out[entry.DataFile().FilePath()] = entry
		}
	}
	return out
}

// scan returns the values of one long column by id, as iceberg-go's scanner reads them.
func (r *rig) scan(column string, options ...table.ScanOption) map[int64]int64 {
	r.Helper()
	_, records, err := table.New(nil, r.meta(), "", r.table.FS, nil).Scan(options...).ToArrowRecords(r.Context())
	require.NoError(r, err)
	out := map[int64]int64{}
	for record, err := range records {
		require.NoError(r, err)
		values := record.Column(record.Schema().FieldIndices(column)[0]).(*array.Int64)
		require.Zero(r, values.NullN(), "null in %s", column)
		for i, id := range record.Column(0).(*array.Int64).Int64Values() {
			_, doubled := out[id]
			require.False(r, doubled, "row %d is doubled", id)
			out[id] = values.Value(i)
		}
		record.Release()
	}
	return out
}

func (r *rig) ids(options ...table.ScanOption) []int64 {
	r.Helper()
	ids := []int64{}
	for id := range r.scan("id", options...) {
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

// exact demands one row for each offset below next, and the position next.
func (r *rig) exact(next int64) {
	r.Helper()
	want := make([]int64, next)
	for i := range want {
		want[i] = int64(i)
	}
	require.Equal(r, want, r.ids())
	require.Equal(r, next, r.offsets()[topic].Next(0))
	require.Equal(r, fmt.Sprint(next), ice.Summary(r.meta().CurrentSnapshot())["total-records"])
}

func (r *rig) halts(err error, cause string) {
	r.Helper()
	var halt *checkpoint.Halt
	require.ErrorAs(r, err, &halt)
	require.Contains(r, halt.Cause, cause)
}

// faulty passes each call to around, which may make it, skip it or keep it for later.
// The operations are load, commit, get, put manifest and put list.
type faulty struct {
	Table
	around func(op string, call func() error) error
}

func (f faulty) Load(ctx context.Context) (meta table.Metadata, err error) {
	if err = f.around("load", func() (err error) { meta, err = f.Table.Load(ctx); return err }); err != nil {
		return nil, err
	}
	return meta, nil
}

func (f faulty) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (meta table.Metadata, err error) {
	ctx = context.WithoutCancel(ctx) // a request that was sent cannot be called back
	if err = f.around("commit", func() (err error) { meta, err = f.Table.Commit(ctx, reqs, updates); return err }); err != nil {
		return nil, err
	}
	return meta, nil
}

func (f faulty) Put(ctx context.Context, location string, data []byte) error {
	op := "put manifest"
	if strings.Contains(location, "/snap-") {
		op = "put list"
	}
	return f.around(op, func() error { return f.Table.Put(ctx, location, data) })
}

func (f faulty) Get(ctx context.Context, location string) (data []byte, err error) {
	if err = f.around("get", func() (err error) { data, err = f.Table.Get(ctx, location); return err }); err != nil {
		return nil, err
	}
	return data, nil
}

// intercept returns a Committer whose first calls of op go to faults, one each.
// All of them must be used.
func (r *rig) intercept(op string, faults ...func(call func() error) error) *Committer {
	queue := make(chan func(func() error) error, len(faults))
	for _, fault := range faults {
		queue <- fault
	}
	r.Cleanup(func() { require.Empty(r, queue, "faults that never struck") })
	return New(r.meta(), Config{Timeout: time.Minute, Table: faulty{r.table, func(got string, call func() error) error {
		if got == op {
			select {
			case fault := <-queue:
				return fault(call)
			default:
			}
		}
		return call()
	}}})
}

func failBefore(func() error) error     { return errInjected }
func failAfter(call func() error) error { return errors.Join(call(), errInjected) }
