package committer

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	ice "ingest/internal/iceberg"
	"ingest/internal/testkit"
)

func (r *fixture) positionDelete(target iceberg.DataFile, position int64) []iceberg.DataFile {
	f := r.WriteFilesAs(iceberg.PositionalDeleteSchema, *iceberg.UnpartitionedSpec, fmt.Sprintf(`{"file_path":%q,"pos":%d}`, target.FilePath(), position))[0]
	return []iceberg.DataFile{testkit.Must(iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentPosDeletes,
		f.FilePath(), iceberg.ParquetFile, nil, nil, nil, 1, f.FileSizeBytes())).Build()}
}

func TestPositionDeletes(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	batch := r.batch(0, 12)
	require.NoError(t, r.committer().Append(t.Context(), batch))
	var deletes []iceberg.DataFile
	for position := range int64(10) {
		files := r.positionDelete(batch.Files[0], position)
		deletes = append(deletes, files...)
		require.NoError(t, r.apply(change{operation: table.OpDelete, add: files}))
	}
	require.Equal(t, []int64{10, 11}, r.IDs())
	require.Len(t, r.manifests(), 4, "delete manifests merge too")
	require.Subset(t, ice.Summary(r.Meta().CurrentSnapshot()), iceberg.Properties{"total-delete-files": "10", "total-position-deletes": "10"})

	require.NoError(t, r.apply(change{operation: table.OpReplace, add: r.files(10, 12), remove: append(deletes, batch.Files...)}))
	require.Equal(t, []int64{10, 11}, r.IDs())
	require.Len(t, r.entries(), 1)
	require.Subset(t, ice.Summary(r.Meta().CurrentSnapshot()), iceberg.Properties{
		"total-delete-files": "0", "total-position-deletes": "0", "total-records": "2", "removed-delete-files": "10", "deleted-records": "12",
	})
}

func TestReplaceFiles(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		a, b, c := r.batch(0, 5), r.batch(5, 10), r.batch(10, 15)
		require.NoError(r, r.committer().Append(r.Context(), a, b))
		require.NoError(r, r.committer().Append(r.Context(), c))
		before := r.entries()[b.Files[0].FilePath()]

		replace := change{operation: table.OpReplace, add: append(r.files(0, 5), r.files(10, 15)...), remove: []iceberg.DataFile{a.Files[0], c.Files[0]}}
		require.NoError(r, r.apply(replace))
		r.exact(15)
		after := r.entries()[b.Files[0].FilePath()]
		require.Equal(r, before.SequenceNum(), after.SequenceNum())
		require.Equal(r, before.DataFile().FirstRowID(), after.DataFile().FirstRowID())
		var deleted int32
		for _, m := range r.manifests() {
			deleted += m.DeletedDataFiles()
		}
		require.EqualValues(r, 2, deleted, "expiry finds dead files by these entries")

		require.ErrorIs(r, r.apply(replace), checkpoint.ErrStale)
		r.append(15, 16)
		r.exact(16)
		require.Len(r, r.manifests(), 3, "the manifest with no live file is gone")
	})
}

func TestVectorsThatShareAFileAreRemovedSingly(t *testing.T) {
	r := newFixture(t, catalog.Definition{FormatVersion: 3})
	vector := func(offset int64) iceberg.DataFile {
		return testkit.Must(iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentPosDeletes, "/v.puffin", iceberg.PuffinFile, nil, nil, nil, 1, 1000)).
			ReferencedDataFile(phantom(offset)[0].FilePath()).ContentOffset(offset).ContentSizeInBytes(40).Build()
	}
	require.NoError(t, r.apply(change{operation: table.OpDelete, add: []iceberg.DataFile{vector(4), vector(44)}}))
	require.NoError(t, r.apply(change{operation: table.OpDelete, remove: []iceberg.DataFile{vector(4)}}))
	require.EqualValues(t, 44, *r.entries()["/v.puffin"].DataFile().ContentOffset())
	require.Equal(t, "40", ice.Summary(r.Meta().CurrentSnapshot())["total-files-size"])
}
