package config

import (
	"github.com/apache/iceberg-go"

	"ingest/internal/record/decode"
)

// jsonType stands for the type json until the table's format version is known.
type jsonType struct{ iceberg.StringType }

func (jsonType) String() string { return "json" }

// resolveJSON turns each json in fields into variant, or before format 3 into
// a string whose column says that it holds JSON.
func resolveJSON(fields []iceberg.NestedField, formatVersion int) {
	for i := range fields {
		if resolveJSONType(&fields[i].Type, formatVersion) {
			fields[i].Doc = decode.FreeFormDoc
		}
	}
}

func resolveJSONType(typ *iceberg.Type, formatVersion int) (isText bool) {
	switch t := (*typ).(type) {
	case jsonType:
		if *typ = (iceberg.StringType{}); formatVersion >= 3 {
			*typ = iceberg.VariantType{}
		}
		return formatVersion < 3
	case *iceberg.StructType:
		resolveJSON(t.FieldList, formatVersion)
	case *iceberg.ListType:
		return resolveJSONType(&t.Element, formatVersion)
	case *iceberg.MapType:
		resolveJSONType(&t.KeyType, 2) // a key cannot be a variant
		return resolveJSONType(&t.ValueType, formatVersion)
	}
	return false
}
