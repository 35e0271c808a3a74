package decode

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// MaxConditions is how many paths a table's `where` may test.
const MaxConditions = 64

// Condition asks that the field at Path hold one of Values or, with Null, nothing.
type Condition struct {
	Path   string
	Values []string
	Null   bool
}

// Filter is a table's `where` and `drop`, as a tree that follows the fields of
// its records. Letter case does not count, a map's keys are field names, and a
// list's elements share the list's node. A nil Filter has no rules at all.
type Filter struct {
	fields map[string]*Filter // by name in lower case
	drop   bool
	cuts   bool   // it or a node below it is dropped
	tests  []test // on this very field
	// Sets of conditions, a bit for each: those on this node or below it, and,
	// at the root, those that null meets and those on dropped fields.
	below, nullable, blind uint64
	paths                  []string // at the root, as they were written
}

type test struct {
	bit     uint64
	values  map[string]bool
	numbers map[string]bool // the values that are numbers, in plainNumber's spelling
}

// NewFilter compiles at most MaxConditions conditions, and the paths to drop.
func NewFilter(where []Condition, drop []string) *Filter {
	if len(where)+len(drop) == 0 {
		return nil
	}
	root := &Filter{}
	for _, path := range drop {
		root.extend(path, func(s *Filter) { s.cuts = true }).drop = true
	}
	for i, c := range where {
		t := test{bit: 1 << i, values: map[string]bool{}, numbers: map[string]bool{}}
		for _, value := range c.Values {
			t.values[value] = true
			if number, ok := plainNumber(nil, []byte(value)); ok {
				t.numbers[string(number)] = true
			}
		}
		leaf := root.extend(c.Path, func(s *Filter) {
			if s.below |= t.bit; s.drop {
				root.blind |= t.bit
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
func (s *Filter) extend(path string, mark func(*Filter)) *Filter {
	s.paths = append(s.paths, path)
	mark(s)
	for name := range strings.SplitSeq(strings.ToLower(path), ".") {
		if s.fields == nil {
			s.fields = map[string]*Filter{}
		}
		if s.fields[name] == nil {
			s.fields[name] = &Filter{}
		}
		s = s.fields[name]
		mark(s)
	}
	return s
}

// Field returns the rules for a field, or nil if there are none. A name with
// dots in it counts as the path that it spells.
func (s *Filter) Field(name string) *Filter {
	inside := false // of a dropped field
	for s != nil {
		first, rest, more := strings.Cut(name, ".")
		if s = s.fields[strings.ToLower(first)]; !more {
			break
		}
		name, inside = rest, inside || s.Drops()
	}
	if inside {
		return s.and(&Filter{drop: true, cuts: true})
	}
	return s
}

// Drops reports whether the field is dropped, with all that it holds.
func (s *Filter) Drops() bool { return s != nil && s.drop }

// Cuts reports whether the field, or anything inside it, is dropped.
func (s *Filter) Cuts() bool { return s != nil && s.cuts }

// DropsOnlyFrom reports whether the struct t has every field that is dropped, or has drops inside it.
func (s *Filter) DropsOnlyFrom(t *Type) bool {
	for name, field := range s.fields {
		if field.cuts && !slices.ContainsFunc(t.Parts, func(p Part) bool { return strings.EqualFold(p.Name, name) }) {
			return false
		}
	}
	return true
}

// Inside returns the rules for the fields of s and none for s itself, or nil if there are none.
func (s *Filter) Inside() *Filter {
	if s == nil || len(s.fields) == 0 {
		return nil
	}
	return s.inside(func(string) bool { return true })
}

// NamedIn reports whether text that is not JSON seems to hold a dropped field all
// the same, as `email=…`, `<email>…` and the start of a JSON object do.
func (s *Filter) NamedIn(text []byte) bool {
	text = bytes.ToLower(text)
	for name, field := range s.fields {
		for rest, found := text, field.cuts; found; {
			_, rest, found = bytes.Cut(rest, []byte(name))
			if after := bytes.TrimLeft(rest, `"'\ `); len(after) > 0 && strings.IndexByte(":=>", after[0]) >= 0 {
				return true
			}
		}
	}
	return false
}

// ErrUncut refuses a record in which a dropped field cannot be told from the others.
var ErrUncut = Refuse(CannotDrop, "the dropped fields cannot be taken out of this value; if one is inside text that is not JSON, drop the whole text")

// Tests reports whether a condition looks at the field, or at anything inside it.
func (s *Filter) Tests() bool { return s != nil && s.below != 0 }

// Verdict gathers what one record's values say to the conditions. A value that
// is null is not reported to it.
type Verdict struct {
	met, seen uint64
}

// Forget takes back what a field said, because the record gives it once more.
func (v *Verdict) Forget(s *Filter) {
	v.met &^= s.below
	v.seen &^= s.below
}

// Present notes an object, or another value that equals no text.
func (v *Verdict) Present(s *Filter) {
	for _, t := range s.tests {
		v.seen |= t.bit
	}
}

// Text notes a string or an enum's symbol.
func (v *Verdict) Text(s *Filter, text []byte) {
	for _, t := range s.tests {
		if v.seen |= t.bit; t.values[string(text)] {
			v.met |= t.bit
		}
	}
}

// Bool notes a boolean, which YAML spells in three ways.
func (v *Verdict) Bool(s *Filter, value bool) {
	words := [...]string{"false", "False", "FALSE"}
	if value {
		words = [...]string{"true", "True", "TRUE"}
	}
	for _, word := range words {
		v.Text(s, []byte(word))
	}
}

// Number notes a number that is written in decimal.
func (v *Verdict) Number(s *Filter, text []byte) {
	var buffer [48]byte
	for _, t := range s.tests {
		v.seen |= t.bit
		if number, ok := plainNumber(buffer[:0], text); ok && t.numbers[string(number)] {
			v.met |= t.bit
		}
	}
}

// Add takes in what another reading of the same record said.
func (v *Verdict) Add(other Verdict) {
	v.met |= other.met
	v.seen |= other.seen
}

// TrustDropped returns v with the conditions on dropped fields met, for a record
// that was judged before it lost those. Unless it has lost all that s drops, a
// field that it has is its own and not the blank of a dropped one.
func (s *Filter) TrustDropped(v Verdict, lostAll bool) Verdict {
	if lostAll {
		v.met |= s.blind
	}
	v.met |= s.blind &^ v.seen
	return v
}

// Keeps reports whether the record meets every condition of the root s.
func (s *Filter) Keeps(v Verdict) bool { return v.met|s.nullable&^v.seen == s.below }

// plainNumber appends the one spelling that all of 30, 30.0 and 3e1 have.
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
