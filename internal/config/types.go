package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
)

// plainTypes has the types that take no arguments, by spec name and SQL alias.
var plainTypes = func() map[string]iceberg.Type {
	byName := map[string]iceberg.Type{}
	for t, aliases := range map[iceberg.Type][]string{
		iceberg.BooleanType{}:       {"bool"},
		iceberg.Int32Type{}:         {"integer", "int32", "smallint", "tinyint"},
		iceberg.Int64Type{}:         {"bigint", "int64"},
		iceberg.Float32Type{}:       {"real", "float32"},
		iceberg.Float64Type{}:       {"double precision", "float64"},
		iceberg.DateType{}:          nil,
		iceberg.TimeType{}:          nil,
		iceberg.TimestampType{}:     {"datetime", "timestamp_ntz", "timestamp without time zone"},
		iceberg.TimestampTzType{}:   {"timestamp_tz", "timestamp_ltz", "timestamp with time zone"},
		iceberg.TimestampNsType{}:   nil,
		iceberg.TimestampTzNsType{}: nil,
		iceberg.StringType{}:        {"text", "varchar", "char", "json", "jsonb"},
		iceberg.UUIDType{}:          nil,
		iceberg.BinaryType{}:        {"bytes", "bytea", "blob", "varbinary"},
		iceberg.UnknownType{}:       nil,
		iceberg.VariantType{}:       nil,
		iceberg.GeometryType{}:      nil,
		iceberg.GeographyType{}:     nil,
	} {
		for _, name := range append(aliases, t.String()) {
			byName[name] = t
		}
	}
	return byName
}()

// parseType reads a type with an optional "not null" after it, and returns a field without a name:
//
//	type  = name [ "(" arguments ")" ] | list<typed> | map<typed, typed> | struct<field, ...>
//	typed = type [ "not null" ]
//	field = name [ ":" ] typed
//
// The type json becomes a variant or, where there is none, a string whose column's doc says that it holds JSON.
func parseType(s string, hasVariant bool) (iceberg.NestedField, error) {
	p := typeParser{rest: s}
	field := p.typed(0, hasVariant)
	if strings.TrimSpace(p.rest) != "" {
		p.fail("there is text after the type")
	}
	return field, p.err
}

// A typeParser keeps its first error, and matches nothing after it.
type typeParser struct {
	rest string
	err  error
}

func token(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?i)^\s*(?:` + pattern + `)`) }

var (
	typeName  = token(`(double\s+precision|timestamp\s+with(?:out)?\s+time\s+zone|[\pL\pN_]+)`)
	arguments = token(`[(\[]([^()\[\]]*)[)\]]`)
	notNull   = token(`not\s+null\b`)
	fieldName = token("(?:`([^`]+)`|\"([^\"]+)\"|([^\\s:,<>]+))\\s*:?")
)

