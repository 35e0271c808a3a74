package json

import (
	"bytes"
	"unsafe"

	"ingest/internal/record/decode"
)

// FilterScanner applies a table's `where`, `drop` and `keep` to JSON. It serves one goroutine.
type FilterScanner struct {
	// Verdict has the results of `where` for the last record. Scan clears it first.
	Verdict decode.Verdict

	syntax
	cuts []span // in order

	described *Schema // of the last record that had one
	rules     *decode.Filter
}

// span is a part of the JSON to leave out, or to replace.
type span struct {
	from, to   int
	with       []byte
	uncuttable bool // it is a string that has a dropped field, but is not JSON
}

// Scan returns a record's JSON without the dropped members, or nil if it has
// none. It follows paths into strings that hold JSON.
func (s *FilterScanner) Scan(f *decode.Filter, value []byte) (cut []byte, err *decode.Refusal) {
	s.Verdict, s.cuts = decode.Verdict{}, s.cuts[:0]
	i := skipSpace(value, len(value)-len(bytes.TrimPrefix(value, byteOrderMark)))
	if at(value, i) != '{' || len(value) > decode.MaxRecordSize || skipSpace(value, s.value(f, value, i, 0, false)) != len(value) {
		return nil, Check(value)
	}
	return s.apply(value)
}

// apply returns b with the cuts made, or nil if there are none.
func (s *FilterScanner) apply(b []byte) (cut []byte, err *decode.Refusal) {
	if len(s.cuts) == 0 {
		return nil, nil
	}
	from := 0
	cut = make([]byte, 0, len(b))
	for _, span := range s.cuts {
		if span.uncuttable {
			return nil, decode.ErrUncut
		}
		cut, from = append(append(cut, b[from:span.from]...), span.with...), span.to
	}
	return append(cut, b[from:]...), nil
}

// CutText returns a field's text, which may hold JSON, without the fields that f drops inside it.
// It reports false if one seems to be there, and the text is not JSON.
func CutText(f *decode.Filter, text []byte) ([]byte, bool) {
	cut, err := new(FilterScanner).inText(f.Inside(), text, 0)
	if f.HidesScalars() && (err != nil || !startsNested(text)) {
		return nil, true
	} else if cut == nil {
		cut = text
	}
	return cut, err == nil
}

// startsNested reports whether text starts as an object or an array does.
func startsNested(text []byte) bool {
	text = bytes.TrimPrefix(text, byteOrderMark)
	ch := at(text, skipSpace(text, 0))
	return ch == '{' || ch == '['
}

var null = []byte("null")

// inText is Scan for the content of a string.
func (s *FilterScanner) inText(f *decode.Filter, text []byte, depth int) (cut []byte, err *decode.Refusal) {
	var inner FilterScanner
	i := skipSpace(text, len(text)-len(bytes.TrimPrefix(text, byteOrderMark)))
	if depth < decode.MaxDepth && skipSpace(text, inner.value(f, text, i, depth+1, false)) == len(text) {
		s.Verdict.Add(inner.Verdict)
		return inner.apply(text)
	}
	if f.HidesScalars() || f.NamedIn(text) {
		return nil, decode.ErrUncut
	}
	return nil, nil
}

// text tests the string b[from:to], and applies the filter to any JSON inside it.
func (s *FilterScanner) text(f *decode.Filter, b []byte, from, to, depth int) {
	text, ok := s.unquote(b[from:to], escaped)
	if ok {
		s.Verdict.Text(f, text)
	} else {
		s.Verdict.Present(f)
	}
	inside := f.Inside()
	if inside == nil {
		return
	}
	switch cut, err := s.inText(inside, text, depth); {
	case f.HidesScalars() && (err != nil || !startsNested(text)):
		s.cuts = append(s.cuts, span{from: from, to: to, with: null})
	case err != nil || !ok && inside.Cuts():
		s.cuts = append(s.cuts, span{from: from, to: to, uncuttable: true})
	case cut != nil:
		s.cuts = append(s.cuts, span{from: from, to: to, with: decode.AppendQuoted(nil, cut)})
	}
}

