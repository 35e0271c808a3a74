package json

import "ingest/internal/decode"

// embedding gives the part of f that leads to strings of JSON text whose column, in or below c, is json.
// Rewriting a value by it puts that JSON in place of those strings. It is nil if there are none.
func (f *form) embedding(c *decode.Field) *form {
	switch {
	case f.typ.JSON && c.TakesJSON():
		return &form{typ: f.typ, plain: embedded}
	case f.typ.Kind != c.Kind:
	case c.Kind == decode.Struct:
		fields := map[string]*form{}
		for name, field := range f.fields {
			if i, _ := c.Lookup([]byte(name)); i >= 0 {
				if part := field.embedding(c.Children[i]); part != nil {
					fields[name] = part
				}
			}
		}
		if len(fields) > 0 {
			return &form{typ: f.typ, fields: fields}
		}
	case f.key != nil && c.Kind == decode.List: // a map's pairs
	case c.Kind == decode.List || c.Kind == decode.Map:
		if element := f.element.embedding(c.Children[len(c.Children)-1]); element != nil {
			return &form{typ: f.typ, element: element}
		}
	}
	return nil
}

func embedded(out, value []byte) ([]byte, bool) {
	if value[0] != '"' {
		return out, false
	}
	var s syntax
	text, _ := s.unquote(value, escaped)
	text = decode.CompactJSON(text)
	return append(out, text...), text != nil
}

// embed gives the value as the table's json columns take it.
func (d *DescribedDecoder) embed(s *Schema, value []byte) []byte {
	const most = 256
	d.mu.Lock()
	embedding, ok := d.embeddings[s]
	if !ok {
		if d.embeddings == nil || len(d.embeddings) >= most {
			d.embeddings = map[*Schema]*Schema{}
		}
		root := s.root.embedding(d.table.Root)
		embedding = &Schema{root: root, rewrites: root != nil}
		d.embeddings[s] = embedding
	}
	d.mu.Unlock()
	value, _ = embedding.Plain(value) // only decimals, times and maps are refused
	return value
}
