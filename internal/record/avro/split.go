package avro

import (
	"ingest/internal/record/decode"
)

// A Schema is a decode.Splitter whose forms are nodes. A record is its fields one after another, so joining only copies.

var nullNode = primitive("null")

// Whole returns a payload as a Piece.
func (s *Schema) Whole(payload []byte) decode.Piece {
	return decode.Piece{Bytes: payload, Form: s.root}
}

// Look passes over a union.
func (*Schema) Look(p decode.Piece) (decode.Piece, decode.Content) {
	v := valueOf(p.Form.(*node), p.Bytes)
	p.Form, p.Bytes = v.node, v.bytes
	switch n := v.node; {
	case n.op == opNull:
		return p, decode.HoldsNothing
	case n.op == opRecord:
		return p, decode.HoldsFields
	case n.op == opArray:
		return p, decode.HoldsElements
	case n.op == opMap, n.op == opString, n.op == opBytes && n.size < 0:
		return p, decode.HoldsJSON
	}
	return p, decode.HoldsScalar
}

// Members appends the fields of a record.
func (*Schema) Members(out []decode.Piece, p decode.Piece) ([]decode.Piece, *decode.Refusal) {
	n, c := p.Form.(*node), Value{bytes: p.Bytes}.cutter()
	for i, field := range n.parts {
		start, part := c.i, &n.typ.Parts[i]
		c.skip(field)
		out = append(out, decode.Piece{Name: part.Name, Aliases: part.Aliases, Bytes: c.b[start:c.i], Form: field})
	}
	return out, nil
}

// Elements yields the items of an array.
func (*Schema) Elements(p decode.Piece, yield func(decode.Piece) bool) {
	item, c, more := p.Form.(*node).parts[0], Value{bytes: p.Bytes}.cutter(), true
	c.items(func() {
		start := c.i
		c.skip(item)
		more = more && yield(decode.Piece{Bytes: c.b[start:c.i], Form: item})
	})
}

// Null returns a null.
func (*Schema) Null() decode.Piece { return decode.Piece{Form: nullNode} }

// Layout describes a record of the fields, of which there must be at least one.
func (*Schema) Layout(like decode.Piece, fields []decode.Piece) decode.Layout {
	name := like.Form.(*node).name
	n := &node{op: opRecord, name: name, typ: &decode.Type{Kind: decode.Struct, Name: name}, empty: true}
	for _, field := range fields {
		part := field.Form.(*node)
		n.parts, n.empty = append(n.parts, part), n.empty && part.empty
		n.typ.Parts = append(n.typ.Parts, decode.Part{Name: field.Name, Aliases: field.Aliases, Type: part.typ})
	}
	return decode.Layout{Form: n, Schema: &Schema{n}}
}

// Join appends a record of the fields.
func (*Schema) Join(out []byte, _ any, fields []decode.Piece) []byte {
	for i := range fields {
		out = append(out, fields[i].Bytes...)
	}
	return out
}
