package decode

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// MaxDataKeys limits the columns of an object whose keys look like data, such as {"u1842": 3, "u977": 1}.
const MaxDataKeys = 100

// Filled records that an object had values for n of the existing fields of the struct f.
func (g *Growth) Filled(f *Field, n int) {
	s := g.Unknown(f)
	s.filled = max(s.filled, n)
}

// MergeSampled is Merge for a record without a schema. It also refuses an object that seems to be used as a map, which
// only its keys can show.
func (g *Growth) MergeSampled(record *Growth) error {
	byPath := func(a, b *Field) int { return strings.Compare(a.Path, b.Path) }
	for _, f := range slices.SortedFunc(maps.Keys(record.unknown), byPath) {
		if err := record.unknown[f].checkKeys(f.Path, f.Children, g.unknown[f]); err != nil {
			return err
		}
	}
	return g.Merge(record)
}

// checkKeys refuses new keys that look like data: the object already has many fields (columns, plus those in known),
// and this record shares few of them. A record that is merely wide repeats its keys, or brings them all at once.
func (s *Shape) checkKeys(path string, columns []*Field, known *Shape) error {
	if s == nil {
		return nil
	}
	if known == nil {
		known = &Shape{}
	}
	prefix := path
	if path != "" {
		prefix += "."
	}
	var added []string
	shared := s.filled
	for _, name := range s.names {
		if !known.fields[name].typed() {
			if s.fields[name].typed() {
				added = append(added, name)
			}
			continue
		}
		shared++
		if err := s.fields[name].checkKeys(prefix+name, nil, known.fields[name]); err != nil {
			return err
		}
	}
	if len(added) > 0 && len(columns)+len(known.names) >= MaxDataKeys {
		all, numbered := known.countNames(columns)
		if all >= MaxDataKeys && shared == 0 || numbered >= MaxDataKeys && shared*10 < numbered && slices.ContainsFunc(added, hasDigit) {
			return dataKeysError(path, prefix+added[max(slices.IndexFunc(added, hasDigit), 0)])
		}
	}
	return s.element.checkKeys(path+"[]", nil, known.element)
}

// countNames counts the columns and the typed fields of s, and those of them
// that have a digit in their name.
func (s *Shape) countNames(columns []*Field) (all, numbered int) {
	count := func(name string) {
		if all++; hasDigit(name) {
			numbered++
		}
	}
	for _, c := range columns {
		count(c.source.Name)
	}
	for name, f := range s.fields {
		if f.typed() {
			count(name)
		}
	}
	return all, numbered
}

func hasDigit(name string) bool { return strings.ContainsAny(name, "0123456789") }

func dataKeysError(object, field string) error {
	remedy := "have the producer put them in an object, and declare that as a map under `schema`"
	if object != "" {
		remedy = fmt.Sprintf("declare %q as a map under `schema`, such as map<string, json>, "+
			"and drop or rename its present column", Excerpt([]byte(object)))
	}
	return fmt.Errorf("field %q: the keys here look like data, such as IDs, and no more than %d of those become columns; %s. "+
		"If it is a real field, declare it",
		Excerpt([]byte(field)), MaxDataKeys, remedy)
}
