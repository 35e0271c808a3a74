package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Definition describes a table to create.
type Definition struct {
	// Schema may have identifier fields.
	Schema *iceberg.Schema
	// PartitionBy holds columns and transforms: "region", "day(placed_at)",
	// "bucket(16, id)", "truncate(4, a.b)".
	PartitionBy []string
	// SortBy holds the same, each with an optional order: "id", "ts desc nulls first".
	SortBy []string
	// FormatVersion is 2 or 3. Default: 2.
	FormatVersion int
	// Properties are Iceberg table properties. Parquet files default to zstd.
	Properties map[string]string
}

// Validate reports why no table could be created from d. The error wraps ErrRefused.
func (d Definition) Validate() error {
	if _, err := d.draft(); err != nil {
		return invalid{err}
	}
	return nil
}

// invalid is ErrRefused without the word, for messages about a config.
type invalid struct{ error }

func (e invalid) Unwrap() []error { return []error{ErrRefused, e.error} }

// draft builds the new table's metadata, all but its location.
func (d Definition) draft() (table.Metadata, error) {
	if d.Schema == nil || d.Schema.NumFields() == 0 {
		return nil, errors.New("a table needs at least one column")
	}
	for _, id := range d.Schema.IdentifierFieldIDs {
		if !canIdentify(d.Schema.Fields(), id) {
			return nil, identifierError(d.Schema, id)
		}
	}
	schema, err := iceberg.AssignFreshSchemaIDs(d.Schema, nil)
	if err != nil {
		return nil, err
	}
	props, propsErr := d.properties()
	if propsErr == nil && props[table.PropertyFormatVersion] == "2" {
		propsErr = checkV2(schema)
	}
	spec, specErr := partitionSpec(schema, d.PartitionBy)
	order, orderErr := sortOrder(schema, d.SortBy)
	if err := errors.Join(propsErr, specErr, orderErr); err != nil {
		return nil, err
	}
	return table.NewMetadata(schema, &spec, order, "draft", props)
}

func (d Definition) properties() (iceberg.Properties, error) {
	props := iceberg.Properties{table.ParquetCompressionKey: "zstd", createdKey: "true"}
	maps.Copy(props, d.Properties)
	version := cmp.Or(props[table.PropertyFormatVersion], strconv.Itoa(cmp.Or(d.FormatVersion, 2)))
	if d.FormatVersion != 0 && version != strconv.Itoa(d.FormatVersion) {
		return nil, fmt.Errorf("format_version is %d but the property format-version is %q; remove the property", d.FormatVersion, version)
	}
	if version != "2" && version != "3" {
		return nil, fmt.Errorf("format version %q cannot be written; use 2 or 3", version)
	}
	props[table.PropertyFormatVersion] = version
	_, err := metadataCodec(props)
	return props, err
}

func checkV2(schema *iceberg.Schema) error {
	var errs []error
	for id := 1; id <= schema.HighestFieldID(); id++ {
		switch typ, _ := schema.FindTypeByID(id); typ.(type) {
		case iceberg.TimestampNsType, iceberg.TimestampTzNsType, iceberg.VariantType, iceberg.UnknownType, iceberg.GeometryType, iceberg.GeographyType:
			name, _ := schema.FindColumnName(id)
			errs = append(errs, fmt.Errorf("column %q has type %s, which needs format version 3; set format_version: 3 or use another type", name, typ))
		}
	}
	return errors.Join(errs...)
}

func partitionSpec(schema *iceberg.Schema, exprs []string) (iceberg.PartitionSpec, error) {
	var (
		opts  []iceberg.PartitionOption
		errs  []error
		names = map[string]bool{}
		uses  = map[string]string{}
	)
	for _, expr := range exprs {
		t, err := parseTerm(schema, expr)
		if err != nil {
			errs = append(errs, fmt.Errorf("partition_by %q: %w", expr, err))
			continue
		}
		use := fmt.Sprint(t.source, t.transform)
		if _, ok := t.transform.(iceberg.TimeTransform); ok {
			use = fmt.Sprint(t.source, "time")
		}
		if earlier, ok := uses[use]; ok {
			errs = append(errs, fmt.Errorf("partition_by %q: redundant beside %q; keep one", expr, earlier))
			continue
		}
		uses[use] = expr
		name := partitionName(schema, t, names)
		opts = append(opts, iceberg.AddPartitionFieldBySourceID(t.source, name, t.transform, schema, nil))
	}
	spec, err := iceberg.NewPartitionSpecOpts(opts...)
	if err == nil && countDecimals(spec.PartitionType(schema)) > 1 {
		// iceberg-go's manifest writer gives all decimals one Avro name.
		err = errors.New("partition_by: at most one field can have decimal values; use bucket on the others")
	}
	return spec, errors.Join(append(errs, err)...)
}

