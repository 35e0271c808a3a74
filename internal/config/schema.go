package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
)

// fields reads a mapping of column names to types. A nested mapping declares a struct, and so does a dotted name such
// as order.total.
func (d *decoder) fields(n *node, hasVariant bool) []iceberg.NestedField {
	if n.kind != mapping {
		d.fail(n, `expected "column: type" lines`)
		return nil
	}
	var fields []iceberg.NestedField
	seen := map[string]*node{}
	for _, c := range n.children {
		if other := seen[strings.ToLower(c.key)]; other != nil {
			d.fail(c, "differs only in letter case from %q on line %d, and query engines cannot tell them apart", other.key, other.line)
			continue
		}
		seen[strings.ToLower(c.key)] = c

		switch field, err := parseType(c.text, hasVariant); {
		case c.key == "":
			d.fail(c, "a column needs a name")
		case c.kind == mapping && len(c.children) > 0:
			field = iceberg.NestedField{Type: &iceberg.StructType{FieldList: d.fields(c, hasVariant)}}
			fields = d.declare(c, fields, d.atPath(c, c.key, field))
		case c.kind != scalar || c.absent():
			d.fail(c, "expected a type such as long, decimal(12,2) or list<string>, or the fields of a struct")
		case err != nil:
			d.fail(c, "%q: %v", c.raw, err)
		default:
			fields = d.declare(c, fields, d.atPath(c, c.key, field))
		}
	}
	return fields
}

// pathStep matches one step of a path, such as `items[].`: a bare or quoted name, a [] for each level of list, and the
// dot after it.
var pathStep = regexp.MustCompile("^(?:\"([^\"]+)\"|`([^`]+)`|([^.\\[]+))((?:\\[\\])*)(\\.|$)")

// atPath names a field. A path makes nested columns: order.total becomes a struct order with a field total.
func (d *decoder) atPath(n *node, path string, field iceberg.NestedField) iceberg.NestedField {
	field.Name = path
	step := pathStep.FindStringSubmatch(path)
	if step == nil {
		if strings.Contains(n.key, ".") {
			d.fail(n, "is not a field's path, such as order.total or items[].price; "+quoteDots, n.key)
		}
		return field
	}
	if step[5] == "." {
		inner := d.atPath(n, path[len(step[0]):], field)
		inner.ID = AfterDot
		field = iceberg.NestedField{Type: &iceberg.StructType{FieldList: []iceberg.NestedField{inner}}}
	} else if step[4] != "" {
		return field // as in a form's field tags[], the brackets are part of the name
	}
	for range len(step[4]) / len("[]") {
		field.Type = &iceberg.ListType{Element: field.Type}
	}
	field.Name = step[1] + step[2] + step[3]
	return field
}

const quoteDots = `write a name that has a dot in two pairs of quotes, as in '"%s"'`

// declare adds a field to fields. If a struct of that name is already there, it merges the two.
func (d *decoder) declare(n *node, fields []iceberg.NestedField, field iceberg.NestedField) []iceberg.NestedField {
	i := slices.IndexFunc(fields, func(f iceberg.NestedField) bool { return strings.EqualFold(f.Name, field.Name) })
	if i < 0 {
		return append(fields, field)
	}
	have, haveLists := structIn(fields[i].Type)
	more, moreLists := structIn(field.Type)
	switch {
	case have != nil && more != nil:
		for _, f := range more.FieldList {
			have.FieldList = d.declare(n, have.FieldList, f)
		}
		if more.FieldList = have.FieldList; moreLists > haveLists {
			fields[i].Type = field.Type
		}
		fields[i].Required = fields[i].Required || field.Required
	case have != nil || more != nil:
		d.fail(n, "%q is declared both as no struct and with a field inside it; remove one, or "+quoteDots, field.Name, "a.b")
	default:
		d.fail(n, "declares %q more than once; remove one", field.Name)
	}
	return fields
}

// structIn unwraps any lists around t, and returns the struct inside (or nil) and the number of lists.
func structIn(t iceberg.Type) (_ *iceberg.StructType, lists int) {
	for list, ok := t.(*iceberg.ListType); ok; list, ok = t.(*iceberg.ListType) {
		t, lists = list.Element, lists+1
	}
	object, _ := t.(*iceberg.StructType)
	return object, lists
}

func (d *decoder) checkFormatVersion(t Table, schema *node) {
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
		return slices.ContainsFunc(t.Fields(), func(f iceberg.NestedField) bool { return needsV3(f.Type) })
	}
	return false
}