func (p *typeParser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

// match consumes a token, and returns the text of its groups.
func (p *typeParser) match(re *regexp.Regexp) (string, bool) {
	m := re.FindStringSubmatch(p.rest)
	if p.err != nil || m == nil {
		return "", false
	}
	p.rest = p.rest[len(m[0]):]
	return strings.Join(m[1:], ""), true
}

func (p *typeParser) accept(punctuation string) (ok bool) {
	p.rest, ok = strings.CutPrefix(strings.TrimSpace(p.rest), punctuation)
	return ok && p.err == nil
}

func (p *typeParser) expect(punctuation, form string) {
	if !p.accept(punctuation) {
		p.fail("%q is missing; the form is %s", punctuation, form)
	}
}

func (p *typeParser) typed(depth int, hasVariant bool) (f iceberg.NestedField) {
	if depth > maxDepth {
		p.fail("the type nests deeper than %d levels", maxDepth)
	}
	name, ok := p.match(typeName)
	if !ok {
		p.fail("a type's name is missing")
		return f
	}
	switch name = strings.ToLower(strings.Join(strings.Fields(name), " ")); name {
	case "list", "array":
		p.expect("<", "list<T>")
		f = p.typed(depth+1, hasVariant)
		p.expect(">", "list<T>")
		f.Type = &iceberg.ListType{Element: f.Type, ElementRequired: f.Required}
	case "map":
		p.expect("<", "map<K,V>")
		key := p.typed(depth+1, false) // a key cannot be a variant
		p.expect(",", "map<K,V>")
		f = p.typed(depth+1, hasVariant)
		p.expect(">", "map<K,V>")
		f.Type = &iceberg.MapType{KeyType: key.Type, ValueType: f.Type, ValueRequired: f.Required}
	case "struct":
		f.Type = p.structType(depth, hasVariant)
	case "json", "jsonb":
		if f.Type, f.Doc = p.primitive(name), FreeFormDoc; hasVariant {
			f.Type, f.Doc = iceberg.VariantType{}, ""
		}
	default:
		f.Type = p.primitive(name)
	}
	_, f.Required = p.match(notNull)
	if _, unknown := f.Type.(iceberg.UnknownType); unknown && f.Required {
		p.fail("unknown holds only nulls, so it cannot be not null")
	}
	return f
}

func (p *typeParser) structType(depth int, hasVariant bool) iceberg.Type {
	const form = "struct<a: T, b: T>"
	s := &iceberg.StructType{}
	seen := map[string]bool{}
	p.expect("<", form)
	for more := true; more; more = p.accept(",") {
		name, ok := p.match(fieldName)
		if !ok {
			p.fail("a field's name is missing; the form is %s", form)
		}
		if seen[strings.ToLower(name)] {
			p.fail("two fields have the same name, letter case aside")
		}
		seen[strings.ToLower(name)] = true
		field := p.typed(depth+1, hasVariant)
		field.Name = name
		s.FieldList = append(s.FieldList, field)
	}
	p.expect(">", form)
	return s
}

func (p *typeParser) primitive(name string) iceberg.Type {
	text, hasArguments := p.match(arguments)
	if t, ok := plainTypes[name]; ok && !hasArguments {
		return t
	}
	first, second, two := strings.Cut(text, ",")
	first, second = strings.TrimSpace(first), strings.TrimSpace(second)
	size, sizeErr := strconv.Atoi(first)

	var t iceberg.Type
	var err error
	switch name {
	case "decimal", "numeric":
		scale, scaleErr := strconv.Atoi(second)
		if sizeErr == nil && (!two || scaleErr == nil) && size >= 1 && size <= 38 && scale >= 0 && scale <= size {
			return iceberg.DecimalTypeOf(size, scale)
		}
		err = errors.New("the form is decimal(P,S), with a precision P from 1 to 38 and a scale S from 0 to P")
	case "fixed":
		if sizeErr == nil && !two && size >= 1 && size <= 1<<20 {
			return iceberg.FixedTypeOf(size)
		}
		err = errors.New("the form is fixed(N), with a length N from 1 to 1048576")
	case "varchar", "char":
		return iceberg.StringType{} // Iceberg's strings have no length
	case "geometry":
		t, err = iceberg.GeometryTypeOf(strings.TrimSpace(text))
	case "geography":
		if !two {
			second = "spherical"
		}
		t, err = iceberg.GeographyTypeOf(first, second)
	default:
		if plainTypes[name] != nil {
			err = fmt.Errorf("%s takes no arguments", name)
			break
		}
		names := append(slices.Sorted(maps.Keys(plainTypes)), "decimal", "fixed", "list", "map", "struct")
		if best, near := Nearest(name, names); near {
			err = fmt.Errorf("unknown type; did you mean %s?", best)
		} else {
			err = errors.New("unknown type; common ones are boolean, int, long, double, decimal(P,S), date, timestamptz and string")
		}
	}
	if err != nil {
		p.fail("%w", err)
	}
	return t
}
