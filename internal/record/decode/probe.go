package decode

import (
	"maps"
	"slices"
)

// Cutter is a [Writer] that can take dropped fields out of a payload.
type Cutter interface {
	// Cut appends a payload that has been read without a failure, less what s drops.
	Cut(out []byte, s *Filter, payload []byte) ([]byte, bool)
}

// Part returns the rules for part i of t. A field also answers to its former
// names, and a path may name a union's branch or pass over it.
func (s *Filter) Part(t *Type, i int) *Filter {
	if s == nil || t.Kind == List {
		return s
	}
	part := s.Field(t.Parts[i].Name)
	for _, alias := range t.Parts[i].Aliases {
		part = part.and(s.Field(alias))
	}
	if t.Kind == OneOf {
		return part.and(s)
	}
	return part.Of(t.Parts[i].Type)
}

// Find returns the types that a path of `where` or `drop` leads to in records of type t.
func (t *Type) Find(path string) (found []*Type) {
	var visit func(t *Type, s *Filter, depth int)
	visit = func(t *Type, s *Filter, depth int) {
		if s.Drops() {
			found = append(found, t)
		}
		if s.Cuts() && depth < MaxDepth && t.Kind != Map {
			for i, part := range t.Parts {
				visit(part.Type, s.Part(t, i), depth+1)
			}
		}
	}
	visit(t, NewFilter(nil, []string{path}).Root(t), 0)
	return found
}

// and returns the rules of both.
func (s *Filter) and(other *Filter) *Filter {
	if s == nil {
		return other
	} else if other == nil {
		return s
	}
	both := &Filter{
		fields: map[string]*Filter{}, drop: s.drop || other.drop, cuts: s.cuts || other.cuts,
		tests: slices.Concat(s.tests, other.tests), below: s.below | other.below,
	}
	maps.Copy(both.fields, s.fields)
	for name, field := range other.fields {
		both.fields[name] = field.and(s.fields[name])
	}
	return both
}

// mark returns t with the parts that s drops marked, so that they get no column.
func (s *Filter) mark(t *Type) *Type { return s.Root(t).marked(t, 0) }

func (s *Filter) marked(t *Type, depth int) *Type {
	if !s.Cuts() || depth > MaxDepth || t.Kind != Struct && t.Kind != List && t.Kind != OneOf {
		return t
	}
	marked := *t
	marked.Parts = slices.Clone(t.Parts)
	for i := range marked.Parts {
		if part, rules := &marked.Parts[i], s.Part(t, i); rules.Drops() || s.Drops() {
			part.dropped = true
		} else {
			part.Type = rules.marked(part.Type, depth+1)
		}
	}
	return &marked
}

// Probe checks that payloads follow their schemas, and spells as JSON just the
// values that conditions look at. It serves one goroutine.
type Probe struct {
	filter *Filter
	test   func(s *Filter, text []byte)
	row    Row
	roots  map[Writer]*Slot
}

// NewProbe returns a Probe that hands those values to test.
func NewProbe(s *Filter, test func(s *Filter, text []byte)) *Probe {
	return &Probe{filter: s, test: test, roots: map[Writer]*Slot{}}
}

// Read returns nil or a *Refusal.
func (p *Probe) Read(w Writer, payload []byte) error {
	if p.roots[w] == nil {
		p.roots[w] = p.slot(newBinder(Options{}), w.Type(), p.filter.Root(w.Type()))
	}
	p.row.begin()
	if w.Read(&p.row, p.roots[w], payload); p.row.refusal != nil {
		return p.row.refusal
	}
	return nil
}

func (p *Probe) slot(b *binder, t *Type, s *Filter) *Slot {
	switch {
	case !s.Tests():
		return b.detached(t, toNothing)
	case t.Kind == List, t.Kind == OneOf, t.Kind == Struct && len(s.tests) == 0:
		slot := &Slot{mode: toNothing, typ: t}
		for i, part := range t.Parts {
			slot.parts = append(slot.parts, p.slot(b, part.Type, s.Part(t, i)))
		}
		return slot
	}
	slot, s := *b.detached(t, toText), s.inText(t)
	slot.probe = func(text []byte) { p.test(s, text) }
	return &slot
}
