package sweep

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/testkit"
)

func TestOnlyTheStrayGoes(t *testing.T) {
	r := newFixture(t)
	r.mount = "s3://lake"
	r.Update(table.NewSetPropertiesUpdate(iceberg.Properties{table.WriteMetadataPathKey: r.dir + "/metadata"}), table.NewSetLocationUpdate("s3://lake/pumps/"))
	for _, name := range []string{
		"../pumps_old/data/old.parquet", "../pumps.parquet", "data/hadoop.parquet", "metadata/sketch.puffin", "metadata/partitions.parquet",
		"metadata/version-hint.text", "_SUCCESS", "data/.hadoop.parquet.crc", "_staging/part.parquet",
	} {
		r.put(name, "needed")
	}
	r.commit("s3a://lake/pumps/data/hadoop.parquet")
	head := r.Meta().CurrentSnapshot().SnapshotID
	r.Update(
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
	require.Equal(t, Result{Marked: 1, Deleted: 1, DeletedBytes: 5}, testkit.Must(Run(t.Context(), dry)))
	require.Equal(t, marks, r.marks())
	require.Equal(t, Result{Marked: 1, Deleted: 1, DeletedBytes: 5}, r.after(0))
	require.Equal(t, want, r.files())
	require.Len(t, r.marks(), 1)
}

func TestTaggedSnapshotStillScans(t *testing.T) {
	r := newFixture(t)
	r.SetProperty(table.MetadataPreviousVersionsMaxKey, "2")
	schema := testkit.Must(table.SchemaToArrowSchema(r.Meta().CurrentSchema(), nil, true, false))
	rows := func(text string) array.RecordReader {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(text))
		require.NoError(t, err)
		return testkit.Must(array.NewRecordReader(schema, []arrow.RecordBatch{batch}))
	}
	tagged := testkit.Must(r.Engine().Append(t.Context(), rows(`[{"id":1}]`), nil)).CurrentSnapshot().SnapshotID
	r.Update(table.NewSetSnapshotRefUpdate("audit", tagged, table.TagRef, 0, 0, 0))
	testkit.Must(r.Engine().Append(t.Context(), rows(`[{"id":2}]`), nil))
	testkit.Must(r.Engine().Overwrite(t.Context(), rows(`[{"id":1},{"id":2}]`), nil))
	r.ExpireSnapshots()

	r.swept()
	require.Len(t, testkit.Must(filepath.Glob(r.dir+"/data/*.parquet")), 2, "the second file is only a deleted entry, and must go")
	require.Len(t, testkit.Must(filepath.Glob(r.dir+"/metadata/*.metadata.json")), 3)
	require.Len(t, testkit.Must(filepath.Glob(r.dir+"/metadata/snap-*")), 2)
	for id, want := range map[int64]int64{tagged: 1, r.Meta().CurrentSnapshot().SnapshotID: 2} {
		require.Equal(t, want, testkit.Must(r.Engine().Scan(table.WithSnapshotID(id)).ToArrowTable(t.Context())).NumRows())
	}
}

func TestSpellings(t *testing.T) {
	r := newFixture(t)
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

	r.Update(table.NewSetLocationUpdate(link))
	stray = r.own("")
	r.put(stray, "")
	require.Equal(t, []string{stray}, r.swept(), "the location is a link, and files are recorded under its target")

	require.Equal(t, canonical("abfss://c@acct.dfs.core.windows.net/t/f"), canonical("wasb://c@acct.blob.core.windows.net//t/f"))
	require.NotEqual(t, canonical("s3://lake/t/f"), canonical("gs://lake/t/f"))
}

