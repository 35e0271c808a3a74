package decode

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/config"
)

// Filter is a table's `where`, `drop` and `keep`, as a tree that follows the fields of
// its records. Letter case does not count, a map's keys are field names, and a
// list's elements share the list's node. A nil Filter has no rules at all.
type Filter struct {
	fields map[string]*Filter // by name in lower case
	drop   bool
	cuts   bool   // it or a node below it is dropped
	tests  []test // on this very field
	// only says that it keeps nothing but what `keep` lists inside it, and holds that there is such a thing.
	only, holds bool
	opened      bool // `unwrap` or `unnest` looks inside its value, in ways that cutting cannot follow
	unwrapped   bool // its fields are the row's, so no path names its type
	reshaped    bool // at the root: rows have the fields of a union's branch, and not the branch itself
	// Bit sets of conditions. below has those on this node or under it. Only the root has the other two: nullable has
	// those that null meets, and onDropped those on dropped fields.
	below, nullable, onDropped uint64
	paths                      []string // at the root, as they were written
	computed                   []string // at the root, the names under `columns`
}

type test struct {
	bit     uint64
	values  map[string]bool
	numbers map[string]bool // the values that are numbers, in plainNumber's spelling
}

// NewFilter compiles at most config.MaxConditions conditions, and the paths to drop.
func NewFilter(where []config.Condition, drop []string) *Filter {
	if len(where)+len(drop) == 0 {
		return nil
	}
	root := &Filter{}
	for _, path := range drop {
		root.extend(path, func(f *Filter) { f.cuts = true }).drop = true
	}
	for i, c := range where {
		t := test{bit: 1 << i, values: map[string]bool{}, numbers: map[string]bool{}}
		for _, value := range c.Values {
			t.values[value] = true
			if number, ok := plainNumber(nil, []byte(value)); ok {
				t.numbers[string(number)] = true
			}
		}
		leaf := root.extend(c.Path, func(f *Filter) {
			if f.below |= t.bit; f.drop {
				root.onDropped |= t.bit
			}
		})
		leaf.tests = append(leaf.tests, t)
		if c.Null {
			root.nullable |= t.bit
		}
	}
	return root
}

// extend returns the node at path, and marks each node on the way.
func (f *Filter) extend(path string, mark func(*Filter)) *Filter {
	f.paths = append(f.paths, path)
	mark(f)
	for name := range strings.SplitSeq(strings.ToLower(path), ".") {
		if f.fields == nil {
			f.fields = map[string]*Filter{}
		}
		if f.fields[name] == nil {
			f.fields[name] = &Filter{}
		}
		f = f.fields[name]
		mark(f)
	}
	return f
}

// Field returns the rules for a field, or nil if there are none. A name with
// dots in it counts as the path that it spells.
func (f *Filter) Field(name string) *Filter {
	inside := false // of a dropped field
	for f != nil {
		first, rest, more := strings.Cut(name, ".")
		if field := f.fields[strings.ToLower(first)]; field == nil && f.only {
			f = unlisted
		} else {
			f = field
		}
		if !more {
			break
		}
		name, inside = rest, inside || f.Drops()
	}
	if inside {
		return f.and(&Filter{drop: true, cuts: true})
	}
	return f
}

// Drops reports whether the field is dropped, with all that it holds.
func (f *Filter) Drops() bool { return f != nil && (f.drop || f.only && !f.holds) }

// Cuts reports whether the field, or anything inside it, is dropped.
func (f *Filter) Cuts() bool { return f != nil && (f.cuts || f.only) }

// DropsOnlyFrom reports whether every field that f drops, wholly or in part, is a field of the struct t.
func (f *Filter) DropsOnlyFrom(t *Type) bool {
	for name, field := range f.fields {
		if field.cuts && !slices.ContainsFunc(t.Parts, func(p Part) bool { return strings.EqualFold(p.Name, name) }) {
			return false
		}
	}
	return !f.only
}

