package json

import (
	stdjson "encoding/json"
	"errors"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"ingest/internal/record/decode"
)

// CompileSchema reads a JSON Schema, given the texts of its references by name.
// It validates nothing, and leaves to inference whatever has no one clear type.
func CompileSchema(text string, references map[string]string) (*Schema, error) {
	root := parseDocument(text)
	if root == nil {
		return nil, errors.New("it is not JSON, or is nested too deeply")
	}
	c := compiler{Schema: &Schema{dialect: decode.DialectOf(text)}, documents: map[string]*tree{}, forms: map[*tree]*form{}}
	for name, text := range references {
		c.documents[name] = parseDocument(text)
	}
	c.root = c.form(root)
	return c.Schema, nil
}

// tree is a JSON value that keeps the order of its members. Its methods accept nil.
type tree struct {
	document *tree
	raw      []byte
	names    []string
	items    []*tree // an array's elements, or the values of names
}

func parseDocument(text string) *tree {
	var r reader
	b := []byte(strings.TrimPrefix(text, string(byteOrderMark)))
	start := skipSpace(b, 0)
	if r.skip(b, start, 0) < 0 {
		return nil
	}
	root := &tree{}
	r.parseTree(root, root, b, start)
	return root
}

func (r *reader) parseTree(t, document *tree, b []byte, i int) {
	t.document, t.raw = document, b[i:r.skip(b, i, 0)]
	var values []int
	switch b[i] {
	case '{':
		m, _ := r.members("", b, i)
		t.names, values = m.names, m.values
	case '[':
		for i = skipSpace(b, i+1); b[i] != ']'; i = r.nextItem(b, i) {
			values = append(values, i)
		}
	}
	for k, i := range values {
		t.items = append(t.items, &tree{})
		r.parseTree(t.items[k], document, b, i)
	}
}

func (t *tree) get(name string) *tree {
	if t != nil {
		if i := slices.Index(t.names, name); i >= 0 {
			return t.items[i]
		}
	}
	return nil
}

func (t *tree) list() []*tree {
	if t == nil || t.raw[0] != '[' {
		return nil
	}
	return t.items
}

// read fills v, or leaves it alone if t is of another type.
func (t *tree) read(v any) {
	if t != nil {
		_ = stdjson.Unmarshal(t.raw, v)
	}
}

func (t *tree) text() (s string) {
	t.read(&s)
	return s
}

type compiler struct {
	*Schema
	documents map[string]*tree
	forms     map[*tree]*form
}

// target follows a $ref. It fetches nothing.
func (c *compiler) target(from *tree) *tree {
	name, pointer, _ := strings.Cut(from.get("$ref").text(), "#")
	t := from.document
	if name != "" {
		if t = c.documents[name]; t == nil {
			t = c.documents[path.Base(name)]
		}
	}
	pointer, err := url.PathUnescape(pointer)
	if err != nil || pointer != "" && pointer[0] != '/' {
		return nil
	}
	for _, step := range strings.Split(pointer, "/")[1:] {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(t.list()) {
			t = t.items[i]
		} else {
			t = t.get(strings.NewReplacer("~1", "/", "~0", "~").Replace(step))
		}
	}
	return t
}

// resolve passes through references, and through choices between null and one other schema.
func (c *compiler) resolve(t *tree) *tree {
	for range decode.MaxDepth {
		if t.get("properties") != nil {
			return t
		}
		choices := slices.Concat(t.get("oneOf").list(), t.get("anyOf").list(), t.get("allOf").list())
		choices = slices.DeleteFunc(choices, func(choice *tree) bool { return choice.get("type").text() == "null" })
		switch {
		case t.get("$ref") != nil:
			t = c.target(t)
		case len(choices) == 1 && t.get("type") == nil:
			t = choices[0]
		default:
			return t
		}
	}
	return nil
}

// kind returns the one type that a schema allows besides null, or "".
func (t *tree) kind() string {
	kinds := []string{t.get("type").text()}
	for _, item := range t.get("type").list() {
		kinds = append(kinds, item.text())
	}
	kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == "" || kind == "null" })
	slices.Sort(kinds)
	values := t.get("enum").list()
	switch {
	case len(kinds) == 1:
		return kinds[0]
	case slices.Equal(kinds, []string{"integer", "number"}):
		return "number"
	case len(kinds) > 1:
		return "several"
	case t.get("properties") != nil || t.get("allOf") != nil:
		return "object"
	case len(values) > 0 && !slices.ContainsFunc(values, func(v *tree) bool { return v.raw[0] != '"' && v.raw[0] != 'n' }):
		return "string"
	}
	return ""
}

var stringFormats = map[string]iceberg.Type{"date-time": iceberg.TimestampTzType{}, "date": iceberg.DateType{}, "uuid": iceberg.UUIDType{}}

func (c *compiler) form(t *tree) *form {
	if t = c.resolve(t); c.forms[t] != nil {
		return c.forms[t]
	}
	// Confluent's converter for Kafka Connect keeps a logical type's name in the title.
	var parameters map[string]any
	t.get("connect.parameters").read(&parameters)
	if f := c.logical(t.get("title").text(), parameters); f != nil {
		return f
	}
	f := untyped()
	c.forms[t] = f
	switch t.kind() {
	case "boolean":
		f.typ.Primitive = iceberg.BooleanType{}
	case "integer":
		f.typ.Primitive = iceberg.Int64Type{}
	case "number":
		f.typ.Primitive = iceberg.Float64Type{}
	case "several":
		f.typ.Primitive = iceberg.StringType{}
	case "string":
		f.typ.Primitive = iceberg.StringType{}
		if column := stringFormats[t.get("format").text()]; column != nil {
			f.typ.Primitive, c.hasTimes = column, true
		} else if t.get("contentEncoding").text() == "base64" || t.get("connect.type").text() == "bytes" {
			f.typ.Primitive = iceberg.BinaryType{}
		}
	case "array":
		if t.get("prefixItems") == nil {
			f.setList(c.form(t.get("items")))
		}
	case "object":
		f.setStruct()
		c.addProperties(f, t, map[*tree]bool{})
		if values := t.get("additionalProperties"); len(f.fields) == 0 && values != nil && len(values.names) > 0 {
			f.fields = nil
			value := c.form(values)
			if value.typ.Primitive == (iceberg.UnknownType{}) {
				value = primitive(iceberg.VariantType{})
			}
			f.setMap(primitive(iceberg.StringType{}), value)
		}
	}
	return f
}

// addProperties adds those of t and of the schemas that it extends.
func (c *compiler) addProperties(f *form, t *tree, seen map[*tree]bool) {
	if t == nil || seen[t] {
		return
	}
	seen[t] = true
	if t.get("$ref") != nil {
		c.addProperties(f, c.target(t), seen)
	}
	for _, base := range t.get("allOf").list() {
		c.addProperties(f, base, seen)
	}
	if properties := t.get("properties"); properties != nil {
		for i, name := range properties.names {
			f.addField(name, c.form(properties.items[i]))
		}
	}
}
