package live

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/apache/iceberg-go"
)

// Partition identifies one partition of one spec.
type Partition struct {
	Spec   int32
	Values string
}

// PartitionOf returns a file's Partition. Equal values give equal Partitions, even if they have different
// Go types, as they do in manifests from before and after a type promotion, or from two engines.
func PartitionOf(f iceberg.DataFile) Partition {
	if read, ok := f.(interface{ known() Partition }); ok {
		return read.known()
	}
	var key []byte
	values := f.Partition()
	for _, id := range slices.Sorted(maps.Keys(values)) {
		switch v := reflect.ValueOf(values[id]); {
		case !v.IsValid():
		case v.CanInt():
			key = fmt.Appendf(key, "%d=%d,", id, v.Int())
		case v.CanFloat():
			key = fmt.Appendf(key, "%d=%v,", id, v.Float())
		case v.Kind() == reflect.String:
			key = fmt.Appendf(key, "%d=%q,", id, v.String())
		case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
			key = fmt.Appendf(key, "%d=%d,", id, values[id])
		default:
			key = fmt.Appendf(key, "%d=%v,", id, values[id])
		}
	}
	return Partition{f.SpecID(), string(key)}
}
