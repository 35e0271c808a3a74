package decode

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
)

// HasPaths reports whether any of the fields, at any depth, is config.AfterDot.
func HasPaths(fields ...iceberg.NestedField) bool {
	return slices.ContainsFunc(fields, func(f iceberg.NestedField) bool {
		nested, ok := f.Type.(iceberg.NestedType)
		return f.ID == config.AfterDot || ok && HasPaths(nested.Fields()...)
	})
}

// FitPaths resolves the dotted paths among the declared fields against the known fields. The path a.b is the field b
// of a struct a, unless a is known to be a list, or a known field has the name "a.b".
func FitPaths(declared, known []iceberg.NestedField) (fitted []iceberg.NestedField) {
	for _, d := range declared {
		if object, ok := d.Type.(*iceberg.StructType); ok && HasPaths(d) {
			var inner, flat []iceberg.NestedField
			for _, f := range object.FieldList {
				if name := d.Name + "." + f.Name; f.ID == config.AfterDot && startsAName(name, known) {
					f.Name = name
					flat = append(flat, f)
				} else {
					inner = append(inner, f)
				}
			}
			if fitted = append(fitted, FitPaths(flat, known)...); len(inner) == 0 {
				continue
			}
			d.Type = &iceberg.StructType{FieldList: inner}
		}
		if i := indexOfName(known, d.Name); i >= 0 && HasPaths(d) {
			d.Type = fitType(d.Type, known[i].Type)
		}
		fitted = append(fitted, d)
	}
	return fitted
}

// MistakenForPath returns a declared path, such as cost.usd, that turned out to be one field with a dot in its name,
// or "". That field has a new column (above lastColumnID), and the declared one would stay empty beside it.
func MistakenForPath(declared []iceberg.NestedField, schema *iceberg.Schema, lastColumnID int) string {
	if !HasPaths(declared...) {
		return ""
	}
	paths, _ := Extend(nil, 0, declared)
	for fields := []*Field{Fields(schema)}; len(fields) > 0; fields = append(fields[1:], fields[0].Children...) {
		for _, child := range fields[0].Children {
			name := recordName(child.source)
			path := strings.ReplaceAll(fields[0].PathTo(name), "[]", "")
			if _, isDeclared := paths.FindFieldByNameCaseInsensitive(path); isDeclared && name != child.source.Name &&
				strings.Contains(name, ".") && child.source.ID > lastColumnID {
				return path
			}
		}
	}
	return ""
}

// startsAName reports whether a known field's name is the path, or starts with it and a dot.
func startsAName(path string, known []iceberg.NestedField) bool {
	return slices.ContainsFunc(known, func(f iceberg.NestedField) bool {
		return strings.HasPrefix(strings.ToLower(f.Name)+".", strings.ToLower(path)+".")
	})
}

func fitType(declared, known iceberg.Type) iceberg.Type {
	object, isStruct := declared.(*iceberg.StructType)
	switch known := known.(type) {
	case *iceberg.StructType:
		if isStruct {
			return &iceberg.StructType{FieldList: FitPaths(object.FieldList, known.FieldList)}
		}
	case *iceberg.ListType:
		if list, ok := declared.(*iceberg.ListType); ok {
			return &iceberg.ListType{Element: fitType(list.Element, known.Element), ElementRequired: list.ElementRequired}
		}
		if isStruct && !slices.ContainsFunc(object.FieldList, func(f iceberg.NestedField) bool { return f.ID != config.AfterDot }) {
			return &iceberg.ListType{Element: fitType(declared, known.Element)}
		}
	}
	return declared
}
