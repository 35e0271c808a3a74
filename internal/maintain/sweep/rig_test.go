package sweep

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	ice "ingest/internal/iceberg"
)

const grace = 6 * time.Hour

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is the table plant.pumps in a SQLite catalog, with a clock of its own.
type rig struct {
	testing.TB
	catalog *catalog.Catalog
	table   *catalog.Table
	dir     string // the table's
	now     time.Time
	// around, if set, gets each of a run's calls: load, fs, open, list, upload, close and delete.
	around func(op, location string, call func() error) error
	// mount is a bucket's location that stands for dir's parent.
	mount string
}

func pumps() catalog.Definition {
	return catalog.Definition{Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})}
}

func newRig(t testing.TB) *rig {
	warehouse := t.TempDir()
	r := &rig{TB: t, dir: warehouse + "/plant.db/pumps", now: time.Now()}
	r.catalog = must(catalog.Open(t.Context(), catalog.Config{Warehouse: warehouse}))
	t.Cleanup(func() { require.NoError(t, r.catalog.Close()) })
	r.table = r.catalog.Table("plant.pumps")
	must(r.table.Create(t.Context(), pumps()))
	return r
}

func (r *rig) meta() table.Metadata { return must(r.table.Load(r.Context())) }

func (r *rig) update(updates ...table.Update) { must(r.table.Commit(r.Context(), nil, updates)) }

func (r *rig) set(key, value string) {
	r.update(table.NewSetPropertiesUpdate(iceberg.Properties{key: value}))
}

// put writes a file, named relative to the table, and returns its path.
func (r *rig) put(name, content string) string {
	path := filepath.Join(r.dir, name)
	require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(r, os.WriteFile(path, []byte(content), 0o666))
	return path
}

// own returns a name for a file such as ingest writes for the table.
func (r *rig) own(dir string) string {
	return dir + ice.StampFor(r.meta().Location()).UUID() + ".parquet"
}

// files returns all that lies in and beside the table, but for marks.
func (r *rig) files() map[string]bool {
	out := map[string]bool{}
	require.NoError(r, filepath.WalkDir(filepath.Dir(r.dir), func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(path, marksSuffix) {
			out[must(filepath.Rel(r.dir, path))] = true
		}
		return err
	}))
	return out
}

func (r *rig) marks() []string {
	return must(filepath.Glob(r.dir + "/" + marksDir + "/*" + marksSuffix))
}

// commit makes a snapshot of one manifest, in which the locations are live.
func (r *rig) commit(locations ...string) (manifest, list string) {
	meta, id := r.meta(), rand.Int64()
	spec, sequence := meta.PartitionSpec(), meta.LastSequenceNumber()+1
	var entries []iceberg.ManifestEntry
	for _, location := range locations {
		file := must(iceberg.NewDataFileBuilder(spec, iceberg.EntryContentData, location, iceberg.ParquetFile, nil, nil, nil, 1, 1)).Build()
		entries = append(entries, iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &id, nil, nil, file))
	}
	var manifestData, listData bytes.Buffer
	name := fmt.Sprintf("metadata/%d-m0.avro", id)
	m := must(iceberg.WriteManifest(r.dir+"/"+name, &manifestData, 2, spec, meta.CurrentSchema(), id, entries))
	require.NoError(r, iceberg.WriteManifestList(2, &listData, id, nil, &sequence, 0, []iceberg.ManifestFile{m}))
	manifest, list = r.put(name, manifestData.String()), r.put(fmt.Sprintf("metadata/snap-%d.avro", id), listData.String())
	r.update(
		table.NewAddSnapshotUpdate(&table.Snapshot{
			SnapshotID: id, SequenceNumber: sequence, TimestampMs: time.Now().UnixMilli(), ManifestList: list,
			Summary: &table.Summary{Operation: table.OpOverwrite, Properties: iceberg.Properties{"total-data-files": fmt.Sprint(len(entries))}},
		}),
		table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0))
	return manifest, list
}

