package decode

import (
	"maps"
	"slices"
)

// Cutter is a [Writer] that can take dropped fields out of a payload.
type Cutter interface {
	// Cut appends payload without the fields that f drops. The payload must already have been read without a failure.
	Cut(out []byte, f *Filter, payload []byte) ([]byte, bool)
}

// Part returns the rules for part i of t. A field also answers to its former
// names, and a path may name a union's branch or pass over it.
func (f *Filter) Part(t *Type, i int) *Filter {
	if f == nil || t.Kind == List {
		return f
	} else if t.Kind == OneOf && (f.unwrapped || f.reshaped) {
		return f.Of(t.Parts[i].Type)
	}
	part := f.Field(t.Parts[i].Name)
	for _, alias := range t.Parts[i].Aliases {
		part = part.and(f.Field(alias))
	}
	if t.Kind == OneOf {
		return part.and(f).ofScalar(t.Parts[i].Type)
	}
	return part.Of(t.Parts[i].Type)
}

// Find returns the types that a path of `where` or `drop` leads to in records of type t.
func (t *Type) Find(path string) (found []*Type) {
	var visit func(t *Type, f *Filter, depth int)
	visit = func(t *Type, f *Filter, depth int) {
		if f.Drops() {
			found = append(found, t)
		}
		if f.Cuts() && depth < MaxDepth && t.Kind != Map {
			for i, part := range t.Parts {
				visit(part.Type, f.Part(t, i), depth+1)
			}
		}
	}
	visit(t, NewFilter(nil, []string{path}).Root(t), 0)
	return found
}

// and returns the rules of both: it drops what either has under `drop`, and keeps what either has under `keep`.
func (f *Filter) and(other *Filter) *Filter {
	if f == nil {
		return other
	} else if other == nil || other == unlisted {
		return f
	} else if f == unlisted {
		return other
	} else if f.only != other.only {
		f, other = f.withOnly(false), other.withOnly(false)
	}
	both := &Filter{
		fields: map[string]*Filter{}, drop: f.drop || other.drop, cuts: f.cuts || other.cuts,
		only: f.only, holds: f.holds || other.holds, opened: f.opened || other.opened, unwrapped: f.unwrapped || other.unwrapped,
		tests: slices.Concat(f.tests, other.tests), below: f.below | other.below,
	}
	maps.Copy(both.fields, f.fields)
	for name, field := range other.fields {
		both.fields[name] = field.and(f.fields[name])
	}
	return both
}

// mark returns t with the parts that f drops marked, so that they get no column.
func (f *Filter) mark(t *Type) *Type { return f.Root(t).marked(t, 0) }

func (f *Filter) marked(t *Type, depth int) *Type {
	if !f.Cuts() || depth > MaxDepth || t.Kind != Struct && t.Kind != List && t.Kind != OneOf {
		return t
	}
	marked := *t
	marked.Parts = slices.Clone(t.Parts)
	for i := range marked.Parts {
		if part, rules := &marked.Parts[i], f.Part(t, i); rules.Drops() || f.Drops() {
			part.dropped = true
		} else {
			part.Type = rules.marked(part.Type, depth+1)
		}
	}
	return &marked
}

// Probe checks that payloads follow their schemas, and renders as JSON only the values that `where` tests. It serves
// one goroutine.
type Probe struct {
	filter *Filter
	test   func(f *Filter, text []byte)
	row    Row
	roots  map[Writer]*Slot
}

// NewProbe returns a Probe that hands those values to test.
func NewProbe(f *Filter, test func(f *Filter, text []byte)) *Probe {
	return &Probe{filter: f, test: test, roots: map[Writer]*Slot{}}
}

// Read returns nil if the payload follows its schema.
func (p *Probe) Read(w Writer, payload []byte) *Refusal {
	if p.roots[w] == nil {
		p.roots[w] = p.slot(newBinder(Options{}), w.Type(), p.filter.Root(w.Type()))
	}
	p.row.begin()
	w.Read(&p.row, p.roots[w], payload)
	return p.row.refusal
}

func (p *Probe) slot(b *binder, t *Type, f *Filter) *Slot {
	switch {
	case !f.Tests():
		return b.detached(t, toNothing)
	case t.Kind == List, t.Kind == OneOf, t.Kind == Struct && len(f.tests) == 0:
		slot := &Slot{mode: toNothing, typ: t}
		for i, part := range t.Parts {
			slot.parts = append(slot.parts, p.slot(b, part.Type, f.Part(t, i)))
		}
		return slot
	}
	slot, f := *b.detached(t, toText), f.inText(t)
	slot.probe = func(text []byte) { p.test(f, text) }
	return &slot
}