func countDecimals(partition *iceberg.StructType) (n int) {
	for _, field := range partition.FieldList {
		if _, ok := field.Type.(iceberg.DecimalType); ok {
			n++
		}
	}
	return n
}

// partitionName picks and takes a name that Avro allows and that neither
// another partition field nor another column has, in any letter case.
func partitionName(schema *iceberg.Schema, t term, taken map[string]bool) string {
	column, _ := schema.FindColumnName(t.source)
	base := avroName(column) + t.suffix
	for n, name := 2, base; ; n, name = n+1, fmt.Sprintf("%s_%d", base, n) {
		_, isColumn := schema.FindFieldByNameCaseInsensitive(name)
		if lower := strings.ToLower(name); !taken[lower] && (!isColumn || name == column) {
			taken[lower] = true
			return name
		}
	}
}

var sortPattern = regexp.MustCompile(`(?is)^\s*(.*?)(?:\s+(asc|desc))?(?:\s+nulls\s+(first|last))?\s*$`)

func sortOrder(schema *iceberg.Schema, exprs []string) (table.SortOrder, error) {
	var (
		fields []table.SortField
		errs   []error
	)
	for _, expr := range exprs {
		m := sortPattern.FindStringSubmatch(expr)
		if _, ok := schema.FindFieldByName(expr); ok {
			m = []string{expr, expr, "", ""}
		}
		t, err := parseTerm(schema, m[1])
		if err != nil {
			errs = append(errs, fmt.Errorf("sort_by %q: %w", expr, err))
			continue
		}
		field := table.SortField{SourceIDs: []int{t.source}, Transform: t.transform, Direction: table.SortASC, NullOrder: table.NullsFirst}
		if strings.EqualFold(m[2], "desc") {
			field.Direction, field.NullOrder = table.SortDESC, table.NullsLast
		}
		if m[3] != "" {
			field.NullOrder = table.NullOrder("nulls-" + strings.ToLower(m[3]))
		}
		fields = append(fields, field)
	}
	if len(fields) == 0 || len(errs) > 0 {
		return table.UnsortedSortOrder, errors.Join(errs...)
	}
	return table.NewSortOrder(table.InitialSortOrderID, fields)
}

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

// parseCall returns the transform, its column, and in words the types that it takes.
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
			return term{transform: iceberg.BucketTransform{NumBuckets: int(n)}, suffix: "_bucket"}, column, "no boolean, float or double", nil
		}
		return term{transform: iceberg.TruncateTransform{Width: int(n)}, suffix: "_trunc"}, column, "an int, long, decimal, string or binary", nil
	}
	return t, "", "", fmt.Errorf("unknown transform %q; use year, month, day, hour, bucket or truncate", function)
}

// findColumn finds a column that has one plain value per row.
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

// canIdentify applies Iceberg's rules for identifier fields, which iceberg-go
// does not check. Other engines refuse to load a table that breaks them.
func canIdentify(fields []iceberg.NestedField, id int) bool {
	return slices.ContainsFunc(fields, func(f iceberg.NestedField) bool {
		switch typ := f.Type.(type) {
		case *iceberg.StructType:
			return f.Required && canIdentify(typ.FieldList, id)
		case iceberg.Float32Type, iceberg.Float64Type:
			return false
		case iceberg.PrimitiveType:
			return f.Required && f.ID == id
		}
		return false
	})
}

func identifierError(schema *iceberg.Schema, id int) error {
	name, _ := schema.FindColumnName(id)
	return fmt.Errorf("identifier field %d (%q) must be a required primitive column, not a float or a double, and inside required structs only", id, name)
}
