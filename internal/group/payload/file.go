package payload

import (
	"cmp"
	"encoding/gob"
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
)

// file is the wire form of a data file. iceberg-go's own codec is not used: it needs both members to have the same schema,
// and rejects partition fields whose names Avro forbids.
type file struct {
	Path                       string
	Spec                       int32
	Partition                  map[int]any // without the null values
	Rows, Size                 int64
	Sizes, Values, Nulls, NaNs map[int]int64
	Lower, Upper               map[int][]byte
	Splits                     []int64
}

// decimal is the wire form of an iceberg.Decimal, whose digits gob cannot see.
type decimal struct {
	High  int64
	Low   uint64
	Scale int
}

// These are the types of partition values that gob does not know by itself.
func init() {
	for name, value := range map[string]any{
		"date": iceberg.Date(0), "time": iceberg.Time(0), "timestamp": iceberg.Timestamp(0), "timestamp_ns": iceberg.TimestampNano(0),
		"uuid": uuid.UUID{}, "decimal": decimal{},
	} {
		gob.RegisterName(name, value)
	}
}

func packFile(f iceberg.DataFile) file {
	partition := map[int]any{}
	for id, value := range f.Partition() {
		if d, ok := value.(iceberg.Decimal); ok {
			partition[id] = decimal{d.Val.HighBits(), d.Val.LowBits(), d.Scale}
		} else if value != nil {
			partition[id] = value
		}
	}
	return file{
		f.FilePath(), f.SpecID(), partition, f.Count(), f.FileSizeBytes(),
		f.ColumnSizes(), f.ValueCounts(), f.NullValueCounts(), f.NaNValueCounts(),
		f.LowerBoundValues(), f.UpperBoundValues(), f.SplitOffsets(),
	}
}

// fileName matches only names that cannot lead out of a directory, however a reader resolves them.
var fileName = regexp.MustCompile(`^\w[\w-]*\.parquet$`)

func (f file) unpack(meta table.Metadata) (iceberg.DataFile, error) {
	dir := strings.TrimRight(cmp.Or(meta.Properties()[table.WriteDataPathKey], strings.TrimRight(meta.Location(), "/")+"/data"), "/")
	if name, inside := strings.CutPrefix(f.Path, dir+"/"); !inside || !fileName.MatchString(name) {
		return nil, fmt.Errorf("it names %.200q, which is not in the table's data directory", f.Path)
	}
	spec := meta.PartitionSpecByID(int(f.Spec))
	if spec == nil {
		return nil, fmt.Errorf("the table has no partition spec %d", f.Spec)
	}
	partition := map[int]any{}
	for _, field := range spec.Fields() {
		switch value := f.Partition[field.FieldID].(type) {
		case decimal:
			partition[field.FieldID] = iceberg.Decimal{Val: decimal128.New(value.High, value.Low), Scale: value.Scale}
		case []byte:
			partition[field.FieldID] = append([]byte{}, value...) // empty is not null
		default:
			partition[field.FieldID] = value
		}
	}
	b, err := iceberg.NewDataFileBuilder(*spec, iceberg.EntryContentData, f.Path, iceberg.ParquetFile, partition, nil, nil, f.Rows, f.Size)
	if err != nil {
		return nil, err
	}
	// gob decodes an empty slice as nil, which a manifest would store as null.
	for _, bounds := range []map[int][]byte{f.Lower, f.Upper} {
		for id, bound := range bounds {
			bounds[id] = append([]byte{}, bound...)
		}
	}
	return b.ColumnSizes(f.Sizes).ValueCounts(f.Values).NullValueCounts(f.Nulls).NaNValueCounts(f.NaNs).
		LowerBoundValues(f.Lower).UpperBoundValues(f.Upper).SplitOffsets(f.Splits).Build(), nil
}
