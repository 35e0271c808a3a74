package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
)

// term is a transform of a column.
type term struct {
	source    int
	transform iceberg.Transform
	suffix    string // of the partition field's name
}

var callPattern = regexp.MustCompile(`^(\w+)\s*\((.*)\)$`)

func parseTerm(schema *iceberg.Schema, expr string) (term, error) {
	t, column := term{transform: iceberg.IdentityTransform{}}, expr
	var takes string
	if _, isColumn := schema.FindFieldByName(expr); !isColumn {
		if m := callPattern.FindStringSubmatch(strings.TrimSpace(expr)); m != nil {
			var err error
			if t, column, takes, err = parseCall(strings.ToLower(m[1]), m[2]); err != nil {
				return t, err
			}
		}
	}
	field, err := findColumn(schema, column)
	if err != nil {
		return t, err
	}
	if !t.transform.CanTransform(field.Type) {
		return t, fmt.Errorf("column %q has type %s, but %s takes %s; declare the column's type under schema or pick another transform",
			field.Name, field.Type, t.transform, cmp.Or(takes, "a plain value"))
	}
	t.source = field.ID
	return t, nil
}

// parseCall parses a transform such as bucket(16, id). It returns the transform, its
// column's name and, for error messages, a description of the types that it takes.
func parseCall(function, args string) (t term, column, takes string, err error) {
	const dates = "a date or a timestamp"
	switch function {
	case "identity":
		return term{transform: iceberg.IdentityTransform{}}, args, "", nil
	case "year", "years":
		return term{transform: iceberg.YearTransform{}, suffix: "_year"}, args, dates, nil
	case "month", "months":
		return term{transform: iceberg.MonthTransform{}, suffix: "_month"}, args, dates, nil
	case "day", "days", "date":
		return term{transform: iceberg.DayTransform{}, suffix: "_day"}, args, dates, nil
	case "hour", "hours", "date_hour":
		return term{transform: iceberg.HourTransform{}, suffix: "_hour"}, args, "a timestamp", nil
	case "bucket", "truncate":
		number, column, _ := strings.Cut(args, ",")
		if _, err := strconv.Atoi(strings.TrimSpace(number)); err != nil {
			number, column = column, number
		}
		n, err := strconv.ParseInt(strings.TrimSpace(number), 10, 32)
		if err != nil || n < 1 || column == "" {
			return t, "", "", fmt.Errorf("%s takes a positive number and a column, as in %[1]s(16, id)", function)
		}
		if function == "bucket" {
			t = term{transform: iceberg.BucketTransform{NumBuckets: int(n)}, suffix: "_bucket"}
			return t, column, "no boolean, float or double", nil
		}
		t = term{transform: iceberg.TruncateTransform{Width: int(n)}, suffix: "_trunc"}
		return t, column, "an int, long, decimal, string or binary", nil
	}
	return t, "", "", fmt.Errorf("unknown transform %q; use year, month, day, hour, bucket or truncate", function)
}

// findColumn finds a primitive column outside lists and maps.
func findColumn(schema *iceberg.Schema, name string) (iceberg.NestedField, error) {
	field, ok := schema.FindFieldByName(name)
	if !ok {
		name = strings.Trim(strings.TrimSpace(name), "`\"")
		field, ok = schema.FindFieldByName(name)
	}
	if !ok {
		field, ok = schema.FindFieldByNameCaseInsensitive(name)
	}
	if !ok {
		var names []string
		for _, f := range schema.Fields() {
			names = append(names, strconv.Quote(f.Name))
		}
		if len(names) > 20 {
			names = append(names[:20], "…")
		}
		return field, fmt.Errorf("there is no column %q; declare it under schema or use one of %s", name, strings.Join(names, ", "))
	}
	if !isPlain(schema.Fields(), field.ID) {
		return field, fmt.Errorf("column %q has no single plain value per row; use a primitive column outside lists and maps", name)
	}
	return field, nil
}

func isPlain(fields []iceberg.NestedField, id int) bool {
	return slices.ContainsFunc(fields, func(f iceberg.NestedField) bool {
		if s, ok := f.Type.(*iceberg.StructType); ok {
			return isPlain(s.FieldList, id)
		}
		_, primitive := f.Type.(iceberg.PrimitiveType)
		return primitive && f.ID == id
	})
}
