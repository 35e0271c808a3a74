package deletes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

type diskStore struct{}

func (diskStore) Put(_ context.Context, location string, data []byte) error {
	return os.WriteFile(location, data, 0o600)
}

func (diskStore) Upload(_ context.Context, location string) (io.WriteCloser, error) {
	return os.Create(location)
}

// newTable is partitioned by its one column.
func newTable(t *testing.T, version int, typ iceberg.Type) table.Metadata {
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{1}, FieldID: 1000, Name: "p", Transform: iceberg.IdentityTransform{}})
	meta, err := table.NewMetadata(iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "p", Type: typ}), &spec, table.UnsortedSortOrder, "unused",
		iceberg.Properties{"format-version": fmt.Sprint(version), "write.data.path": t.TempDir(), "write.metadata.metrics.default": "none"})
	require.NoError(t, err)
	return meta
}

func dataFile(t *testing.T, meta table.Metadata, path string, partition any) iceberg.DataFile {
	b, err := iceberg.NewDataFileBuilder(meta.PartitionSpec(), iceberg.EntryContentData, path, iceberg.ParquetFile, map[int]any{1000: partition}, nil, nil, 1, 1)
	require.NoError(t, err)
	return b.Build()
}

// listed returns f as it is read back from a manifest.
func listed(t *testing.T, meta table.Metadata, f iceberg.DataFile) iceberg.DataFile {
	content := iceberg.ManifestContentDeletes
	if f.ContentType() == iceberg.EntryContentData {
		content = iceberg.ManifestContentData
	}
	var out bytes.Buffer
	w, err := iceberg.NewManifestWriter(meta.Version(), &out, meta.PartitionSpec(), meta.CurrentSchema(), 1, iceberg.WithManifestWriterContent(content))
	require.NoError(t, err)
	require.NoError(t, errors.Join(w.Add(iceberg.NewManifestEntry(iceberg.EntryStatusADDED, new(int64(1)), nil, nil, f)), w.Close()))
	manifest, err := w.ToManifestFile("m", int64(out.Len()))
	require.NoError(t, err)
	entries, err := iceberg.ReadManifest(manifest, &out, false)
	require.NoError(t, err)
	return entries[0].DataFile()
}

func every(step, count uint64) *Bitmap {
	b := NewBitmap()
	for i := range count {
		b.Set(i * step)
	}
	return b
}

func TestWrittenPositionsAreReadBack(t *testing.T) {
	for _, version := range []int{2, 3} {
		meta := newTable(t, version, iceberg.Int32Type{})
		// The first is so large that the second vector takes a ranged read.
		targets := []Target{
			{dataFile(t, meta, "s3://bucket/a/path/beyond/the/usual/bounds/1", int32(1)), every(37, 200_000)},
			{dataFile(t, meta, "s3://bucket/a/path/beyond/the/usual/bounds/2", int32(2)), every(1<<31, 5)},
			{dataFile(t, meta, "untouched", int32(2)), NewBitmap()},
		}
		files, err := Write(t.Context(), diskStore{}, meta, targets)
		require.NoError(t, err)
		require.Len(t, files, 2)
		for i, f := range files {
			f, path := listed(t, meta, f), targets[i].File.FilePath()
			require.Equal(t, version == 3, IsVector(f))
			if version == 2 {
				require.Equal(t, path, string(f.UpperBoundValues()[positionSchema.Field(0).ID]))
			}
			got, err := Positions(t.Context(), icebergio.LocalFS{}, f)
			require.NoError(t, err)
			require.Len(t, got, 1)
			require.True(t, slices.Equal(slices.Collect(targets[i].Positions.Positions()), slices.Collect(got[path].Positions())))
		}

		require.NoError(t, os.Truncate(files[0].FilePath(), 100))
		_, err = Positions(t.Context(), icebergio.LocalFS{}, files[0])
		require.ErrorContains(t, err, files[0].FilePath())
	}
}

func TestDeletesTakeTheirTargetsPartition(t *testing.T) {
	decimal := iceberg.Decimal{Val: decimal128.FromI64(-125), Scale: 2}
	for _, c := range []struct {
		was, is iceberg.Type
		value   any
		want    any
	}{
		{iceberg.Int32Type{}, iceberg.Int64Type{}, int32(-4), int64(-4)},
		{iceberg.Float32Type{}, iceberg.Float64Type{}, float32(1.5), 1.5},
		{iceberg.DecimalTypeOf(5, 2), iceberg.DecimalTypeOf(30, 2), decimal, iceberg.DecimalLiteral(decimal)},
		{iceberg.DateType{}, iceberg.DateType{}, iceberg.Date(-3), iceberg.Date(-3)},
		{iceberg.TimestampTzType{}, iceberg.TimestampTzType{}, iceberg.Timestamp(-3), iceberg.Timestamp(-3)},
		{iceberg.UUIDType{}, iceberg.UUIDType{}, uuid.UUID{1}, uuid.UUID{1}},
		{iceberg.FixedTypeOf(2), iceberg.FixedTypeOf(2), []byte{1, 2}, []byte{1, 2}},
		{iceberg.StringType{}, iceberg.StringType{}, nil, nil},
	} {
		t.Run(c.is.String(), func(t *testing.T) {
			before, meta := newTable(t, 2, c.was), newTable(t, 2, c.is)
			target := listed(t, before, dataFile(t, before, "data", c.value))
			files, err := Write(t.Context(), diskStore{}, meta, []Target{{target, every(1, 1)}})
			require.NoError(t, err)
			require.Equal(t, map[int]any{1000: c.want}, listed(t, meta, files[0]).Partition())
		})
	}
}