// Inside returns the rules for the fields of f and none for f itself, or nil if there are none.
func (f *Filter) Inside() *Filter {
	if f == nil || len(f.fields) == 0 {
		return nil
	}
	return f.inside(func(string) bool { return true })
}

// NamedIn reports whether text that is not valid JSON still seems to hold a dropped field, as `email=…`, `<email>…` or
// a truncated JSON object may.
func (f *Filter) NamedIn(text []byte) bool {
	text = bytes.ToLower(text)
	for name, field := range f.fields {
		for rest, found := text, field.cuts; found; {
			_, rest, found = bytes.Cut(rest, []byte(name))
			if after := bytes.TrimLeft(rest, `"'\ `); len(after) > 0 && strings.IndexByte(":=>", after[0]) >= 0 {
				return true
			}
		}
	}
	return false
}

// ErrUncut refuses a record from which the dropped fields cannot be removed.
var ErrUncut = Advise(CannotDrop, "the dropped fields cannot be taken out of this value",
	"if one is inside text that is not JSON, drop the whole text")

// Tests reports whether a condition looks at the field, or at anything inside it.
func (f *Filter) Tests() bool { return f != nil && f.below != 0 }

// Verdict records which conditions have seen a value in one record, and which were met. Nulls are not reported to it.
type Verdict struct {
	met, seen uint64
}

// Forget clears the results for a field, because the record repeats it and the last value wins.
func (v *Verdict) Forget(f *Filter) {
	v.met &^= f.below
	v.seen &^= f.below
}

// Present notes an object, or another value that equals no text.
func (v *Verdict) Present(f *Filter) {
	for _, t := range f.tests {
		v.seen |= t.bit
	}
}

// Text notes a string or an enum's symbol.
func (v *Verdict) Text(f *Filter, text []byte) {
	for _, t := range f.tests {
		if v.seen |= t.bit; t.values[string(text)] {
			v.met |= t.bit
		}
	}
}

// Bool notes a boolean, which YAML spells in three ways.
func (v *Verdict) Bool(f *Filter, value bool) {
	words := [...]string{"false", "False", "FALSE"}
	if value {
		words = [...]string{"true", "True", "TRUE"}
	}
	for _, word := range words {
		v.Text(f, []byte(word))
	}
}

// Number notes a number that is written in decimal.
func (v *Verdict) Number(f *Filter, text []byte) {
	var buffer [48]byte
	for _, t := range f.tests {
		v.seen |= t.bit
		if number, ok := plainNumber(buffer[:0], text); ok && t.numbers[string(number)] {
			v.met |= t.bit
		}
	}
}

// Add merges the verdict from another pass over the same record.
func (v *Verdict) Add(other Verdict) {
	v.met |= other.met
	v.seen |= other.seen
}

// TrustDropped returns v with the conditions on dropped fields marked as met. It is for a dead letter, which passed
// `where` before those fields were removed. Unless lostAll says that all were removed, a field that the record still
// has is tested as usual, since it is a real value and not a blank.
func (f *Filter) TrustDropped(v Verdict, lostAll bool) Verdict {
	if lostAll {
		v.met |= f.onDropped
	}
	v.met |= f.onDropped &^ v.seen
	return v
}

// Keeps reports whether the record meets every condition of the root f.
func (f *Filter) Keeps(v Verdict) bool { return v.met|f.nullable&^v.seen == f.below }

// plainNumber appends a canonical form of a number, which is the same for 30, 30.0 and 3e1.
func plainNumber(out, text []byte) ([]byte, bool) {
	var n Number
	if !n.parse(text) {
		return nil, false
	}
	for _, ch := range n.text {
		if ch|0x20 == 'e' {
			break
		}
		if ch-'0' <= 9 && (ch != '0' || len(out) > 0) {
			out = append(out, ch)
		}
	}
	digits := bytes.TrimRight(out, "0")
	if len(digits) == 0 {
		return digits, true
	}
	exponent := n.exponent + len(out) - len(digits)
	if n.negative {
		digits = slices.Insert(digits, 0, '-')
	}
	return strconv.AppendInt(append(digits, 'e'), int64(exponent), 10), true
}
