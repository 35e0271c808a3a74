package sweep

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheStrayGoes(t *testing.T) {
	r := newRig(t)
	r.mount = "s3://lake"
	r.update(table.NewSetPropertiesUpdate(iceberg.Properties{table.WriteMetadataPathKey: r.dir + "/metadata"}), table.NewSetLocationUpdate("s3://lake/pumps/"))
	for _, name := range []string{
		"../pumps_old/data/old.parquet", "../pumps.parquet", "data/hadoop.parquet", "metadata/sketch.puffin", "metadata/partitions.parquet",
		"metadata/version-hint.text", "_SUCCESS", "data/.hadoop.parquet.crc", "_staging/part.parquet",
	} {
		r.put(name, "needed")
	}
	r.commit("s3a://lake/pumps/data/hadoop.parquet")
	head := r.meta().CurrentSnapshot().SnapshotID
	r.update(
		table.NewSetStatisticsUpdate(table.StatisticsFile{SnapshotID: head, StatisticsPath: "s3n://lake/pumps/metadata/sketch.puffin", BlobMetadata: []table.BlobMetadata{}}),
		table.NewSetPartitionStatisticsUpdate(table.PartitionStatisticsFile{SnapshotID: head, StatisticsPath: "s3://lake/pumps/metadata/partitions.parquet"}))
	stray := r.own("data/old/")
	r.put(stray, "stray")

	require.Equal(t, Result{Marked: 1}, r.after(0))
	require.Equal(t, Result{Marked: 1}, r.after(grace-time.Nanosecond))
	r.put(r.own("data/"), "rows")
	want := r.files()
	delete(want, stray)

	r.now = r.now.Add(time.Nanosecond)
	dry, marks := r.config(), r.marks()
	dry.DryRun = true
	require.Equal(t, Result{Marked: 1, Deleted: 1, DeletedBytes: 5}, must(Run(t.Context(), dry)))
	require.Equal(t, marks, r.marks())
	require.Equal(t, Result{Marked: 1, Deleted: 1, DeletedBytes: 5}, r.after(0))
	require.Equal(t, want, r.files())
	require.Len(t, r.marks(), 1)
}

func TestTaggedSnapshotStillScans(t *testing.T) {
	r := newRig(t)
	r.set(table.MetadataPreviousVersionsMaxKey, "2")
	load := func() *table.Table { return must(engine{r}.LoadTable(t.Context(), table.Identifier{"plant", "pumps"})) }
	schema := must(table.SchemaToArrowSchema(r.meta().CurrentSchema(), nil, true, false))
	rows := func(text string) array.RecordReader {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(text))
		require.NoError(t, err)
		return must(array.NewRecordReader(schema, []arrow.RecordBatch{batch}))
	}
	tagged := must(load().Append(t.Context(), rows(`[{"id":1}]`), nil)).CurrentSnapshot().SnapshotID
	r.update(table.NewSetSnapshotRefUpdate("audit", tagged, table.TagRef, 0, 0, 0))
	must(load().Append(t.Context(), rows(`[{"id":2}]`), nil))
	must(load().Overwrite(t.Context(), rows(`[{"id":1},{"id":2}]`), nil))
	r.expire()

	r.swept()
	require.Len(t, must(filepath.Glob(r.dir+"/data/*.parquet")), 2, "the second file is only a deleted entry, and must go")
	require.Len(t, must(filepath.Glob(r.dir+"/metadata/*.metadata.json")), 3)
	require.Len(t, must(filepath.Glob(r.dir+"/metadata/snap-*")), 2)
	for id, want := range map[int64]int64{tagged: 1, r.meta().CurrentSnapshot().SnapshotID: 2} {
		require.Equal(t, want, must(load().Scan(table.WithSnapshotID(id)).ToArrowTable(t.Context())).NumRows())
	}
}

func TestSpellings(t *testing.T) {
	r := newRig(t)
	link := t.TempDir() + "/link"
	require.NoError(t, os.Symlink(r.dir, link))
	var live []string
	for name, location := range map[string]string{
		"data/a.parquet": "file:" + r.dir + "/data/a.parquet", "data/b.parquet": "file://" + r.dir + "//data/./b.parquet",
		"data/c.parquet": r.dir + "/data/c.parquet", "data/d.parquet": link + "/data/d.parquet",
		"t=1%3A2/e.parquet": r.dir + "/t=1%3A2/e.parquet", "t=1 2/f.parquet": r.dir + "/t=1%202/f.parquet",
		"t=1%202/g.parquet": r.dir + "/t=1%25202/g.parquet", "100%/h.parquet": r.dir + "/100%25/h.parquet",
	} {
		r.put(name, "rows")
		live = append(live, location)
	}
	r.commit(live...)
	stray := r.own("t=1%3A2/")
	r.put(stray, "")
	require.Equal(t, []string{stray}, r.swept())

	r.update(table.NewSetLocationUpdate(link))
	stray = r.own("")
	r.put(stray, "")
	require.Equal(t, []string{stray}, r.swept(), "the location is a link, and files are recorded under its target")

	require.Equal(t, canonical("abfss://c@acct.dfs.core.windows.net/t/f"), canonical("wasb://c@acct.blob.core.windows.net//t/f"))
	require.NotEqual(t, canonical("s3://lake/t/f"), canonical("gs://lake/t/f"))
}

