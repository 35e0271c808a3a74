package payload

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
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
	Partition                  map[int]value
	Rows, Size                 int64
	Sizes, Values, Nulls, NaNs map[int]int64
	Lower, Upper               map[int][]byte
	Splits                     []int64
}

func packFile(f iceberg.DataFile) (out file, err error) {
	out = file{
		f.FilePath(), f.SpecID(), map[int]value{}, f.Count(), f.FileSizeBytes(),
		f.ColumnSizes(), f.ValueCounts(), f.NullValueCounts(), f.NaNValueCounts(),
		f.LowerBoundValues(), f.UpperBoundValues(), f.SplitOffsets(),
	}
	for id, v := range f.Partition() {
		if out.Partition[id], err = packValue(v); err != nil {
			break
		}
	}
	return out, err
}

// fileName matches only names that cannot lead out of a directory, however a reader resolves them.
var fileName = regexp.MustCompile(`^\w[\w-]*\.parquet$`)

func (f file) unpack(meta table.Metadata) (_ iceberg.DataFile, err error) {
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
		if partition[field.FieldID], err = f.Partition[field.FieldID].unpack(); err != nil {
			return nil, err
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

// value is a partition value with its Go type.
type value struct {
	Kind   kind
	Number int64
	Bytes  []byte
}

type kind uint8

// The kinds are sent by number, so new ones go at the end.
const (
	null kind = iota
	boolean
	integer32
	integer64
	floating32
	floating64
	date
	timeOfDay
	timestamp
	timestampNano
	text
	opaque
	identifier
	decimal
)

func packValue(v any) (value, error) {
	switch v := v.(type) {
	case nil:
		return value{}, nil
	case bool:
		if v {
			return value{boolean, 1, nil}, nil
		}
		return value{boolean, 0, nil}, nil
	case int32:
		return value{integer32, int64(v), nil}, nil
	case int64:
		return value{integer64, v, nil}, nil
	case float32:
		return value{floating32, int64(math.Float32bits(v)), nil}, nil
	case float64:
		return value{floating64, int64(math.Float64bits(v)), nil}, nil
	case iceberg.Date:
		return value{date, int64(v), nil}, nil
	case iceberg.Time:
		return value{timeOfDay, int64(v), nil}, nil
	case iceberg.Timestamp:
		return value{timestamp, int64(v), nil}, nil
	case iceberg.TimestampNano:
		return value{timestampNano, int64(v), nil}, nil
	case string:
		return value{text, 0, []byte(v)}, nil
	case []byte:
		return value{opaque, 0, v}, nil
	case uuid.UUID:
		return value{identifier, 0, v[:]}, nil
	case iceberg.Decimal:
		high := binary.BigEndian.AppendUint64(nil, uint64(v.Val.HighBits()))
		return value{decimal, int64(v.Scale), binary.BigEndian.AppendUint64(high, v.Val.LowBits())}, nil
	}
	return value{}, fmt.Errorf("cannot send a partition value of type %T", v)
}

func (v value) unpack() (any, error) {
	switch v.Kind {
	case null:
		return nil, nil
	case boolean:
		return v.Number != 0, nil
	case integer32:
		return int32(v.Number), nil
	case integer64:
		return v.Number, nil
	case floating32:
		return math.Float32frombits(uint32(v.Number)), nil
	case floating64:
		return math.Float64frombits(uint64(v.Number)), nil
	case date:
		return iceberg.Date(v.Number), nil
	case timeOfDay:
		return iceberg.Time(v.Number), nil
	case timestamp:
		return iceberg.Timestamp(v.Number), nil
	case timestampNano:
		return iceberg.TimestampNano(v.Number), nil
	case text:
		return string(v.Bytes), nil
	case opaque:
		return append([]byte{}, v.Bytes...), nil
	case identifier:
		return uuid.FromBytes(v.Bytes)
	case decimal:
		if len(v.Bytes) == 16 {
			high, low := int64(binary.BigEndian.Uint64(v.Bytes)), binary.BigEndian.Uint64(v.Bytes[8:])
			return iceberg.Decimal{Val: decimal128.New(high, low), Scale: int(v.Number)}, nil
		}
	}
	return nil, errors.New("it has a partition value that cannot be read")
}
