package protobuf

import (
	"github.com/apache/iceberg-go"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/record/decode"
)

// A message is a decode.Splitter. A piece has one of three forms:
//
//   - a *message, and the bytes are that message's
//   - a *field, and the bytes are all of that field's occurrences, with their tags
//   - an element, and the bytes are one occurrence of its field
//
// Fields from different messages may have the same number, so a joined message numbers them anew.

type element struct{ *field }

var (
	nullField = &field{kind: protoreflect.BoolKind}
	nullType  = &decode.Type{Primitive: iceberg.UnknownType{}}
)

// fieldOf returns the field as which a piece is read.
func fieldOf(p decode.Piece) field {
	switch form := p.Form.(type) {
	case *message:
		return field{kind: protoreflect.MessageKind, wire: protowire.BytesType, name: form.name, message: form}
	case element:
		one := *form.field
		one.presence, one.packable = nullable, false
		return one
	}
	return *p.Form.(*field)
}

func (m *message) Whole(payload []byte) decode.Piece { return decode.Piece{Bytes: payload, Form: m} }

func (*message) Look(p decode.Piece) (decode.Piece, decode.Content) {
	f := fieldOf(p)
	_, isWhole := p.Form.(*message)
	switch {
	case f.presence == repeated:
		return p, decode.HoldsElements
	case f.presence == nullable && len(p.Bytes) == 0 && !isWhole:
		return p, decode.HoldsNothing
	case f.message == nil && f.wire != protowire.BytesType:
		return p, decode.HoldsScalar
	case f.message == nil, f.presence == mapped, f.message.known >= wrapper:
		return p, decode.HoldsJSON
	case f.message.known != ordinary:
		return p, decode.HoldsScalar
	case isWhole:
		return p, decode.HoldsFields
	}
	// Several occurrences of a message merge, just as if they were one.
	var content []byte
	eachOccurrence(p.Bytes, func(_ protowire.Type, value []byte) bool {
		if content == nil {
			content = value[:len(value):len(value)]
		} else {
			content = append(content, value...)
		}
		return true
	})
	p.Form, p.Bytes = f.message, content
	return p, decode.HoldsFields
}

// eachOccurrence visits the values in b, without their tags, lengths or group ends.
func eachOccurrence(b []byte, visit func(wire protowire.Type, value []byte) bool) {
	for len(b) > 0 {
		number, wire, size := protowire.ConsumeTag(b)
		if size < 0 {
			return
		}
		var value []byte
		switch b = b[size:]; wire {
		case protowire.BytesType:
			value, size = protowire.ConsumeBytes(b)
		case protowire.StartGroupType:
			value, size = protowire.ConsumeGroup(number, b)
		default:
			_, size = varint(b, 0)
			if wire != protowire.VarintType {
				size = protowire.ConsumeFieldValue(number, wire, b)
			}
			value = b[:max(size, 0)]
		}
		if size < 0 || !visit(wire, value) {
			return
		}
		b = b[size:]
	}
}

func (*message) Members(out []decode.Piece, p decode.Piece) (_ []decode.Piece, unnamed *decode.Refusal) {
	m, b, first := p.Form.(*message), p.Bytes, len(out)
	for i := range m.fields {
		out = append(out, decode.Piece{Name: m.typ.Parts[i].Name, Form: &m.fields[i], Type: m.typ.Parts[i].Type})
	}
	pieces, w := out[first:], walker{Row: &decode.Row{}}
	for i, end := 0, 0; i < len(b); i = end {
		var tag uint64
		if tag, _, end = w.token(b, i); end < 0 {
			return nil, nil
		}
		number := protowire.Number(tag >> 3)
		f := m.field(number)
		if f == nil {
			if unnamed == nil && !m.reserved.Has(number) {
				unnamed = decode.RefuseUnnamed(string(m.name), int(number))
			}
			continue
		}
		for k := 0; f.oneof != 0 && k < len(pieces); k++ {
			if m.fields[k].oneof == f.oneof && k != f.index {
				pieces[k].Bytes = nil // the last member of a oneof wins
			}
		}
		if piece := &pieces[f.index]; piece.Bytes == nil {
			piece.Bytes = b[i:end:end]
		} else {
			piece.Bytes = append(piece.Bytes, b[i:end]...)
		}
	}
	return out, unnamed
}

func (*message) Elements(p decode.Piece, yield func(decode.Piece) bool) {
	f := p.Form.(*field)
	one := decode.Piece{Form: element{f}, Type: p.Type.Parts[0].Type}
	give := func(value []byte) bool {
		one.Bytes = appendOccurrence(one.Bytes[:0], f.number, f.wire, value)
		return yield(one)
	}
	eachOccurrence(p.Bytes, func(wire protowire.Type, value []byte) bool {
		if wire == f.wire {
			return give(value)
		}
		for i := 0; i < len(value); { // they are packed
			_, end := number(f.wire, value, i)
			if end < 0 || !give(value[i:end]) {
				return false
			}
			i = end
		}
		return true
	})
}

func appendOccurrence(out []byte, number protowire.Number, wire protowire.Type, value []byte) []byte {
	switch out = protowire.AppendTag(out, number, wire); wire {
	case protowire.BytesType:
		return protowire.AppendBytes(out, value)
	case protowire.StartGroupType:
		return protowire.AppendGroup(out, number, value)
	}
	return append(out, value...)
}

func (*message) Null() decode.Piece { return decode.Piece{Form: nullField, Type: nullType} }

func (*message) Layout(like decode.Piece, fields []decode.Piece) decode.Layout {
	from := like.Form.(*message)
	m := &message{
		name: from.name, typ: &decode.Type{Kind: decode.Struct}, reserved: from.reserved,
		fields: make([]field, len(fields)), locations: len(fields), byNumber: make([]*field, len(fields)+1),
	}
	for i, piece := range fields {
		f := &m.fields[i]
		*f = fieldOf(piece)
		f.index, f.number, f.oneof, m.byNumber[i+1] = i, protowire.Number(i+1), 0, f
		if joined, ok := piece.Form.(*message); ok {
			piece.Type = joined.typ
		}
		m.typ.Parts = append(m.typ.Parts, decode.Part{Name: piece.Name, Type: piece.Type})
	}
	return decode.Layout{Form: m, Schema: m}
}

func (*message) Join(out []byte, _ any, fields []decode.Piece) []byte {
	for i := range fields {
		piece, number := &fields[i], protowire.Number(i+1)
		if _, joined := piece.Form.(*message); joined {
			out = appendOccurrence(out, number, protowire.BytesType, piece.Bytes)
			continue
		}
		eachOccurrence(piece.Bytes, func(wire protowire.Type, value []byte) bool {
			out = appendOccurrence(out, number, wire, value)
			return true
		})
	}
	return out
}
