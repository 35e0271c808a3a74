package rows

import (
	"fmt"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Beside returns a DataFile builder for a new file in the same partition spec and partition as existing.
func Beside(meta table.Metadata, existing iceberg.DataFile, content iceberg.ManifestEntryContent,
	path string, format iceberg.FileFormat, rows, size int64) (*iceberg.DataFileBuilder, error) {
	spec := meta.PartitionSpecByID(int(existing.SpecID()))
	if spec == nil {
		return nil, fmt.Errorf("%s has partition spec %d, which the table lacks", existing.FilePath(), existing.SpecID())
	}
	return iceberg.NewDataFileBuilder(*spec, content, path, format, existing.Partition(), nil, nil, rows, size)
}

// Move returns a builder for a copy of f's DataFile, with its metrics, in the partition spec and
// partition of existing. f comes from an unpartitioned writer. The file itself is not touched.
func Move(meta table.Metadata, f, existing iceberg.DataFile, content iceberg.ManifestEntryContent) (*iceberg.DataFileBuilder, error) {
	b, err := Beside(meta, existing, content, f.FilePath(), f.FileFormat(), f.Count(), f.FileSizeBytes())
	if err != nil {
		return nil, err
	}
	return b.ColumnSizes(f.ColumnSizes()).ValueCounts(f.ValueCounts()).NullValueCounts(f.NullValueCounts()).
		NaNValueCounts(f.NaNValueCounts()).LowerBoundValues(f.LowerBoundValues()).UpperBoundValues(f.UpperBoundValues()).
		SplitOffsets(f.SplitOffsets()), nil
}
