package avro

import (
	"github.com/apache/iceberg-go"

	"ingest/internal/record/decode"
)

// logicalTypes has those that take no parameters, by encoding and name.
var logicalTypes = map[[2]string]struct {
	op        op
	typ       iceberg.Type
	perSecond int64
}{
	{"string", "uuid"}:                 {opString, iceberg.UUIDType{}, 0},
	{"bytes", "big-decimal"}:           {opBigDecimal, iceberg.StringType{}, 0},
	{"int", "date"}:                    {opDate, iceberg.DateType{}, 0},
	{"int", "time-millis"}:             {opTime, iceberg.TimeType{}, 1e3},
	{"long", "time-micros"}:            {opTime, iceberg.TimeType{}, 1e6},
	{"long", "timestamp-millis"}:       {opTimestamp, iceberg.TimestampTzType{}, 1e3},
	{"long", "timestamp-micros"}:       {opTimestamp, iceberg.TimestampTzType{}, 1e6},
	{"long", "timestamp-nanos"}:        {opTimestamp, iceberg.TimestampTzNsType{}, 1e9},
	{"long", "local-timestamp-millis"}: {opTimestamp, iceberg.TimestampType{}, 1e3},
	{"long", "local-timestamp-micros"}: {opTimestamp, iceberg.TimestampType{}, 1e6},
	{"long", "local-timestamp-nanos"}:  {opTimestamp, iceberg.TimestampNsType{}, 1e9},
}

// withLogicalType applies the schema's logical type to n. As the specification
// asks, one that is unknown or invalid is ignored.
func (n *node) withLogicalType(s object) *node {
	name, _ := s["logicalType"].(string)
	switch logical, known := logicalTypes[[2]string{n.name, name}]; {
	case known && n.size < 0:
		n.op, n.typ.Primitive, n.perSecond = logical.op, logical.typ, logical.perSecond
	case name == "uuid" && n.size == 16:
		n.op, n.typ.Primitive = opUUID, iceberg.UUIDType{}
	case name == "duration" && n.size == 12:
		n.op, n.typ = opDuration, &decode.Type{Kind: decode.Struct}
		for _, unit := range []string{"months", "days", "millis"} {
			n.typ.Parts = append(n.typ.Parts, decode.Part{Name: unit, Type: primitive("long").typ})
		}
	case name == "decimal" && n.op == opBytes:
		precision, scale := integer(s["precision"]), 0
		if s["scale"] != nil {
			scale = integer(s["scale"])
		}
		if precision < 1 || scale < 0 || scale > precision {
			break
		}
		n.op, n.scale, n.typ.Primitive = opDecimal, scale, iceberg.StringType{}
		if precision <= 38 {
			n.typ.Primitive = iceberg.DecimalTypeOf(precision, scale)
		}
	}
	return n
}
