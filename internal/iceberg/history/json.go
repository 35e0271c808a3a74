package history

import (
	"bytes"
	"errors"
	"slices"

	"github.com/apache/iceberg-go/table"
)

// This file finds where JSON values begin and end, ten times as fast as encoding/json. It does not validate them: each byte
// is later parsed by encoding/json, or is compared with text that was.

// Span is the place of a value in a JSON document.
type Span struct{ Start, End int }

// In returns the value.
func (s Span) In(doc []byte) []byte { return doc[s.Start:s.End] }

// Replace returns a copy of doc with another value in the span.
func (s Span) Replace(doc, value []byte) []byte {
	return slices.Concat(doc[:s.Start], value, doc[s.End:])
}

// Members returns the values of a JSON object by key. It returns nil if doc is not an object, or if encoding/json might take
// a key for another: it undoes escapes, ignores case, and merges repeated keys.
func Members(doc []byte) map[string]Span {
	members := map[string]Span{}
	ok := eachItem(doc, skipSpace(doc, 0), '{', '}', func(at int) int {
		end := skipValue(doc, at)
		colon := skipSpace(doc, end)
		if end < at+2 || doc[at] != '"' || colon == len(doc) || doc[colon] != ':' {
			return at
		}
		key := doc[at+1 : end-1]
		_, repeated := members[string(key)]
		if repeated || bytes.ContainsFunc(key, func(r rune) bool { return r == '\\' || r >= 'A' && r <= 'Z' || r > '~' }) {
			return at
		}
		start := skipSpace(doc, colon+1)
		end = skipValue(doc, start)
		members[string(key)] = Span{start, end}
		return end
	})
	if !ok {
		return nil
	}
	return members
}

// elements returns the values of a JSON array.
func elements(array []byte) (values [][]byte, ok bool) {
	ok = eachItem(array, 0, '[', ']', func(at int) int {
		end := skipValue(array, at)
		values = append(values, array[at:end])
		return end
	})
	return values, ok
}

// eachItem calls skip at each item of the object or array at doc[at], and reports whether nothing but space follows its end.
// skip returns where the item ends, or its argument to give up.
func eachItem(doc []byte, at int, opening, closing byte, skip func(at int) int) bool {
	is := func(c byte) bool { return at < len(doc) && doc[at] == c }
	if !is(opening) {
		return false
	}
	at = skipSpace(doc, at+1)
	for more := !is(closing); more; {
		end := skip(at)
		if end == at {
			return false
		}
		at = skipSpace(doc, end)
		if more = is(','); more {
			at = skipSpace(doc, at+1)
		}
	}
	return is(closing) && skipSpace(doc, at+1) == len(doc)
}

func skipSpace(doc []byte, at int) int {
	for at < len(doc) && (doc[at] == ' ' || doc[at] == '\n' || doc[at] == '\r' || doc[at] == '\t') {
		at++
	}
	return at
}

// skipValue returns where the value at doc[at] ends. A number or a literal takes the space after it along.
func skipValue(doc []byte, at int) int {
	for depth := 0; at < len(doc); at++ {
		switch doc[at] {
		case '"':
			for at++; at < len(doc) && doc[at] != '"'; at++ {
				if doc[at] == '\\' {
					at++
				}
			}
			if depth == 0 {
				return min(at+1, len(doc))
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth <= 0 {
				return at + 1 + depth
			}
		case ',':
			if depth == 0 {
				return at
			}
		}
	}
	return len(doc)
}

// withSnapshots returns a copy of doc with an array of entries in the span.
func withSnapshots(doc []byte, at Span, entries []entry) []byte {
	parts := append(make([][]byte, 0, 2*len(entries)+4), doc[:at.Start], []byte("["))
	comma := []byte(",")
	for i, e := range entries {
		parts = append(parts, comma[:min(i, 1)], e.text)
	}
	return bytes.Join(append(parts, []byte("]"), doc[at.End:]), nil)
}

// printWith returns the JSON of iceberg-go's metadata, with entries in place of its snapshots.
func printWith(meta table.Metadata, entries []entry) ([]byte, error) {
	doc, err := Print(meta)
	if err != nil || len(entries) == 0 {
		return doc, err
	}
	members := Members(doc)
	if members == nil {
		return nil, errors.New("cannot find the snapshots in the table's printed metadata")
	}
	at, found := members["snapshots"]
	if !found {
		doc = append(doc[:len(doc)-1], `,"snapshots":}`...)
		at = Span{len(doc) - 1, len(doc) - 1}
	}
	return withSnapshots(doc, at, entries), nil
}