// ScanDescribed is Scan for a value that may have a schema. The rules apply to the value as the table stores it, which
// is its plain form (see Schema.Plain), and cut is in that form too. Each call must have the same f.
func (s *FilterScanner) ScanDescribed(f *decode.Filter, schema *Schema, value []byte) (cut []byte, err *decode.Refusal) {
	if schema == nil {
		return s.Scan(f, value)
	}
	if schema != s.described {
		s.described, s.rules = schema, f.AsJSON(schema.Type())
	}
	f = s.rules
	plain, refusal := schema.Plain(value)
	if refusal == nil {
		return s.Scan(f, plain)
	}
	// The value that cannot be made plain may be in a dropped field, so cut first and try again.
	if cut, err = s.Scan(f, value); err != nil || cut == nil {
		return nil, refusal
	}
	if plain, refusal = schema.Plain(cut); refusal != nil {
		return nil, refusal
	}
	whole := s.Verdict
	if cut, err = s.Scan(f, plain); cut == nil {
		cut = plain
	}
	s.Verdict.Add(whole)
	return cut, err
}

// Test adds one valid JSON value, for which f has the rules, to the verdict.
func (s *FilterScanner) Test(f *decode.Filter, text []byte) {
	s.value(f, text, 0, 0, true)
	s.cuts = s.cuts[:0]
}

// value reads the value at b[i]. Inside a list, any element may meet a condition.
func (s *FilterScanner) value(f *decode.Filter, b []byte, i, depth int, inList bool) int {
	if i < 0 {
		return -1
	}
	ch := at(b, i)
	if f != nil && (ch == '{' || ch == '[') {
		if depth >= decode.MaxDepth {
			return -1
		}
		if ch == '[' {
			return s.list(f, b, i, depth+1)
		}
		s.Verdict.Present(f)
		return s.object(f, b, i, depth+1, inList)
	}
	end := s.skip(b, i, depth)
	if end >= 0 && ch != '"' && ch != 'n' && f.HidesScalars() {
		s.cuts = append(s.cuts, span{from: i, to: end, with: null})
	}
	switch {
	case end < 0 || f == nil:
	case ch == '"':
		s.text(f, b, i, end, depth)
	case !f.Tests() || ch == 'n':
	case ch == 't' || ch == 'f':
		s.Verdict.Bool(f, ch == 't')
	default:
		s.Verdict.Number(f, b[i:end])
	}
	return end
}

func (s *FilterScanner) list(f *decode.Filter, b []byte, i, depth int) int {
	if i = skipSpace(b, i+1); at(b, i) == ']' {
		return i + 1
	}
	for {
		switch i = skipSpace(b, s.value(f, b, i, depth, true)); at(b, i) {
		case ',':
			i = skipSpace(b, i+1)
		case ']':
			return i + 1
		default:
			return -1
		}
	}
}

func (s *FilterScanner) object(f *decode.Filter, b []byte, i, depth int, inList bool) int {
	if i = skipSpace(b, i+1); at(b, i) == '}' {
		return i + 1
	}
	for kept, previous := false, 0; at(b, i) == '"'; {
		end, t := scanString(b, i)
		if end < 0 {
			return -1
		}
		name, ok := s.unquote(b[i:end], t)
		if !ok {
			name = b[i:end]
		}
		field := f.Field(unsafe.String(unsafe.SliceData(name), len(name)))
		if field != nil && !inList {
			s.Verdict.Forget(field) // of a repeated key, the last counts
		}
		cuts, rules := len(s.cuts), field
		if field.Drops() && !field.Tests() {
			rules = nil // nothing inside it matters
		}
		end = s.value(rules, b, afterColon(b, end), depth, inList)
		next := skipSpace(b, end)
		last := at(b, next) == '}'
		if !last && at(b, next) != ',' {
			return -1
		}
		// Remove a member together with the comma before it, or else with the one after it.
		switch {
		case !field.Drops():
			kept = true
		case kept:
			s.cuts = append(s.cuts[:cuts], span{from: previous, to: end})
		case last:
			s.cuts = append(s.cuts[:cuts], span{from: i, to: end})
		default:
			s.cuts = append(s.cuts[:cuts], span{from: i, to: next + 1})
		}
		if last {
			return next + 1
		}
		previous, i = end, skipSpace(b, next+1)
	}
	return -1
}
