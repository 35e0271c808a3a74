package compaction

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// label formats a file's partition for messages, such as "region=eu/ts_day=2024-05-01".
func label(meta table.Metadata, f iceberg.DataFile) string {
	var parts []string
	if spec := meta.PartitionSpecByID(int(f.SpecID())); spec != nil {
		values := f.Partition()
		for _, field := range spec.Fields() {
			value := values[field.FieldID]
			if day, ok := value.(iceberg.Date); ok {
				value = day.ToTime().Format(time.DateOnly)
			} else if _, ok := field.Transform.(iceberg.TimeTransform); ok || value == nil {
				value = field.Transform.ToHumanStrType(iceberg.PrimitiveTypes.Int32, asInt32(value))
			}
			parts = append(parts, fmt.Sprint(field.Name, "=", value))
		}
	}
	return strings.Join(parts, "/")
}

// asInt32 converts to int32 the partition values that the Avro decoder returns as int.
func asInt32(value any) any {
	if n, ok := value.(int); ok {
		return int32(n)
	}
	return value
}
