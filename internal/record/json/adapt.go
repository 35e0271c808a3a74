package json

import (
	"bytes"

	"ingest/internal/record/decode"
)

// Two kinds of value depend on their column, which Schema.Plain does not know: a string of JSON text is parsed for a
// json column, and an infinity becomes a finite date or timestamp.

// adapt converts those values in a record that s.Plain has returned, to suit the table's columns.
func (d *Decoder) adapt(s *Schema, value []byte) []byte {
	const most = 256
	if !s.hasJSON && (!s.rewrites || !bytes.Contains(value, []byte(`infinity"`))) {
		return value
	}
	d.adaptersMu.Lock()
	adapter, ok := d.adapters[s]
	if !ok {
		if d.adapters == nil || len(d.adapters) >= most {
			d.adapters = map[*Schema]*Schema{}
		}
		root := s.root.adapter(d.table.Root)
		adapter = &Schema{root: root, rewrites: root != nil}
		d.adapters[s] = adapter
	}
	d.adaptersMu.Unlock()
	value, _ = adapter.Plain(value) // the value has passed Plain's checks once
	return value
}

// adapter returns a copy of f that converts only such values for the column c, or nil if f has none.
func (f *form) adapter(c *decode.Field) *form {
	switch {
	case f.typ.JSON && c.TakesJSON():
		return &form{typ: f.typ, plain: embedded}
	case f.plain != nil && (c.Kind == decode.Date || c.Kind == decode.Timestamp):
		return &form{typ: f.typ, plain: func(out, value []byte) ([]byte, bool) {
			if value[0] != '"' {
				return out, false
			}
			return append(append(append(out, '"'), c.Finite(value[1:len(value)-1])...), '"'), true
		}}
	case f.typ.Kind != c.Kind:
	case c.Kind == decode.Struct:
		fields := map[string]*form{}
		for name, field := range f.fields {
			if i, _ := c.Lookup([]byte(name)); i >= 0 {
				if part := field.adapter(c.Children[i]); part != nil {
					fields[name] = part
				}
			}
		}
		if len(fields) > 0 {
			return &form{typ: f.typ, fields: fields}
		}
	case f.key != nil && c.Kind == decode.List: // a map's pairs
	case c.Kind == decode.List || c.Kind == decode.Map:
		if element := f.element.adapter(c.Children[len(c.Children)-1]); element != nil {
			return &form{typ: f.typ, element: element}
		}
	}
	return nil
}

// embedded is the converter that replaces a string with the JSON text that it holds.
func embedded(out, value []byte) ([]byte, bool) {
	if value[0] != '"' {
		return out, false
	}
	var s syntax
	text, _ := s.unquote(value, escaped)
	text = decode.CompactJSON(text)
	return append(out, text...), text != nil
}
