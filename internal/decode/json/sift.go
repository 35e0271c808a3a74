package json

import (
	"bytes"

	"ingest/internal/decode"
)

// Sifter applies a table's `where` and `drop` to JSON. It serves one goroutine.
type Sifter struct {
	// Verdict gathers what the values say. Sift clears it first.
	Verdict decode.Verdict

	syntax
	cuts [][2]int // spans to leave out, in order
}

// Sift returns a record's JSON without the dropped members, or nil if it has
// none. The error is a *decode.Refusal, for text that is not one JSON object.
func (f *Sifter) Sift(s *decode.Sieve, value []byte) (cut []byte, err error) {
	f.Verdict, f.cuts = decode.Verdict{}, f.cuts[:0]
	i := skipSpace(value, len(value)-len(bytes.TrimPrefix(value, byteOrderMark)))
	if at(value, i) != '{' || len(value) > decode.MaxRecordSize || skipSpace(value, f.value(s, value, i, 0, false)) != len(value) {
		var r reader
		r.check(value)
		return nil, &decode.Refusal{Reason: r.reason, Message: r.message}
	}
	if len(f.cuts) == 0 {
		return nil, nil
	}
	from := 0
	cut = make([]byte, 0, len(value))
	for _, span := range f.cuts {
		cut, from = append(cut, value[from:span[0]]...), span[1]
	}
	return append(cut, value[from:]...), nil
}

// SiftDescribed is Sift for a value that may have a schema. The rules apply to
// the value as it lands, so to its plain form, and what is cut is in that form.
func (f *Sifter) SiftDescribed(s *decode.Sieve, schema *Schema, value []byte) (cut []byte, err error) {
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
func (f *Sifter) Test(s *decode.Sieve, text []byte) {
	f.value(s, text, 0, 0, true)
	f.cuts = f.cuts[:0]
}

// value reads the value at b[i]. Inside a list, any element may meet a condition.
func (f *Sifter) value(s *decode.Sieve, b []byte, i, depth int, inList bool) int {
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
	case end < 0 || !s.Tests() || ch == 'n':
	case ch == '"':
		if text, ok := f.unquote(b[i:end], escaped); ok {
			f.Verdict.Text(s, text)
		} else {
			f.Verdict.Present(s)
		}
	case ch == 't' || ch == 'f':
		f.Verdict.Bool(s, ch == 't')
	default:
		f.Verdict.Number(s, b[i:end])
	}
	return end
}

func (f *Sifter) list(s *decode.Sieve, b []byte, i, depth int) int {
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

func (f *Sifter) object(s *decode.Sieve, b []byte, i, depth int, inList bool) int {
	if i = skipSpace(b, i+1); at(b, i) == '}' {
		return i + 1
	}
	for kept, previous := false, 0; at(b, i) == '"'; {
		end, t := scanString(b, i)
		if end < 0 {
			return -1
		}
		var field *decode.Sieve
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
			f.cuts = append(f.cuts[:cuts], [2]int{previous, end})
		case last:
			f.cuts = append(f.cuts[:cuts], [2]int{i, end})
		default:
			f.cuts = append(f.cuts[:cuts], [2]int{i, next + 1})
		}
		if last {
			return next + 1
		}
		previous, i = end, skipSpace(b, next+1)
	}
	return -1
}
