package config

import (
	"strings"

	"github.com/apache/iceberg-go"
)

// fields reads a mapping of column names to types. A nested mapping is a struct.
func (d *decoder) fields(n *node) []iceberg.NestedField {
	if n.kind != mapping {
		d.fail(n, `expected "column: type" lines`)
		return nil
	}
	var fields []iceberg.NestedField
	seen := map[string]*node{}
	for _, c := range n.children {
		if other := seen[strings.ToLower(c.key)]; other != nil {
			d.fail(c, "differs only in letter case from %q on line %d, and query engines cannot tell them apart", other.key, other.line)
		}
		seen[strings.ToLower(c.key)] = c

		field := iceberg.NestedField{Name: c.key}
		switch {
		case c.key == "":
			d.fail(c, "a column needs a name")
		case c.kind == mapping && len(c.children) > 0:
			field.Type = &iceberg.StructType{FieldList: d.fields(c)}
		case c.kind != scalar || c.absent():
			d.fail(c, "expected a type such as long, decimal(12,2) or list<string>, or the fields of a struct")
		default:
			var err error
			if field.Type, field.Required, err = parseType(c.text); err != nil {
				d.fail(c, "%q: %v", c.raw, err)
			}
		}
		fields = append(fields, field)
	}
	return fields
}

func (d *decoder) checkFormatVersion(t Table, schema *node) {
	resolveJSON(t.Schema, t.FormatVersion)
	for _, f := range t.Schema {
		if t.FormatVersion < 3 && needsV3(f.Type) {
			d.fail(schema.get(f.Name), "this type needs format_version: 3")
		}
	}
}

func needsV3(t iceberg.Type) bool {
	switch t := t.(type) {
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType, iceberg.UnknownType,
		iceberg.VariantType, iceberg.GeometryType, iceberg.GeographyType:
		return true
	case iceberg.NestedType:
		for _, f := range t.Fields() {
			if needsV3(f.Type) {
				return true
			}
		}
	}
	return false
}
