package json

import (
	"bytes"

	"ingest/internal/record/decode"
)

// Sifter applies a table's `where` and `drop` to JSON. It serves one goroutine.
type Sifter struct {
	// Verdict gathers what the values say. Sift clears it first.
	Verdict decode.Verdict

	syntax
	cuts []span // in order
}

// span is a part of the JSON to leave out, or to replace.
type span struct {
	from, to int
	with     []byte
	stuck    bool // it is a string that has a dropped field, but is not JSON
}

// Sift returns a record's JSON without the dropped members, or nil if it has
// none. It follows paths into strings that hold JSON. The error is a *decode.Refusal.
func (f *Sifter) Sift(s *decode.Filter, value []byte) (cut []byte, err error) {
	f.Verdict, f.cuts = decode.Verdict{}, f.cuts[:0]
	i := skipSpace(value, len(value)-len(bytes.TrimPrefix(value, byteOrderMark)))
	if at(value, i) != '{' || len(value) > decode.MaxRecordSize || skipSpace(value, f.value(s, value, i, 0, false)) != len(value) {
		var r reader
		r.check(value)
		return nil, &decode.Refusal{Reason: r.reason, Message: r.message}
	}
	return f.apply(value)
}

// apply returns b with the cuts made, or nil if there are none.
func (f *Sifter) apply(b []byte) (cut []byte, err error) {
	if len(f.cuts) == 0 {
		return nil, nil
	}
	from := 0
	cut = make([]byte, 0, len(b))
	for _, span := range f.cuts {
		if span.stuck {
			return nil, decode.ErrUncut
		}
		cut, from = append(append(cut, b[from:span.from]...), span.with...), span.to
	}
	return append(cut, b[from:]...), nil
}

// CutText returns a field's text, which may hold JSON, without the fields that s drops inside it.
// It reports false if one seems to be there, and the text is not JSON.
func CutText(s *decode.Filter, text []byte) ([]byte, bool) {
	cut, err := new(Sifter).inText(s.Inside(), text, 0)
	if cut == nil {
		cut = text
	}
	return cut, err == nil
}

// inText is Sift for the content of a string.
func (f *Sifter) inText(s *decode.Filter, text []byte, depth int) (cut []byte, err error) {
	var inner Sifter
	i := skipSpace(text, len(text)-len(bytes.TrimPrefix(text, byteOrderMark)))
	if depth < decode.MaxDepth && skipSpace(text, inner.value(s, text, i, depth+1, false)) == len(text) {
		f.Verdict.Add(inner.Verdict)
		return inner.apply(text)
	}
	if s.NamedIn(text) {
		return nil, decode.ErrUncut
	}
	return nil, nil
}

// text reads the string b[from:to].
func (f *Sifter) text(s *decode.Filter, b []byte, from, to, depth int) {
	text, ok := f.unquote(b[from:to], escaped)
	if ok {
		f.Verdict.Text(s, text)
	} else {
		f.Verdict.Present(s)
	}
	inside := s.Inside()
	if inside == nil {
		return
	}
	if cut, err := f.inText(inside, text, depth); err != nil || !ok && inside.Cuts() {
		f.cuts = append(f.cuts, span{from: from, to: to, stuck: true})
	} else if cut != nil {
		f.cuts = append(f.cuts, span{from: from, to: to, with: decode.AppendQuoted(nil, cut)})
	}
}

// SiftDescribed is Sift for a value that may have a schema. The rules apply to
// the value as it lands, so to its plain form, and what is cut is in that form.
func (f *Sifter) SiftDescribed(s *decode.Filter, schema *Schema, value []byte) (cut []byte, err error) {
	if schema == nil {
		return f.Sift(s, value)
	}
	plain, refusal := schema.Plain(value)
	if refusal == nil {
		return f.Sift(s, plain)
	}
	// What has no plain form may be in a dropped field.
	if cut, err = f.Sift(s, value); err != nil || cut == nil {
		return nil, refusal
	}
	if plain, refusal = schema.Plain(cut); refusal != nil {
		return nil, refusal
	}
	whole := f.Verdict
	if cut, err = f.Sift(s, plain); cut == nil {
		cut = plain
	}
	f.Verdict.Add(whole)
	return cut, err
}

// Test adds one valid JSON value, for which s has the rules, to the verdict.
func (f *Sifter) Test(s *decode.Filter, text []byte) {
	f.value(s, text, 0, 0, true)
	f.cuts = f.cuts[:0]
}

// value reads the value at b[i]. Inside a list, any element may meet a condition.
func (f *Sifter) value(s *decode.Filter, b []byte, i, depth int, inList bool) int {
	if i < 0 {
		return -1
	}
	ch := at(b, i)
	if s != nil && (ch == '{' || ch == '[') {
		if depth >= decode.MaxDepth {
			return -1
		}
		if ch == '[' {
			return f.list(s, b, i, depth+1)
		}
		f.Verdict.Present(s)
		return f.object(s, b, i, depth+1, inList)
	}
	end := f.skip(b, i, depth)
	switch {
	case end < 0 || s == nil:
	case ch == '"':
		f.text(s, b, i, end, depth)
	case !s.Tests() || ch == 'n':
	case ch == 't' || ch == 'f':
		f.Verdict.Bool(s, ch == 't')
	default:
		f.Verdict.Number(s, b[i:end])
	}
	return end
}

func (f *Sifter) list(s *decode.Filter, b []byte, i, depth int) int {
	if i = skipSpace(b, i+1); at(b, i) == ']' {
		return i + 1
	}
	for {
		switch i = skipSpace(b, f.value(s, b, i, depth, true)); at(b, i) {
		case ',':
			i = skipSpace(b, i+1)
		case ']':
			return i + 1
		default:
			return -1
		}
	}
}

func (f *Sifter) object(s *decode.Filter, b []byte, i, depth int, inList bool) int {
	if i = skipSpace(b, i+1); at(b, i) == '}' {
		return i + 1
	}
	for kept, previous := false, 0; at(b, i) == '"'; {
		end, t := scanString(b, i)
		if end < 0 {
			return -1
		}
		var field *decode.Filter
		if name, ok := f.unquote(b[i:end], t); ok {
			field = s.Field(string(name))
		}
		if field != nil && !inList {
			f.Verdict.Forget(field) // of a repeated key, the last counts
		}
		cuts := len(f.cuts)
		end = f.value(field, b, afterColon(b, end), depth, inList)
		next := skipSpace(b, end)
		last := at(b, next) == '}'
		if !last && at(b, next) != ',' {
			return -1
		}
		// A member goes with the comma before it, or else with the one after it.
		switch {
		case !field.Drops():
			kept = true
		case kept:
			f.cuts = append(f.cuts[:cuts], span{from: previous, to: end})
		case last:
			f.cuts = append(f.cuts[:cuts], span{from: i, to: end})
		default:
			f.cuts = append(f.cuts[:cuts], span{from: i, to: next + 1})
		}
		if last {
			return next + 1
		}
		previous, i = end, skipSpace(b, next+1)
	}
	return -1
}