// expire removes the snapshots that no ref points to.
func (r *rig) expire() {
	meta, pinned := r.meta(), map[int64]bool{}
	for _, ref := range meta.Refs() {
		pinned[ref.SnapshotID] = true
	}
	for _, s := range meta.Snapshots() {
		if !pinned[s.SnapshotID] {
			r.update(table.NewRemoveSnapshotsUpdate([]int64{s.SnapshotID}, false))
		}
	}
}

func (r *rig) config() Config {
	now := r.now
	return Config{Table: watchedTable{r.table, r.around, r.mount, filepath.Dir(r.dir)}, Grace: grace, Now: func() time.Time { return now }}
}

// after lets time pass, and sweeps.
func (r *rig) after(wait time.Duration) Result {
	r.Helper()
	r.now = r.now.Add(wait)
	result, err := Run(r.Context(), r.config())
	require.NoError(r, err)
	return result
}

// swept returns the files that two runs, a grace period apart, delete.
func (r *rig) swept() (gone []string) {
	r.Helper()
	before := r.files()
	r.after(0)
	require.Equal(r, before, r.files(), "a first run deleted files")
	r.after(grace)
	left := r.files()
	for name := range before {
		if !left[name] {
			gone = append(gone, name)
		}
	}
	return gone
}

// fails demands that a run, a grace period on, fails and deletes nothing.
func (r *rig) fails(cause string) error {
	r.Helper()
	before := r.files()
	r.now = r.now.Add(grace)
	_, err := Run(r.Context(), r.config())
	require.ErrorContains(r, err, cause)
	require.Equal(r, before, r.files())
	return err
}

type watchedTable struct {
	*catalog.Table
	around     func(op, location string, call func() error) error
	mount, dir string
}

func (w watchedTable) do(op, location string, call func(path string) error) error {
	if rest, ok := strings.CutPrefix(location, w.mount); ok && w.mount != "" {
		location = w.dir + rest
	}
	if w.around == nil {
		return call(location)
	}
	return w.around(op, location, func() error { return call(location) })
}

func (w watchedTable) LoadVersion(ctx context.Context) (meta table.Metadata, location string, err error) {
	err = w.do("load", "", func(string) (err error) { meta, location, err = w.Table.LoadVersion(ctx); return err })
	return meta, location, err
}

func (w watchedTable) List(ctx context.Context, dir string, visit func(catalog.File) error) error {
	return w.do("list", dir, func(path string) error {
		return w.Table.List(ctx, path, func(f catalog.File) error {
			f.Location = dir + strings.TrimPrefix(f.Location, path)
			return visit(f)
		})
	})
}

func (w watchedTable) Delete(ctx context.Context, location string) error {
	return w.do("delete", location, func(path string) error { return w.Table.Delete(ctx, path) })
}

func (w watchedTable) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	out := &watchedUpload{table: w, ctx: ctx, location: location}
	return out, w.do("upload", location, func(string) error { return nil })
}

type watchedUpload struct {
	bytes.Buffer
	table    watchedTable
	ctx      context.Context
	location string
}

func (u *watchedUpload) Close() error {
	return u.table.do("close", u.location, func(path string) error { return u.table.Put(u.ctx, path, u.Bytes()) })
}

func (w watchedTable) FS(ctx context.Context) (icebergio.IO, error) {
	out := watchedFS{table: w}
	err := w.do("fs", "", func(string) (err error) { out.IO, err = w.Table.FS(ctx); return err })
	return out, err
}

type watchedFS struct {
	icebergio.IO
	table watchedTable
}

func (w watchedFS) Open(location string) (file icebergio.File, err error) {
	err = w.table.do("open", location, func(path string) (err error) { file, err = w.IO.Open(path); return err })
	return file, err
}

// engine lets iceberg-go write to the rig's table, as another engine would.
type engine struct{ *rig }

func (e engine) LoadTable(ctx context.Context, id table.Identifier) (*table.Table, error) {
	meta, location, err := e.table.LoadVersion(ctx)
	return table.New(id, meta, location, e.table.FS, e), err
}

func (e engine) CommitTable(ctx context.Context, _ table.Identifier, reqs []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	if _, err := e.table.Commit(ctx, reqs, updates); err != nil {
		return nil, "", err
	}
	return e.table.LoadVersion(ctx)
}
