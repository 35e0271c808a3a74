package decode

import (
	"maps"
	"slices"
	"strings"
)

// One version of a schema may have a union where another has just one of its
// branches. A path that names the branch must reach the values of both.

// branchNames returns the names that t can have as a union's branch.
func branchNames(t *Type) []string {
	if t.Name == "" {
		return nil
	}
	return slices.Compact([]string{t.Name[strings.LastIndexByte(t.Name, '.')+1:], strings.ReplaceAll(t.Name, ".", "_")})
}

// Of returns the rules for a value of type t outside a union, including those whose path names t as a branch.
func (f *Filter) Of(t *Type) *Filter {
	if f == nil || len(f.fields) == 0 {
		return f
	} else if f.paths != nil { // a row inside an envelope
		return f.Root(t)
	} else if t.Name == "" || f.unwrapped {
		return f.ofScalar(t)
	}
	all := f
	for _, name := range branchNames(t) {
		all = all.and(f.asBranch(name, t))
	}
	if t.Kind == List {
		return all.Of(t.Parts[0].Type)
	}
	return all.ofScalar(t)
}

// Root is Of for a whole record. A path of one name matches the whole record only in the same letter case: `email` is
// unlikely to mean every record of the type Email.
func (f *Filter) Root(t *Type) *Filter {
	if f == nil {
		return nil
	}
	all := f
	for _, name := range branchNames(t) {
		branch := f.asBranch(name, t)
		if branch != nil && !slices.Contains(f.paths, name) {
			branch = branch.withOnly(f.only).Inside()
		}
		all = all.and(branch)
	}
	return all
}

// asBranch returns the rules under name, less those that are about a field of t by that name.
func (f *Filter) asBranch(name string, t *Type) *Filter {
	branch := f.Field(name)
	if branch == nil || branch == unlisted || t.Kind != Struct {
		return branch
	}
	own := t.field(name)
	if own == nil {
		return branch
	}
	for own.Kind == List {
		own = own.Parts[0].Type
	}
	return branch.withOnly(f.only).inside(func(name string) bool { return own.field(name) == nil })
}

// field returns the type of the part that answers to a name, or nil.
func (t *Type) field(name string) *Type {
	same := func(other string) bool { return strings.EqualFold(name, other) }
	for _, part := range t.Parts {
		if same(part.Name) || slices.ContainsFunc(part.Aliases, same) {
			return part.Type
		}
	}
	return nil
}

// inside returns the rules for some fields of f, and none for f itself.
func (f *Filter) inside(keep func(name string) bool) *Filter {
	out := &Filter{fields: map[string]*Filter{}, only: f.only, holds: f.holds, opened: f.opened}
	for name, field := range f.fields {
		if keep(name) {
			out.fields[name], out.cuts, out.below = field, out.cuts || field.cuts, out.below|field.below
		}
	}
	return out
}

// inText applies Of at every depth, for a value that is tested as JSON, where types no longer show.
func (f *Filter) inText(t *Type) *Filter {
	for t.Kind == List {
		t = t.Parts[0].Type
	}
	out := *f
	out.fields = maps.Clone(f.fields)
	for name, field := range f.fields {
		part := t.field(name)
		if t.Kind == Map {
			part = t.Parts[1].Type
		}
		if part != nil && field.Tests() {
			out.fields[name] = field.Of(part).inText(part)
		}
	}
	return &out
}

// AsJSON returns the rules for a record of type t that is spelled as JSON, where branches are fields and aliases do not show.
func (f *Filter) AsJSON(t *Type) *Filter { return f.Root(t).asJSON(t, 0) }

func (f *Filter) asJSON(t *Type, depth int) *Filter {
	if f == nil || len(f.fields) == 0 || depth > MaxDepth {
		return f
	} else if t.Kind == List {
		return f.asJSON(t.Parts[0].Type, depth+1)
	}
	out := *f
	out.fields = maps.Clone(f.fields)
	for name, field := range f.fields {
		if t.Kind == Map {
			out.fields[name] = field.Of(t.Parts[1].Type).asJSON(t.Parts[1].Type, depth+1)
		}
	}
	for i, part := range t.Parts {
		if t.Kind == Map || strings.Contains(part.Name, ".") {
			continue
		}
		if rules := f.Part(t, i); rules != nil {
			out.fields[strings.ToLower(part.Name)] = rules.asJSON(part.Type, depth+1)
		}
	}
	return &out
}
