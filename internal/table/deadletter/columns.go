package deadletter

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

const (
	topicColumn     = "_kafka_topic"
	topicIDColumn   = "_kafka_topic_id"
	partitionColumn = "_kafka_partition"
	offsetColumn    = "_kafka_offset"
	timestampColumn = "_kafka_timestamp"
	keyColumn       = "_kafka_key"
	headersColumn   = "_kafka_headers"
	storedColumn    = "_ingested_at"
	valueColumn     = "value"
	reasonColumn    = "reason"
	errorColumn     = "error"
)

// column is one column of the dead-letter table, with the way to fill it.
type column struct {
	field iceberg.NestedField
	fill  func(b array.Builder, l *Letter, now time.Time)
}

func columns() []column {
	kafka := func(name string) iceberg.NestedField { f, _ := decode.KafkaField(name); return f }
	own := func(name string, t iceberg.Type) iceberg.NestedField { return iceberg.NestedField{Name: name, Type: t} }
	text, binary := iceberg.PrimitiveTypes.String, iceberg.PrimitiveTypes.Binary
	return []column{
		{kafka("topic"), func(b array.Builder, l *Letter, _ time.Time) { appendText(b, l.topic) }},
		{own(topicIDColumn, text), func(b array.Builder, l *Letter, _ time.Time) { appendText(b, l.topicID) }},
		{kafka("partition"), func(b array.Builder, l *Letter, _ time.Time) { b.(*array.Int32Builder).Append(l.partition) }},
		{kafka("offset"), func(b array.Builder, l *Letter, _ time.Time) { b.(*array.Int64Builder).Append(l.offset) }},
		{kafka("timestamp"), func(b array.Builder, l *Letter, _ time.Time) { appendTime(b, l.timestamp) }},
		{kafka("key"), func(b array.Builder, l *Letter, _ time.Time) { appendBytes(b, l.key) }},
		{kafka("headers"), func(b array.Builder, l *Letter, _ time.Time) { appendHeaders(b, l.headers) }},
		{kafka("ingested_at"), func(b array.Builder, _ *Letter, now time.Time) { appendTime(b, now) }},
		{own(valueColumn, binary), func(b array.Builder, l *Letter, _ time.Time) { appendBytes(b, l.value) }},
		{own(reasonColumn, text), func(b array.Builder, l *Letter, _ time.Time) { appendText(b, l.reason) }},
		{own(errorColumn, text), func(b array.Builder, l *Letter, _ time.Time) { appendText(b, l.cause) }},
	}
}

func letterFields() (fields []iceberg.NestedField) {
	for _, c := range columns() {
		fields = append(fields, c.field)
	}
	return fields
}

// ownColumns returns the wanted columns with the field IDs that they have in the stored schema. It leaves out the columns
// that users have added, which stay null.
func ownColumns(name string, wanted []iceberg.NestedField, stored *iceberg.Schema) (*iceberg.Schema, error) {
	foreign := func(why string) error {
		return &checkpoint.Halt{
			Cause:  fmt.Sprintf("%s is not a dead-letter table: %s", name, why),
			Remedy: "rename or drop that table, then restart ingest",
		}
	}
	var fields []iceberg.NestedField
	own := map[int]bool{}
	for _, want := range wanted {
		field, ok := stored.FindFieldByName(want.Name)
		if !ok || field.Required || !sameShape(field.Type, want.Type) {
			return nil, foreign(fmt.Sprintf("it needs an optional column %s of type %s", want.Name, want.Type))
		}
		fields, own[field.ID] = append(fields, field), true
	}
	for _, field := range stored.Fields() {
		if field.Required && !own[field.ID] {
			return nil, foreign(fmt.Sprintf("its column %q is required", field.Name))
		}
	}
	return iceberg.NewSchema(stored.ID, fields...), nil
}

// sameShape compares types without their field IDs.
func sameShape(a, b iceberg.Type) bool {
	x, nested := a.(iceberg.NestedType)
	y, bothNested := b.(iceberg.NestedType)
	if !nested || !bothNested {
		return a.Equals(b)
	}
	return a.Type() == b.Type() &&
		slices.EqualFunc(x.Fields(), y.Fields(), func(f, g iceberg.NestedField) bool { return sameShape(f.Type, g.Type) })
}

func toRows(schema *iceberg.Schema, letters []Letter, now time.Time) (arrow.RecordBatch, error) {
	arrowSchema, err := table.SchemaToArrowSchema(schema, nil, true, false)
	if err != nil {
		return nil, err
	}
	rows := array.NewRecordBuilder(memory.DefaultAllocator, arrowSchema)
	defer rows.Release()
	for i, c := range columns() {
		if c.field.Name == valueColumn { // left to grow, it would take up to twice the values' size
			size := 0
			for j := range letters {
				size += len(letters[j].value)
			}
			rows.Field(i).(*array.BinaryBuilder).ReserveData(size)
		}
		for j := range letters {
			c.fill(rows.Field(i), &letters[j], now)
		}
	}
	return rows.NewRecordBatch(), nil
}

func appendText(b array.Builder, s string) {
	b.(*array.StringBuilder).Append(strings.ToValidUTF8(s, "\uFFFD"))
}

func appendTime(b array.Builder, t time.Time) {
	b.(*array.TimestampBuilder).Append(arrow.Timestamp(t.UnixMicro()))
}

func appendBytes(b array.Builder, value []byte) {
	if value == nil {
		b.AppendNull()
		return
	}
	b.(*array.BinaryBuilder).Append(value)
}

func appendHeaders(b array.Builder, headers []record.Header) {
	list := b.(*array.ListBuilder)
	list.Append(true)
	header := list.ValueBuilder().(*array.StructBuilder)
	for _, h := range headers {
		header.Append(true)
		appendText(header.FieldBuilder(0), h.Key)
		appendBytes(header.FieldBuilder(1), h.Value)
	}
}
