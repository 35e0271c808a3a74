package payload

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"ingest/internal/record"
	"ingest/internal/table/deadletter"
)

const location = "s3://lake/plant/pumps"

func newTable(t *testing.T, properties iceberg.Properties) table.Metadata {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "my zone", Type: iceberg.PrimitiveTypes.String})
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{1}, FieldID: 1000, Name: "my zone", Transform: iceberg.IdentityTransform{}})
	meta, err := table.NewMetadata(schema, &spec, table.UnsortedSortOrder, location, properties)
	require.NoError(t, err)
	return meta
}

func newFile(t *testing.T, meta table.Metadata, path string) iceberg.DataFile {
	b, err := iceberg.NewDataFileBuilder(meta.PartitionSpec(), iceberg.EntryContentData, path, iceberg.ParquetFile, map[int]any{1000: ""}, nil, nil, 3, 400)
	require.NoError(t, err)
	return b.ColumnSizes(map[int]int64{1: 90}).ValueCounts(map[int]int64{1: 3}).NullValueCounts(map[int]int64{1: 0}).NaNValueCounts(map[int]int64{}).
		LowerBoundValues(map[int][]byte{1: {}}).UpperBoundValues(map[int][]byte{1: []byte("z")}).SplitOffsets([]int64{4}).Build()
}

func packOf(t *testing.T, c Payload, mode string) []byte {
	data, err := c.Pack(mode)
	require.NoError(t, err)
	return data
}

func TestPayloadArrivesUnchanged(t *testing.T) {
	meta, at := newTable(t, nil), time.UnixMilli(1_700_000_000_123).UTC()
	sent := Payload{Files: []iceberg.DataFile{newFile(t, meta, location+"/data/a-00001.parquet")}, Skips: deadletter.Skipped{}, Assigned: true}
	for _, r := range []*record.Record{
		{Topic: "pumps", Partition: 2, Offset: 7, Timestamp: at, Value: []byte{}, Headers: []record.Header{{Key: "null"}, {Key: "empty", Value: []byte{}}}},
		{Topic: "pumps", Timestamp: at, Key: []byte{}, Value: []byte{0xff}},
	} {
		sent.Letters = append(sent.Letters, deadletter.NewLetter(r, "id", record.Reject{Reason: "why", Message: "because"}))
		sent.Skips.Add(r)
	}
	got, err := Unpack(packOf(t, sent, "append"), meta, "append", nil)
	require.NoError(t, err)
	require.Equal(t, sent.Letters, got.Letters)
	require.Equal(t, sent.Skips, got.Skips)
	require.True(t, got.Assigned)
	describe := func(f iceberg.DataFile) []any {
		return []any{f.FilePath(), f.SpecID(), f.Partition(), f.Count(), f.FileSizeBytes(), f.ColumnSizes(), f.ValueCounts(), f.NullValueCounts(), f.LowerBoundValues(), f.UpperBoundValues(), f.SplitOffsets()}
	}
	require.Equal(t, describe(sent.Files[0]), describe(got.Files[0]))
	require.NotNil(t, got.Files[0].LowerBoundValues()[1], "an empty bound must not become null")
}

func TestPartitionValuesKeepTheirTypes(t *testing.T) {
	meta := newTable(t, nil)
	for _, v := range []any{
		nil, true, false, int32(-1), int64(math.MinInt64), float32(-2.5), math.Inf(-1), math.NaN(), math.Copysign(0, -1), int32(0), uuid.Nil,
		iceberg.Date(-1), iceberg.Time(1), iceberg.Timestamp(-1), iceberg.TimestampNano(1),
		"", "a/\xff", []byte{}, []byte{0}, uuid.Max, iceberg.Decimal{Val: decimal128.FromI64(-12345), Scale: 2},
	} {
		b, err := iceberg.NewDataFileBuilder(meta.PartitionSpec(), iceberg.EntryContentData, location+"/data/a.parquet", iceberg.ParquetFile,
			map[int]any{1000: v}, nil, nil, 3, 400)
		require.NoError(t, err)
		got, err := Unpack(packOf(t, Payload{Files: []iceberg.DataFile{b.Build()}}, "append"), meta, "append", nil)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%T %#[1]v", v), fmt.Sprintf("%T %#[1]v", got.Files[0].Partition()[1000]))
	}
}

func TestFilesOutsideTheDataDirectoryAreRefused(t *testing.T) {
	plain, moved := newTable(t, nil), newTable(t, iceberg.Properties{table.WriteDataPathKey: "s3://other/files/"})
	unpack := func(meta table.Metadata, path string) error {
		_, err := Unpack(packOf(t, Payload{Files: []iceberg.DataFile{newFile(t, meta, path)}}, "append"), meta, "append", nil)
		return err
	}
	require.NoError(t, unpack(moved, "s3://other/files/a.parquet"))
	for _, path := range []string{
		"s3://other/files/a.parquet", "/tmp/a.parquet", location + "_old/data/a.parquet", location + "/data/../../valves/data/a.parquet",
		location + "/data/%2e%2e%2fa.parquet", location + `/data/..\a.parquet`, location + "/metadata/a.parquet", location + "/data/a.parquet\n",
	} {
		require.ErrorContains(t, unpack(plain, path), "not in the table's data directory", path)
	}
}

func TestPayloadOfAnotherKindIsRefused(t *testing.T) {
	meta := newTable(t, nil)
	keyless := Payload{Files: []iceberg.DataFile{newFile(t, meta, location+"/data/a.parquet")}}
	key := func(*iceberg.Schema) ([]int, error) { return []int{1}, nil }

	_, err := Unpack(packOf(t, keyless, "append"), meta, "upsert", key)
	require.ErrorContains(t, err, "give all members the same config")
	_, err = Unpack(packOf(t, keyless, "upsert"), meta, "upsert", key)
	require.ErrorContains(t, err, "keys do not match its files")
	whole := packOf(t, keyless, "append")
	for n := range whole {
		_, err = Unpack(whole[:n], meta, "append", nil)
		require.ErrorContains(t, err, "damaged")
	}
}
