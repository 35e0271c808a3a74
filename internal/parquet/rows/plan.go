package rows

import (
	"cmp"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
)

const maxDepth = 250 // a level must fit a byte

// fileField is a field of a Parquet file's own schema.
type fileField struct {
	*element
	levels
	index    int // of the first column at or below it
	children []*fileField
}

func (s *fileField) group() bool    { return len(s.children) > 0 || !s.Type.Valid }
func (s *fileField) repeated() bool { return s.Repetition == format.Repeated }

func (s *fileField) is(converted deprecated.ConvertedType) bool {
	return s.Converted.Valid && s.Converted.V == converted
}

// parseSchema makes a tree of a footer's elements.
func parseSchema(elements []element) (root *fileField, err error) {
	columns := 0
	var parse func(at levels, depth int) *fileField
	parse = func(at levels, depth int) *fileField {
		if len(elements) == 0 || depth > maxDepth {
			err = errors.New("its schema is damaged or nested too deeply")
			return nil
		}
		s := &fileField{element: &elements[0], levels: at, index: columns}
		elements = elements[1:]
		if depth > 0 && s.Repetition != format.Required {
			s.def++
		}
		if depth > 0 && s.repeated() {
			s.rep, s.slot = s.rep+1, s.def
		}
		for i := int32(0); i < s.Children && err == nil; i++ {
			s.children = append(s.children, parse(s.levels, depth+1))
		}
		if !s.group() {
			columns++
		}
		return s
	}
	root = parse(levels{}, 0)
	return root, err
}

// plan says how to read the wanted schema from files that share one Parquet schema.
type plan struct {
	elements []element
	root     *node
	leaves   []*leaf // in the file's order
	missing  []missingField

	mapping  map[int][]iceberg.MappedField // by the ID of the parent
	complete bool
	headers  *headers
}

// missingField is a field that the file lacks.
type missingField struct {
	field iceberg.NestedField
	node  *node
}

const rootID = -1

func indexMapping(index map[int][]iceberg.MappedField, parent int, fields []iceberg.MappedField) {
	index[parent] = fields
	for _, f := range fields {
		if f.FieldID != nil {
			indexMapping(index, *f.FieldID, f.Fields)
		}
	}
}

func (p *plan) compile(schema *iceberg.Schema, out *Column) error {
	root, err := parseSchema(p.elements)
	if err != nil {
		return err
	}
	p.root = &node{out: out}
	p.root.children, err = p.fields("", rootID, schema.Fields(), root, out)
	slices.SortFunc(p.leaves, func(a, b *leaf) int { return cmp.Compare(a.index, b.index) })
	return err
}

