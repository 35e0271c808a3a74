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
	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
)

const grace = 6 * time.Hour

// fixture is the table plant.pumps, with a clock of its own.
type fixture struct {
	testing.TB
	*tabletest.Table
	catalog *tabletest.Catalog
	dir     string // the table's
	now     time.Time
	// mount is a bucket's location that stands for dir's parent.
	mount string
}

func newFixture(t testing.TB) *fixture {
	cat := tabletest.New(t)
	return &fixture{TB: t, Table: cat.Create("plant.pumps", catalog.Definition{}), catalog: cat, dir: cat.Dir + "/plant.db/pumps", now: time.Now()}
}

// put writes a file, named relative to the table, and returns its path.
func (r *fixture) put(name, content string) string {
	path := filepath.Join(r.dir, name)
	require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(r, os.WriteFile(path, []byte(content), 0o666))
	return path
}

// own returns a name for a file such as ingest writes for the table.
func (r *fixture) own(dir string) string {
	return dir + ice.StampFor(r.Meta().Location()).UUID() + ".parquet"
}

// files returns all that lies in and beside the table, but for marks.
func (r *fixture) files() map[string]bool {
	out := map[string]bool{}
	require.NoError(r, filepath.WalkDir(filepath.Dir(r.dir), func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(path, marksSuffix) {
			out[testkit.Must(filepath.Rel(r.dir, path))] = true
		}
		return err
	}))
	return out
}

func (r *fixture) marks() []string {
	return testkit.Must(filepath.Glob(r.dir + "/" + marksDir + "/*" + marksSuffix))
}

// commit makes a snapshot of one manifest, in which the locations are live.
func (r *fixture) commit(locations ...string) (manifest, list string) {
	meta, id := r.Meta(), rand.Int64()
	spec, sequence := meta.PartitionSpec(), meta.LastSequenceNumber()+1
	var entries []iceberg.ManifestEntry
	for _, location := range locations {
		file := testkit.Must(iceberg.NewDataFileBuilder(spec, iceberg.EntryContentData, location, iceberg.ParquetFile, nil, nil, nil, 1, 1)).Build()
		entries = append(entries, iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &id, nil, nil, file))
	}
	var manifestData, listData bytes.Buffer
	name := fmt.Sprintf("metadata/%d-m0.avro", id)
	m := testkit.Must(iceberg.WriteManifest(r.dir+"/"+name, &manifestData, 2, spec, meta.CurrentSchema(), id, entries))
	require.NoError(r, iceberg.WriteManifestList(2, &listData, id, nil, &sequence, 0, []iceberg.ManifestFile{m}))
	manifest, list = r.put(name, manifestData.String()), r.put(fmt.Sprintf("metadata/snap-%d.avro", id), listData.String())
	r.Update(
		table.NewAddSnapshotUpdate(&table.Snapshot{
			SnapshotID: id, SequenceNumber: sequence, TimestampMs: time.Now().UnixMilli(), ManifestList: list,
			Summary: &table.Summary{Operation: table.OpOverwrite, Properties: iceberg.Properties{"total-data-files": fmt.Sprint(len(entries))}},
		}),
		table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0))
	return manifest, list
}

func (r *fixture) config() Config {
	now := r.now
	return Config{Table: mountedTable{r.Table, r.mount, filepath.Dir(r.dir)}, Grace: grace, Now: func() time.Time { return now }}
}

// after lets time pass, and sweeps.
func (r *fixture) after(wait time.Duration) Result {
	r.Helper()
	r.now = r.now.Add(wait)
	result, err := Run(r.Context(), r.config())
	require.NoError(r, err)
	return result
}

// swept returns the files that two runs, a grace period apart, delete.
func (r *fixture) swept() (gone []string) {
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
func (r *fixture) fails(cause string) error {
	r.Helper()
	before := r.files()
	r.now = r.now.Add(grace)
	_, err := Run(r.Context(), r.config())
	require.ErrorContains(r, err, cause)
	require.Equal(r, before, r.files())
	return err
}

// mountedTable finds the locations under mount in the local directory dir.
type mountedTable struct {
	*tabletest.Table
	mount, dir string
}

func (m mountedTable) local(location string) string {
	if rest, ok := strings.CutPrefix(location, m.mount); ok && m.mount != "" {
		return m.dir + rest
	}
	return location
}

func (m mountedTable) List(ctx context.Context, dir string, visit func(catalog.File) error) error {
	return m.Table.List(ctx, m.local(dir), func(f catalog.File) error {
		f.Location = dir + strings.TrimPrefix(f.Location, m.local(dir))
		return visit(f)
	})
}

func (m mountedTable) Delete(ctx context.Context, location string) error {
	return m.Table.Delete(ctx, m.local(location))
}

func (m mountedTable) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	return m.Table.Upload(ctx, m.local(location))
}

func (m mountedTable) FS(ctx context.Context) (icebergio.IO, error) {
	fs, err := m.Table.FS(ctx)
	return mountedFS{fs, m}, err
}

type mountedFS struct {
	icebergio.IO
	table mountedTable
}

func (m mountedFS) Open(location string) (icebergio.File, error) {
	return m.IO.Open(m.table.local(location))
}
