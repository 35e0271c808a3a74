package sql

import (
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/extensions"
)

// kind is a type without its parameters. Numbers, and times from dateKind on, are in the order in which they widen.
type kind uint8

const (
	unknownKind kind = iota // of a field, until the expression is bound
	nullKind
	booleanKind
	tinyintKind
	smallintKind
	integerKind
	bigintKind
	decimalKind
	floatKind
	doubleKind
	timeKind
	dateKind
	timestampKind
	timestampNsKind
	timestamptzKind
	varcharKind
	jsonKind
	blobKind
	uuidKind
	listKind
	mapKind
	structKind
	opaqueKind // a variant or a geometry, which can only be tested for null and passed on
	anyKind    // of a parameter that takes its argument as it is
)

func (k kind) isInteger() bool { return tinyintKind <= k && k <= bigintKind }
func (k kind) isNumber() bool  { return tinyintKind <= k && k <= doubleKind }
func (k kind) isFloat() bool   { return k == floatKind || k == doubleKind }
func (k kind) isInstant() bool { return dateKind <= k && k <= timestamptzKind }
func (k kind) isText() bool    { return k == varcharKind || k == jsonKind }
func (k kind) isBytes() bool   { return varcharKind <= k && k <= uuidKind }
func (k kind) isNested() bool  { return listKind <= k && k <= opaqueKind }

const maxPrecision = 38

type dataType struct {
	kind             kind
	name             string
	arrow            arrow.DataType
	precision, scale int         // an integer's precision is that of the DECIMAL that holds it
	parts            []*dataType // a list's element, a map's key and value, or a struct's fields
	loose            bool        // text or JSON is from a record without types: see docs/expressions.md
}

var (
	unknownType       = &dataType{kind: unknownKind, name: "a field"}
	anyType           = &dataType{kind: anyKind, name: "ANY"}
	anyListType       = &dataType{kind: listKind, name: "a list"}
	anyDecimalType    = &dataType{kind: decimalKind, name: "DECIMAL"}
	nullType          = &dataType{kind: nullKind, name: "NULL", arrow: arrow.Null}
	booleanType       = &dataType{kind: booleanKind, name: "BOOLEAN", arrow: arrow.FixedWidthTypes.Boolean}
	tinyintType       = &dataType{kind: tinyintKind, name: "TINYINT", arrow: arrow.PrimitiveTypes.Int32, precision: 3}
	smallintType      = &dataType{kind: smallintKind, name: "SMALLINT", arrow: arrow.PrimitiveTypes.Int32, precision: 5}
	integerType       = &dataType{kind: integerKind, name: "INTEGER", arrow: arrow.PrimitiveTypes.Int32, precision: 10}
	bigintType        = &dataType{kind: bigintKind, name: "BIGINT", arrow: arrow.PrimitiveTypes.Int64, precision: 19}
	floatType         = &dataType{kind: floatKind, name: "FLOAT", arrow: arrow.PrimitiveTypes.Float32}
	doubleType        = &dataType{kind: doubleKind, name: "DOUBLE", arrow: arrow.PrimitiveTypes.Float64}
	timeType          = &dataType{kind: timeKind, name: "TIME", arrow: arrow.FixedWidthTypes.Time64us}
	dateType          = &dataType{kind: dateKind, name: "DATE", arrow: arrow.FixedWidthTypes.Date32}
	timestampType     = &dataType{kind: timestampKind, name: "TIMESTAMP", arrow: &arrow.TimestampType{Unit: arrow.Microsecond}}
	timestampNsType   = &dataType{kind: timestampNsKind, name: "TIMESTAMP_NS", arrow: &arrow.TimestampType{Unit: arrow.Nanosecond}}
	timestamptzType   = &dataType{kind: timestamptzKind, name: "TIMESTAMPTZ", arrow: arrow.FixedWidthTypes.Timestamp_us}
	timestamptzNsType = &dataType{kind: timestamptzKind, name: "TIMESTAMPTZ_NS", arrow: arrow.FixedWidthTypes.Timestamp_ns}
	varcharType       = &dataType{kind: varcharKind, name: "VARCHAR", arrow: arrow.BinaryTypes.String}
	looseType         = &dataType{kind: varcharKind, name: "VARCHAR", arrow: arrow.BinaryTypes.String, loose: true}
	jsonType          = &dataType{kind: jsonKind, name: "JSON", arrow: arrow.BinaryTypes.String}
	looseJSONType     = &dataType{kind: jsonKind, name: "JSON", arrow: arrow.BinaryTypes.String, loose: true}
	blobType          = &dataType{kind: blobKind, name: "BLOB", arrow: arrow.BinaryTypes.Binary}
	uuidType          = &dataType{kind: uuidKind, name: "UUID", arrow: extensions.NewUUIDType()}
)

