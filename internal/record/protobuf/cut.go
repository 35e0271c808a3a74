package protobuf

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// Cut leaves out the dropped fields and map entries. A required field becomes empty instead. If a dropped name is not
// in the schema, the fields that the schema lacks are left out too, since one of them may be that field.
func (m *message) Cut(out []byte, s *decode.Filter, payload []byte) ([]byte, bool) {
	c := cutter{walker{Row: &decode.Row{}}}
	out = c.cut(out, m, s, payload, 0)
	return out, !c.Failed()
}

type cutter struct{ walker }

func (c *cutter) giveUp() { c.Fail(decode.Malformed, "the message cannot be taken apart") }

// each visits the fields of the message in b, with all of their bytes.
func (c *cutter) each(m *message, b []byte, visit func(f *field, value uint64, whole []byte)) {
	for i := 0; i < len(b) && !c.Failed(); {
		tag, value, end := c.token(b, i)
		f := m.field(protowire.Number(tag >> 3))
		if end < 0 || f != nil && !f.packable && protowire.Type(tag&7) != f.wire {
			c.giveUp()
			return
		}
		visit(f, value, b[i:end])
		i = end
	}
}

func (c *cutter) cut(out []byte, m *message, s *decode.Filter, b []byte, depth int) []byte {
	if depth > 3*decode.MaxDepth { // free-form JSON takes three messages a level
		c.giveUp()
	}
	c.each(m, b, func(f *field, value uint64, whole []byte) {
		if f == nil {
			if m.known == ordinary && s.DropsOnlyFrom(m.typ) {
				out = append(out, whole...)
			}
			return
		}
		rules := s // a well-known message has no field names of its own
		if m.known == ordinary {
			rules = s.Part(m.typ, f.index)
		}
		switch {
		case rules.Drops() && f.presence == required:
			out = c.empty(out, f, depth)
		case rules.Drops(), m.known == jsonValue && rules.HidesScalars() && f.wire != protowire.BytesType:
		case rules.Cuts() && f.presence == mapped:
			out = c.entry(out, f, m.valueType(f), rules, spanned(b, value), whole, depth)
		default:
			out = c.inside(out, f, rules, b, value, whole, depth+1)
		}
	})
	return out
}

// inside appends a field of the message in b, less what s drops inside it.
func (c *cutter) inside(out []byte, f *field, s *decode.Filter, b []byte, value uint64, whole []byte, depth int) []byte {
	switch {
	case s.Cuts() && f.message != nil:
		return appendMessage(out, f, c.cut(nil, f.message, s, spanned(b, value), depth))
	case s.Cuts() && f.wire == protowire.BytesType: // a string or bytes
		text, ok := json.CutText(s, spanned(b, value))
		if !ok {
			c.giveUp()
		}
		return appendMessage(out, f, text)
	}
	return append(out, whole...)
}

// valueType returns the type of the values of the map f.
func (m *message) valueType(f *field) *decode.Type {
	if m.known != ordinary {
		return m.typ
	}
	return m.typ.Parts[f.index].Type.Parts[1].Type
}

func (c *cutter) entry(out []byte, f *field, values *decode.Type, s *decode.Filter, entry, whole []byte, depth int) []byte {
	keyField := &f.message.fields[0]
	key := keyText(keyField, nil, 0)
	c.each(f.message, entry, func(part *field, value uint64, _ []byte) {
		if part == keyField {
			key = keyText(keyField, entry, value)
		}
	})
	if s = s.Field(key).Of(values); s.Drops() {
		return out
	} else if !s.Cuts() {
		return append(out, whole...)
	}
	var content []byte
	c.each(f.message, entry, func(part *field, value uint64, whole []byte) {
		if part == keyField {
			content = append(content, whole...)
		} else if part != nil {
			content = c.inside(content, part, s, entry, value, whole, depth+2)
		}
	})
	return appendMessage(out, f, content)
}

// keyText spells a map's key, which is the number v or the span v of b.
func keyText(f *field, b []byte, v uint64) string {
	switch f.kind {
	case protoreflect.StringKind:
		return string(spanned(b, v))
	case protoreflect.BoolKind:
		return strconv.FormatBool(v != 0)
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		return strconv.Itoa(int(int32(v)))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return strconv.FormatInt(int64(v), 10)
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return strconv.FormatInt(protowire.DecodeZigZag(v), 10)
	}
	return strconv.FormatUint(v, 10)
}

func appendMessage(out []byte, f *field, content []byte) []byte {
	out = protowire.AppendTag(out, f.number, f.wire)
	if f.wire == protowire.StartGroupType {
		return protowire.AppendGroup(out, f.number, content)
	}
	return protowire.AppendBytes(out, content)
}

// empty appends the zero value of f. A message gets only its required fields.
func (c *cutter) empty(out []byte, f *field, depth int) []byte {
	switch f.wire {
	case protowire.VarintType:
		return append(protowire.AppendTag(out, f.number, f.wire), 0)
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(protowire.AppendTag(out, f.number, f.wire), 0)
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(protowire.AppendTag(out, f.number, f.wire), 0)
	}
	var content []byte
	for i := 0; f.message != nil && i < len(f.message.fields) && !c.Failed(); i++ {
		if depth > 3*decode.MaxDepth {
			c.giveUp()
		} else if inner := &f.message.fields[i]; inner.presence == required {
			content = c.empty(content, inner, depth+1)
		}
	}
	return appendMessage(out, f, content)
}