func TestHiddenFiles(t *testing.T) {
	r := newRig(t)
	def := pumps()
	def.Schema = iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "_site", Type: iceberg.PrimitiveTypes.Int64})
	def.PartitionBy = []string{"_site"}
	r.table, r.dir = r.catalog.Table("plant.sites"), filepath.Dir(r.dir)+"/sites"
	spec := must(r.table.Create(t.Context(), def)).PartitionSpec()
	require.Equal(t, "_site", spec.Field(0).Name)

	for _, dir := range []string{"data", marksDir} {
		killed := must(r.table.Upload(t.Context(), r.dir+"/"+dir+"/killed"))
		defer killed.Close()
	}
	r.put(r.own("data/_site=1/"), "")
	kept := r.put(r.own("data/_other=1/"), "")
	r.put("data/.kept.tmp", "")
	require.Len(t, r.swept(), 3)
	require.FileExists(t, kept)
	require.FileExists(t, r.dir+"/data/.kept.tmp")
}

// otherMetadata returns the metadata of another table, with or without a snapshot.
func otherMetadata(t *testing.T, used bool) string {
	other := newRig(t)
	if used {
		other.commit(other.put("data/a.parquet", ""))
	}
	return string(must(json.Marshal(other.meta())))
}

func TestRefusals(t *testing.T) {
	other := otherMetadata(t, true)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write([]byte(other)))
	require.NoError(t, w.Close())
	for _, c := range []struct{ name, content, cause string }{
		{"archive/metadata/v1.metadata.json", otherMetadata(t, false), "another table lives under"},
		{"metadata/00001-x.metadata.json", other, "if that table was dropped"},
		{"metadata/00001-x.gz.metadata.json", packed.String(), "if that table was dropped"},
		{"old/_delta_log/0.json", "{}", "Delta Lake"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.put(r.own("data/"), "")
			r.after(0)
			path := r.put(c.name, c.content)
			require.ErrorIs(t, r.fails(c.cause), ErrRefused)
			require.ErrorIs(t, r.fails(c.cause), ErrRefused)
			require.NoError(t, os.Remove(path))
			require.Equal(t, 1, r.after(0).Deleted)
		})
	}
}

func TestLeftoversOfFailedWriters(t *testing.T) {
	r := newRig(t)
	r.put("metadata/00000-lost-the-race.metadata.json", otherMetadata(t, false))
	r.put("metadata/00001-killed.metadata.json", `{"format-vers`)
	require.Empty(t, r.swept(), "neither shows that it is this table's")
}

func TestUnlistedFileIsRefused(t *testing.T) {
	r := newRig(t)
	r.put("real/a.parquet", "rows")
	r.after(0)
	require.NoError(t, os.Symlink(r.dir+"/real", r.dir+"/data"))
	r.commit(r.dir + "/data/a.parquet")
	require.ErrorIs(t, r.fails("data/a.parquet"), ErrRefused)
}

func TestDamagedManifestStopsAll(t *testing.T) {
	// An Avro file ends with the same 16 bytes as its header.
	header := func(data []byte) []byte { return data[:bytes.Index(data, data[len(data)-16:])+16] }
	r := newRig(t)
	file := r.put("data/a.parquet", "rows")
	r.after(0)
	manifest, list := r.commit(file)
	for _, path := range []string{manifest, list} {
		whole := must(os.ReadFile(path))
		for _, damaged := range [][]byte{nil, header(whole), whole[:len(whole)-16], whole[:len(whole)-30], whole[:len(header(whole))+1]} {
			require.NoError(t, os.WriteFile(path, damaged, 0o666))
			require.Error(t, r.fails(filepath.Base(path)))
		}
		require.NoError(t, os.Remove(path))
		require.ErrorIs(t, r.fails(filepath.Base(path)), os.ErrNotExist)
		require.NoError(t, os.WriteFile(path, whole, 0o666))
	}
}

func TestWhatIsLeftAlone(t *testing.T) {
	r := newRig(t)
	r.set(table.WriteDataPathKey, filepath.Dir(r.dir)+"/shared")
	r.put("../shared/theirs.parquet", "")
	require.Empty(t, r.swept())

	r.put(r.own(""), "")
	r.after(0)
	r.set(table.GCEnabledKey, "FALSE")
	require.Empty(t, r.swept())

	_, err := Run(t.Context(), Config{Table: r.table})
	require.ErrorContains(t, err, "must be positive")
}

func TestCommitDuringListingIsSpared(t *testing.T) {
	r := newRig(t)
	file := r.put(r.own("data/"), "rows")
	r.after(0)
	commit := sync.OnceFunc(func() { r.commit(file) })
	r.around = func(op, _ string, call func() error) error {
		if op == "list" {
			commit()
		}
		return call()
	}
	require.Equal(t, Result{}, r.after(grace))
}

func TestSharedManifestsAreReadOnce(t *testing.T) {
	r := newRig(t)
	load := func() *table.Table { return must(engine{r}.LoadTable(t.Context(), table.Identifier{"plant", "pumps"})) }
	for i := range 4 {
		file := must(iceberg.NewDataFileBuilder(r.meta().PartitionSpec(), iceberg.EntryContentData, r.put(fmt.Sprint(i, ".parquet"), ""), iceberg.ParquetFile, nil, nil, nil, 1, 1)).Build()
		tx := load().NewTransaction()
		require.NoError(t, tx.AddDataFiles(t.Context(), []iceberg.DataFile{file}, nil))
		must(tx.Commit(t.Context()))
	}
	opened := make(chan string, 100)
	r.around = func(op, location string, call func() error) error {
		if op == "open" && strings.HasSuffix(location, ".avro") {
			opened <- location
		}
		return call()
	}
	require.Equal(t, Result{}, r.after(0))
	require.Len(t, opened, 4+4)
}