// fields matches a struct's fields with a group's, by ID.
func (p *plan) fields(prefix string, id int, fields []iceberg.NestedField, group *fileField, out *Column) ([]*node, error) {
	byID := make(map[int]*fileField, len(group.children))
	for _, s := range group.children {
		if s.ID.Valid {
			byID[int(s.ID.V)] = s
		}
	}
	if len(byID) == 0 {
		if len(p.mapping[id]) == 0 {
			return nil, unsupported("its columns have no field IDs, " +
				"and the table property schema.name-mapping.default does not give them any: set it")
		}
		byName := make(map[string]*fileField, len(group.children))
		for _, s := range group.children {
			byName[s.Name] = s
		}
		for _, m := range p.mapping[id] {
			for _, name := range m.Names {
				if s := byName[name]; s != nil && m.FieldID != nil {
					byID[*m.FieldID] = s
				}
			}
		}
	}
	nodes := make([]*node, len(fields))
	for i, f := range fields {
		s, c := byID[f.ID], &out.children[i]
		var err error
		switch {
		case s == nil && p.complete:
			err = unsupported("it lacks column %q", prefix+f.Name)
		case s == nil:
			nodes[i] = &node{name: prefix + f.Name, required: f.Required, out: c}
			p.missing = append(p.missing, missingField{f, nodes[i]})
		case s.repeated(): // a list in the oldest layout, which has no group around it
			nodes[i], err = p.list(prefix+f.Name, f, group.levels, s, s, c)
		default:
			nodes[i], err = p.field(prefix+f.Name, f, s, c)
		}
		if err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func (p *plan) field(name string, f iceberg.NestedField, s *fileField, out *Column) (n *node, err error) {
	n = &node{name: name, required: f.Required, out: out, levels: s.levels}
	if _, null := s.Logical.Value.(*format.NullType); null {
		n.constant = []byte{packedNull}
		return n, nil
	}
	wraps := len(s.children) == 1 && s.children[0].repeated()
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		if !s.group() || s.is(deprecated.List) || s.is(deprecated.Map) {
			return nil, mismatch(name, f.Type, s)
		}
		n.children, err = p.fields(name+".", f.ID, t.FieldList, s, out)
	case *iceberg.ListType:
		if !wraps {
			return nil, mismatch(name, f.Type, s)
		}
		return p.list(name, f, s.levels, s.children[0], listElement(s, t), out)
	case *iceberg.MapType:
		if !wraps || len(s.children[0].children) != 2 {
			return nil, mismatch(name, f.Type, s)
		}
		pair := s.children[0]
		entries := &node{name: name, out: &out.children[0], levels: pair.levels}
		n.elements, n.children = pair.levels, []*node{entries}
		if entries.children, err = p.parts(name, pair.children, entries.out, t.KeyField(), t.ValueField()); err == nil {
			err = p.chooseLeaf(entries, pair)
		}
	case iceberg.VariantType:
		parts := slices.SortedFunc(slices.Values(s.children), func(a, b *fileField) int { return cmp.Compare(a.Name, b.Name) })
		if len(parts) != 2 || parts[0].Name != "metadata" || parts[1].Name != "value" {
			return nil, unsupported("column %q is a shredded variant, which cannot be read", name)
		}
		n.children, err = p.parts(name, parts, out,
			iceberg.NestedField{Name: "metadata", Type: iceberg.BinaryType{}, Required: true},
			iceberg.NestedField{Name: "value", Type: iceberg.BinaryType{}, Required: true})
	default:
		convert := newConversion(f.Type, s)
		if convert == nil {
			return nil, mismatch(name, f.Type, s)
		}
		n.leaf = p.addLeaf(name, s)
		n.leaf.convert, n.leaf.out, n.leaf.dictionary = convert, out, newColumn(out.typ)
	}
	if err != nil {
		return nil, err
	}
	return n, p.chooseLeaf(n, s)
}

// parts matches fields by position.
func (p *plan) parts(name string, parts []*fileField, out *Column, fields ...iceberg.NestedField) (nodes []*node, err error) {
	nodes = make([]*node, len(fields))
	for i, f := range fields {
		if parts[i].repeated() {
			return nil, mismatch(name+"."+f.Name, f.Type, parts[i])
		}
		if nodes[i], err = p.field(name+"."+f.Name, f, parts[i], &out.children[i]); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// listElement applies Parquet's rules for the lists of older writers, in which
// the repeated field is itself the element.
func listElement(list *fileField, t *iceberg.ListType) *fileField {
	repeated := list.children[0]
	if len(repeated.children) != 1 || repeated.children[0].repeated() {
		return repeated
	}
	only := repeated.children[0]
	if only.ID.Valid && int(only.ID.V) == t.ElementID {
		return only
	}
	if repeated.Name == "array" || repeated.Name == list.Name+"_tuple" || repeated.ID.Valid && int(repeated.ID.V) == t.ElementID {
		return repeated
	}
	return only
}

func (p *plan) list(name string, f iceberg.NestedField, at levels, repeated, element *fileField, out *Column) (*node, error) {
	t, ok := f.Type.(*iceberg.ListType)
	if !ok {
		return nil, mismatch(name, f.Type, repeated)
	}
	child, err := p.field(name+".element", t.ElementField(), element, &out.children[0])
	if err != nil {
		return nil, err
	}
	n := &node{name: name, required: f.Required, out: out, levels: at, elements: repeated.levels, children: []*node{child}}
	return n, p.chooseLeaf(n, repeated)
}

// chooseLeaf sets n.leaf to a leaf below n, whose levels show n's nulls and list
// lengths. If no leaf below n is wanted, it adds one that is read only for its levels.
func (p *plan) chooseLeaf(n *node, s *fileField) error {
	for _, child := range n.children {
		n.leaf = cmp.Or(n.leaf, child.leaf)
	}
	if n.leaf != nil {
		return nil
	}
	for s.group() {
		if len(s.children) == 0 {
			return unsupported("column %q is stored as an empty group", n.name)
		}
		s = s.children[0]
	}
	n.leaf = p.addLeaf(n.name, s)
	return nil
}

func (p *plan) addLeaf(name string, s *fileField) *leaf {
	l := &leaf{name: name, index: s.index, physical: s.Type.V, maxDef: s.def, maxRep: s.rep, headers: p.headers}
	switch l.physical {
	case format.Int32, format.Float:
		l.width = 4
	case format.Int64, format.Double:
		l.width = 8
	case format.Int96:
		l.width = 12
	case format.FixedLenByteArray:
		l.width = int(s.Length)
	}
	p.leaves = append(p.leaves, l)
	return l
}

func mismatch(name string, want iceberg.Type, s *fileField) error {
	have := "a group"
	if !s.group() {
		have = s.Type.V.String()
	}
	if s.Logical.Value != nil {
		have += " " + s.Logical.String()
	}
	if s.repeated() {
		have = "a list of " + have
	}
	return unsupported("column %q is stored as %s, which cannot be read as %s", name, have, want)
}
