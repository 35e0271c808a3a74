package writer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

// partition is a table partition that this Writer has received rows for.
type partition struct {
	// key encodes the partition's values. For each field it has the value's length in four
	// bytes, and then the value in Arrow's layout. A null is the length nullLength alone.
	key    string
	number int   // in the order of their first rows
	cursor int32 // while Write regroups a batch: first its row count, then the new index of its next row

	// The encoder owns the rest.
	runs      int        // while a round is being grouped
	pending   []span     // the rows of this round that are not yet encoded
	fragments []fragment // its rows on disk, which follow file's and precede pending
	file      *file
	hadFile   bool
}

// encoded reports whether all its rows so far are in files.
func (p *partition) encoded() bool { return len(p.pending) == 0 && len(p.fragments) == 0 }

const nullLength = math.MaxUint32

// partitioner assigns rows to partitions. Only Write may call split.
type partitioner struct {
	fields     []partitionField
	partitions map[string]*partition

	key, lastKey []byte
	runs         []run
}

type partitionField struct {
	id     int
	source *column // nil if the value is always null
	result iceberg.Type
	apply  transform
}

func newPartitioner(spec iceberg.PartitionSpec, schema *iceberg.Schema, l *layout) (*partitioner, error) {
	p := &partitioner{partitions: map[string]*partition{}}
	for _, f := range spec.Fields() {
		field, err := newPartitionField(f, schema, l)
		if err != nil {
			return nil, fmt.Errorf("partition field %q: %w: remove it from the table's partition spec", f.Name, err)
		}
		p.fields = append(p.fields, field)
	}
	return p, nil
}

func newPartitionField(f iceberg.PartitionField, schema *iceberg.Schema, l *layout) (partitionField, error) {
	field := partitionField{id: f.FieldID}
	// A transform may be a pointer or a value. Parsing its name always gives the value.
	t, err := iceberg.ParseTransform(f.Transform.String())
	if _, void := t.(iceberg.VoidTransform); void || err != nil {
		return field, err
	}
	i := slices.IndexFunc(l.columns, func(c *column) bool { return c.id == f.SourceID() })
	if i < 0 {
		if typ, _ := schema.FindTypeByID(f.SourceID()); typ == (iceberg.UnknownType{}) {
			return field, nil
		}
		return field, fmt.Errorf("its source, field %d, is not a primitive column of the schema", f.SourceID())
	}
	c := l.columns[i]
	if c.maxRep > 0 {
		return field, fmt.Errorf("its source %q is inside a list or map", c.name)
	}
	field.source, field.result, field.apply = c, t.ResultType(c.typ), newTransform(t, c)
	if field.apply == nil || len(f.SourceIDs) != 1 {
		return field, fmt.Errorf("transform %s cannot be applied to %q of type %s", t, c.name, c.typ)
	}
	return field, nil
}

// split sets b.runs, which are valid until its next call. It returns how many
// partitions are new, and the size of their keys.
func (p *partitioner) split(b *batch) (added, keySize int64) {
	runs := p.runs[:0]
	for row := range int32(b.rows) {
		key := p.key[:0]
		for i := range p.fields {
			key = p.fields[i].appendValue(key, b, row)
		}
		if row > 0 && bytes.Equal(key, p.lastKey) {
			p.key = key
			runs[len(runs)-1].end++
			continue
		}
		p.key, p.lastKey = p.lastKey, key
		part := p.partitions[string(key)]
		if part == nil {
			part = &partition{key: string(key), number: len(p.partitions)}
			p.partitions[part.key] = part
			added++
			keySize += int64(len(key))
		}
		runs = append(runs, run{part, row + 1})
		if len(p.fields) == 0 {
			runs[0].end = int32(b.rows)
			break
		}
	}
	p.runs, b.runs = runs, runs
	return added, keySize
}

func (f *partitionField) appendValue(key []byte, b *batch, row int32) []byte {
	key = binary.LittleEndian.AppendUint32(key, nullLength)
	if f.source == nil {
		return key
	}
	v := &b.views[f.source.index]
	for i := range v.steps {
		if v.steps[i].null(row) {
			return key
		}
	}
	start := len(key)
	if f.source.width > 0 && f.source.arrowWidth == 0 {
		key = append(key, v.boolean(row))
	} else {
		key = f.apply(key, v.value(f.source, row))
	}
	binary.LittleEndian.PutUint32(key[start-4:], uint32(len(key)-start))
	return key
}

// values returns a key's values by field ID, as iceberg-go's manifest writer takes them.
func (p *partitioner) values(key string) map[int]any {
	values := make(map[int]any, len(p.fields))
	rest := []byte(key)
	for _, f := range p.fields {
		n := binary.LittleEndian.Uint32(rest)
		rest = rest[4:]
		values[f.id] = nil
		if n != nullLength {
			values[f.id], rest = partitionValue(f.result, rest[:n:n]), rest[n:]
		}
	}
	return values
}

func partitionValue(t iceberg.Type, v []byte) any {
	switch t := t.(type) {
	case iceberg.BooleanType:
		return v[0] != 0
	case iceberg.Int32Type:
		return int32(integer(v))
	case iceberg.Int64Type:
		return integer(v)
	case iceberg.Float32Type:
		return math.Float32frombits(uint32(integer(v)))
	case iceberg.Float64Type:
		return math.Float64frombits(uint64(integer(v)))
	case iceberg.DateType:
		return iceberg.Date(integer(v))
	case iceberg.TimeType:
		return iceberg.Time(integer(v))
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.Timestamp(integer(v))
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return iceberg.TimestampNano(integer(v))
	case iceberg.StringType:
		return string(v)
	case iceberg.UUIDType:
		return uuid.UUID(v)
	case iceberg.DecimalType:
		return iceberg.Decimal{Val: decimal128.New(integer(v[8:]), uint64(integer(v[:8]))), Scale: t.Scale()}
	}
	return v
}