// namedTypes are the types that CAST takes.
var namedTypes = map[string]*dataType{
	"boolean": booleanType, "bool": booleanType, "tinyint": tinyintType, "smallint": smallintType,
	"integer": integerType, "int": integerType, "int4": integerType, "bigint": bigintType, "long": bigintType, "int8": bigintType,
	"decimal": decimalOf(18, 3), "numeric": decimalOf(18, 3), "float": floatType, "real": floatType, "double": doubleType,
	"time": timeType, "date": dateType, "timestamp": timestampType, "datetime": timestampType,
	"timestamp_ns": timestampNsType, "timestamptz": timestamptzType,
	"varchar": varcharType, "text": varcharType, "string": varcharType, "json": jsonType,
	"blob": blobType, "binary": blobType, "bytea": blobType, "uuid": uuidType,
}

func decimalOf(precision, scale int) *dataType {
	return &dataType{
		kind: decimalKind, name: fmt.Sprintf("DECIMAL(%d,%d)", precision, scale), precision: precision, scale: scale,
		arrow: &arrow.Decimal128Type{Precision: int32(precision), Scale: int32(scale)},
	}
}

func (t *dataType) String() string { return t.name }

func (t *dataType) countsNanos() bool { return t == timestampNsType || t == timestamptzNsType }

// is reports whether values of t and u are stored alike and mean the same.
func (t *dataType) is(u *dataType) bool {
	return t.name == u.name && t.loose == u.loose && (!t.kind.isNested() || arrow.TypeEqual(t.arrow, u.arrow))
}

func (t *dataType) public() Type {
	return Type{Arrow: t.arrow, Loose: t == looseType, JSON: t.kind == jsonKind}
}

// String returns the type's name in SQL.
func (t Type) String() string { return t.internal().name }

func (t Type) internal() *dataType {
	switch internal := typeOf(t.Arrow); {
	case internal.kind == varcharKind && t.JSON:
		return looseJSONType
	case internal.kind == varcharKind && t.Loose:
		return looseType
	default:
		return internal
	}
}

var primitiveTypes = []*dataType{
	nullType, booleanType, integerType, bigintType, floatType, doubleType, varcharType, blobType, uuidType,
	timeType, dateType, timestampType, timestampNsType, timestamptzType, timestamptzNsType,
}

func typeOf(t arrow.DataType) *dataType {
	switch t := t.(type) {
	case *arrow.Decimal128Type:
		return decimalOf(int(t.Precision), int(t.Scale))
	case *arrow.FixedSizeBinaryType:
		return blobType
	case *arrow.ListType:
		element := typeOf(t.Elem())
		return &dataType{kind: listKind, name: element.name + "[]", arrow: t, parts: []*dataType{element}}
	case *arrow.MapType:
		key, value := typeOf(t.KeyType()), typeOf(t.ItemType())
		return &dataType{kind: mapKind, name: fmt.Sprintf("MAP(%s, %s)", key, value), arrow: t, parts: []*dataType{key, value}}
	case *arrow.StructType:
		parts, names := make([]*dataType, t.NumFields()), make([]string, t.NumFields())
		for i, field := range t.Fields() {
			parts[i] = typeOf(field.Type)
			names[i] = quoteName(field.Name) + " " + parts[i].name
		}
		return &dataType{kind: structKind, name: "STRUCT(" + strings.Join(names, ", ") + ")", arrow: t, parts: parts}
	}
	for _, primitive := range primitiveTypes {
		if arrow.TypeEqual(primitive.arrow, t) {
			return primitive
		}
	}
	name := t.Name()
	if extension, ok := t.(arrow.ExtensionType); ok {
		name = extension.ExtensionName()
	}
	return &dataType{kind: opaqueKind, name: name, arrow: t}
}