func TestHiddenFiles(t *testing.T) {
	r := newFixture(t)
	var def catalog.Definition
	def.Schema = iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "_site", Type: iceberg.PrimitiveTypes.Int64})
	def.PartitionBy = []string{"_site"}
	r.Table, r.dir = r.catalog.Create("plant.sites", def), filepath.Dir(r.dir)+"/sites"
	spec := r.Meta().PartitionSpec()
	require.Equal(t, "_site", spec.Field(0).Name)

	for _, dir := range []string{"data", marksDir} {
		killed := testkit.Must(r.Table.Table.Upload(t.Context(), r.dir+"/"+dir+"/killed"))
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
	other := newFixture(t)
	if used {
		other.commit(other.put("data/a.parquet", ""))
	}
	return string(testkit.Must(json.Marshal(other.Meta())))
}

func TestRefusals(t *testing.T) {
	other := otherMetadata(t, true)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	testkit.Must(w.Write([]byte(other)))
	require.NoError(t, w.Close())
	for _, c := range []struct{ name, content, cause string }{
		{"archive/metadata/v1.metadata.json", otherMetadata(t, false), "another table lives under"},
		{"metadata/00001-x.metadata.json", other, "if that table was dropped"},
		{"metadata/00001-x.gz.metadata.json", packed.String(), "if that table was dropped"},
		{"old/_delta_log/0.json", "{}", "Delta Lake"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newFixture(t)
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
	r := newFixture(t)
	r.put("metadata/00000-lost-the-race.metadata.json", otherMetadata(t, false))
	r.put("metadata/00001-killed.metadata.json", `{"format-vers`)
	require.Empty(t, r.swept(), "neither shows that it is this table's")
}

func TestUnlistedFileIsRefused(t *testing.T) {
	r := newFixture(t)
	r.put("real/a.parquet", "rows")
	r.after(0)
	require.NoError(t, os.Symlink(r.dir+"/real", r.dir+"/data"))
	r.commit(r.dir + "/data/a.parquet")
	require.ErrorIs(t, r.fails("data/a.parquet"), ErrRefused)
}

func TestDamagedManifestStopsAll(t *testing.T) {
	// An Avro file ends with the same 16 bytes as its header.
	header := func(data []byte) []byte { return data[:bytes.Index(data, data[len(data)-16:])+16] }
	r := newFixture(t)
	file := r.put("data/a.parquet", "rows")
	r.after(0)
	manifest, list := r.commit(file)
	for _, path := range []string{manifest, list} {
		whole := testkit.Must(os.ReadFile(path))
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
	r := newFixture(t)
	r.SetProperty(table.WriteDataPathKey, filepath.Dir(r.dir)+"/shared")
	r.put("../shared/theirs.parquet", "")
	require.Empty(t, r.swept())

	r.put(r.own(""), "")
	r.after(0)
	r.SetProperty(table.GCEnabledKey, "FALSE")
	require.Empty(t, r.swept())

	_, err := Run(t.Context(), Config{Table: r.Table.Table})
	require.ErrorContains(t, err, "must be positive")
}

func TestCommitDuringListingIsSpared(t *testing.T) {
	r := newFixture(t)
	file := r.put(r.own("data/"), "rows")
	r.after(0)
	r.Faults.Next("list", testkit.Before(func() { r.commit(file) }))
	require.Equal(t, Result{}, r.after(grace))
}

func TestSharedManifestsAreReadOnce(t *testing.T) {
	r := newFixture(t)
	for i := range 4 {
		file := testkit.Must(iceberg.NewDataFileBuilder(r.Meta().PartitionSpec(), iceberg.EntryContentData, r.put(fmt.Sprint(i, ".parquet"), ""), iceberg.ParquetFile, nil, nil, nil, 1, 1)).Build()
		tx := r.Engine().NewTransaction()
		require.NoError(t, tx.AddDataFiles(t.Context(), []iceberg.DataFile{file}, nil))
		testkit.Must(tx.Commit(t.Context()))
	}
	require.Equal(t, Result{}, r.after(0))
	require.Len(t, r.Faults.Seen("open manifest|manifest-list"), 4+4)
}
