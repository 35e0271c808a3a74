package json

import (
	"bytes"
	"encoding/base64"
	"slices"
	"unsafe"

	"github.com/apache/iceberg-go"

	"ingest/internal/record/decode"
)

// A *Schema is a decode.Splitter of plain JSON, also if it is nil. A piece's Bytes are nil if only the schema has the field.

// Describing returns the schema of an Avro or Protobuf value of type t that is spelled as JSON.
func Describing(t *decode.Type) *Schema {
	s, forms := &Schema{}, map[*decode.Type]*form{}
	var describe func(t *decode.Type) *form
	describe = func(t *decode.Type) *form {
		f := forms[t]
		if f != nil {
			return f
		}
		f = &form{typ: t}
		forms[t], s.hasJSON, s.hasTimes = f, s.hasJSON || t.JSON, s.hasTimes || t.Nanos
		switch t.Kind {
		case decode.List, decode.Map:
			f.element = describe(t.Parts[len(t.Parts)-1].Type)
		case decode.Struct, decode.OneOf:
			f.fields = map[string]*form{}
			for _, part := range t.Parts {
				f.fields[part.Name] = describe(part.Type)
			}
		}
		return f
	}
	s.root = describe(t)
	return s
}

func formOf(p decode.Piece) *form {
	f, _ := p.Form.(*form)
	return f
}

// Whole returns a payload as a Piece.
func (s *Schema) Whole(payload []byte) decode.Piece {
	b := bytes.TrimPrefix(payload, byteOrderMark)
	p := decode.Piece{Bytes: b[skipSpace(b, 0):]}
	if s != nil {
		p.Form = s.root
	}
	return p
}

// Look passes over a union's branch, and reads the object or array that a string or bytes may hold.
func (s *Schema) Look(p decode.Piece) (decode.Piece, decode.Content) {
	f := formOf(p)
	switch at(p.Bytes, 0) {
	case 0, 'n':
		return p, decode.HoldsNothing
	case '[':
		return p, decode.HoldsElements
	case '"':
		return lookInText(p, f != nil && f.typ.Primitive == iceberg.BinaryType{})
	case '{':
		if f != nil && f.typ.Kind == decode.OneOf {
			branches, _ := s.Members(nil, p)
			if i := slices.IndexFunc(branches, func(branch decode.Piece) bool { return branch.Bytes != nil }); i >= 0 {
				return s.Look(branches[i])
			}
		}
		return p, decode.HoldsFields
	}
	return p, decode.HoldsScalar
}

func lookInText(p decode.Piece, isBase64 bool) (decode.Piece, decode.Content) {
	var s syntax
	end, flags := scanString(p.Bytes, 0)
	if end < 0 {
		return p, decode.HoldsScalar
	}
	text, ok := s.unquote(p.Bytes[:end], flags)
	if ok && isBase64 {
		var err error
		text, err = base64.StdEncoding.AppendDecode(nil, text)
		ok = err == nil
	}
	text = bytes.Trim(bytes.TrimPrefix(text, byteOrderMark), " \t\r\n")
	switch {
	case ok && (len(text) == 0 || string(text) == "null"):
		return p, decode.HoldsNothing
	case !ok || !startsNested(text) || s.skip(text, 0, 1) != len(text):
		return p, decode.HoldsScalar
	case text[0] == '[':
		return decode.Piece{Bytes: text}, decode.HoldsElements
	}
	return decode.Piece{Bytes: text}, decode.HoldsFields
}

// Members appends the fields that an object's schema has, present or not, and then its other members.
func (*Schema) Members(out []decode.Piece, p decode.Piece) ([]decode.Piece, *decode.Refusal) {
	f, first := formOf(p), len(out)
	if f != nil && f.fields != nil {
		for _, part := range f.typ.Parts {
			out = append(out, decode.Piece{Name: part.Name, Aliases: part.Aliases, Form: f.fields[part.Name]})
		}
	}
	described, next := len(out), first
	var s syntax
	b := p.Bytes
	i := skipSpace(b, 1)
	for more := at(b, i) != '}'; more; {
		if at(b, i) != '"' {
			return nil, nil
		}
		end, flags := scanString(b, i)
		start := afterColon(b, end)
		if start < 0 {
			return nil, nil
		}
		name, ok := s.unquote(b[i:end], flags)
		if !ok {
			return nil, nil
		} else if flags&escaped != 0 {
			name = bytes.Clone(name)
		}
		if end = s.skip(b, start, 1); end < 0 {
			return nil, nil
		}
		member := decode.Piece{Name: unsafe.String(unsafe.SliceData(name), len(name)), Bytes: b[start:end]}
		if first == described || f.fields[member.Name] == nil {
			out = append(out, member)
		} else {
			for next >= described || out[next].Name != member.Name { // it is usually the one after the last
				next = first + (next+1-first)%(described-first+1)
			}
			out[next].Bytes = member.Bytes
			next++
		}
		i = skipSpace(b, end)
		if more = at(b, i) == ','; more {
			i = skipSpace(b, i+1)
		}
	}
	if at(b, i) != '}' || skipSpace(b, i+1) != len(b) {
		return nil, nil
	}
	return out, nil
}

// Elements yields the elements of an array, which must be well-formed.
func (*Schema) Elements(p decode.Piece, yield func(decode.Piece) bool) {
	var s syntax
	var element decode.Piece
	if f := formOf(p); f != nil && f.typ.Kind == decode.List && f.key == nil {
		element.Form = f.element
	}
	b := p.Bytes
	for i := skipSpace(b, 1); at(b, i) != ']'; {
		end := s.skip(b, i, 1)
		if element.Bytes = b[i:end]; !yield(element) {
			return
		}
		if i = skipSpace(b, end); at(b, i) == ',' {
			i = skipSpace(b, i+1)
		}
	}
}

// Null returns a null.
func (*Schema) Null() decode.Piece { return decode.Piece{Bytes: null} }

// Layout describes an object by those of its fields that have a schema.
func (s *Schema) Layout(like decode.Piece, fields []decode.Piece) decode.Layout {
	joined := *s
	joined.root = untyped()
	joined.root.setStruct()
	joined.root.typ.Name = formOf(like).typ.Name
	for _, field := range fields {
		if f := formOf(field); f != nil && joined.root.fields[field.Name] == nil {
			joined.root.addField(field.Name, f)
			joined.root.typ.Parts[len(joined.root.typ.Parts)-1].Aliases = field.Aliases
		}
	}
	return decode.Layout{Form: joined.root, Schema: &joined}
}

// Join appends an object of the fields that are present.
func (*Schema) Join(out []byte, _ any, fields []decode.Piece) []byte {
	start := len(out)
	for i := range fields {
		if field := &fields[i]; field.Bytes != nil {
			name := unsafe.Slice(unsafe.StringData(field.Name), len(field.Name))
			out = append(append(decode.AppendQuoted(append(out, ','), name), ':'), field.Bytes...)
		}
	}
	if len(out) == start {
		return append(out, "{}"...)
	}
	out[start] = '{'
	return append(out, '}')
}
