package mapping

import (
	"fmt"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/record/decode"
	"ingest/internal/shape/sql"
)

// EventTimePath returns the field indexes that lead to column. For "a.b" they are a's index in the schema and b's in a.
// It returns a halt if column is set, and is not a timestamp or date column of schema.
func EventTimePath(schema *iceberg.Schema, column string) ([]int, error) {
	if column == "" {
		return nil, nil
	}
	field, found := schema.FindFieldByName(column)
	path := pathTo(schema.Fields(), field.ID)
	if !found || path == nil {
		return nil, &checkpoint.Halt{
			Cause:  fmt.Sprintf("event_time is %q, and the table has no such column outside lists and maps", column),
			Remedy: "correct it, or declare that column as timestamptz under `schema`, then send SIGHUP or restart ingest",
		}
	}
	switch field.Type.(type) {
	case iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType, iceberg.DateType:
		return path, nil
	}
	return nil, &checkpoint.Halt{
		Cause: fmt.Sprintf("event_time is %q, whose type is %s and not a timestamp or a date", column, field.Type),
		Remedy: "name another column; or, if the table does not exist yet, declare this one as timestamptz under `schema`; " +
			"then send SIGHUP or restart ingest",
	}
}

// computedEventTime returns the column of `event_time`, if an expression of a known type fills it. Other computed columns appear
// with their first value, but a table cannot start without this one.
func computedEventTime(cfg config.Table) (fields []iceberg.NestedField) {
	for _, c := range cfg.Columns {
		if e, err := sql.Parse(c.SQL); c.Name == cfg.EventTime && err == nil {
			if typ, known := e.Type(); known {
				if field, ok := (decode.ComputedColumn{Name: c.Name, Type: decode.NewValueType(typ)}).Field(); ok {
					fields = append(fields, field)
				}
			}
		}
	}
	return fields
}

func pathTo(fields []iceberg.NestedField, id int) []int {
	for i, field := range fields {
		if field.ID == id {
			return []int{i}
		}
		if inner, ok := field.Type.(*iceberg.StructType); ok {
			if path := pathTo(inner.FieldList, id); path != nil {
				return append([]int{i}, path...)
			}
		}
	}
	return nil
}
