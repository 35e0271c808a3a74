package json

import (
	"bytes"
	"strconv"

	"ingest/internal/decode"
)

// Members calls visit for each member of an object, and reports whether text is
// one well-formed object. A value is a slice of text; a name lasts for the call.
func Members(text []byte, visit func(name, value []byte)) bool {
	var s syntax
	b := bytes.TrimPrefix(text, byteOrderMark)
	i := skipSpace(b, 0)
	if at(b, i) != '{' || len(b) > decode.MaxRecordSize {
		return false
	}
	if i = skipSpace(b, i+1); at(b, i) == '}' {
		return skipSpace(b, i+1) == len(b)
	}
	for at(b, i) == '"' {
		end, t := scanString(b, i)
		start := afterColon(b, end)
		if start < 0 {
			return false
		}
		name, _ := s.unquote(b[i:end], t)
		if end = s.skip(b, start, 1); end < 0 {
			return false
		}
		visit(name, b[start:end])
		if i = skipSpace(b, end); at(b, i) != ',' {
			return at(b, i) == '}' && skipSpace(b, i+1) == len(b)
		}
		i = skipSpace(b, i+1)
	}
	return false
}

// Check says why a value is not one well-formed object, or gives nil.
func Check(value []byte) *decode.Refusal {
	var r reader
	if _, ok := r.check(value); ok {
		return nil
	}
	return &decode.Refusal{Reason: r.reason, Message: r.message}
}

// Type describes the schema's values.
func (s *Schema) Type() *decode.Type { return s.root.typ }

// Field gives a new schema for a field that is a struct, or else nil.
func (s *Schema) Field(name string) *Schema {
	field := *s
	if field.root = s.root.fields[name]; field.root == nil || field.root.typ.Kind != decode.Struct {
		return nil
	}
	return &field
}

// IsUnavailable reports whether a well-formed value is u, in any of its spellings.
func IsUnavailable(u *decode.Unavailable, value []byte) bool {
	// Each spelling is longer than the placeholder, and none is much longer, even with escapes or indented.
	if len(value) <= len(u.Bytes) || len(value) > 64*len(u.Bytes)+256 {
		return false
	}
	switch value[0] {
	case '"':
		return u.Is(textAt(value, 0))
	case '{':
		entries, same := 0, false
		Members(value, func(name, value []byte) { entries, same = entries+1, u.Is(name) && u.Is(textAt(value, 0)) })
		return entries == 1 && same
	case '[':
		i := skipSpace(value, 1)
		if value[i] == '"' {
			end, _ := scanString(value, i)
			return value[skipSpace(value, end)] == ']' && u.IsElement(textAt(value, i))
		}
		for _, ch := range u.Bytes {
			number := strconv.Itoa(int(int8(ch)))
			if !hasWord(value, i, number) {
				return false
			}
			if i = skipSpace(value, i+len(number)); value[i] == ',' {
				i = skipSpace(value, i+1)
			} else if value[i] != ']' {
				return false
			}
		}
		return value[i] == ']'
	}
	return false
}

// textAt gives the content of the well-formed string at b[i], or nil for another value.
func textAt(b []byte, i int) []byte {
	if b[i] != '"' {
		return nil
	}
	var s syntax
	end, t := scanString(b, i)
	text, _ := s.unquote(b[i:end], t)
	return text
}
