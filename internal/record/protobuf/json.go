package protobuf

import (
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"ingest/internal/record/decode"
)

// appendJSON adds a Struct, ListValue or Value to w.text, as the JSON that it stands for.
func (w *walker) appendJSON(m *message, b []byte, depth int) {
	if depth > decode.MaxDepth && m.known != jsonValue {
		w.Fail(decode.TooDeep, fmt.Sprintf("the value is nested more than %d levels deep", decode.MaxDepth))
		return
	}
	locations := w.scan(m, b)
	switch {
	case locations == nil:
	case m.known == jsonValue:
		w.appendValue(m, b, locations, depth)
	case m.known == jsonArray:
		w.text = append(w.text, '[')
		f := &m.fields[0]
		for o := locations[0].occurrences(f); !w.Failed() && w.next(&o, b); w.text = append(w.text, ',') {
			w.appendJSON(f.message, spanned(b, o.value), depth+1)
		}
		w.closeJSON(']')
	case m.known == jsonObject:
		w.text = append(w.text, '{')
		f := &m.fields[0]
		for o := locations[0].occurrences(f); !w.Failed() && w.next(&o, b); w.text = append(w.text, ',') {
			w.appendMember(f.message, spanned(b, o.value), depth+1)
		}
		w.closeJSON('}')
	default:
		w.Fail(decode.InvalidSchema, fmt.Sprintf("the schema defines %s otherwise than google/protobuf/struct.proto does", m.name))
	}
	w.release(locations)
}

func (w *walker) closeJSON(bracket byte) {
	if last := len(w.text) - 1; w.text[last] == ',' {
		w.text = w.text[:last]
	}
	w.text = append(w.text, bracket)
}

func (w *walker) appendMember(entry *message, b []byte, depth int) {
	if locations := w.scan(entry, b); locations != nil {
		w.appendString(spanned(b, locations[0].value))
		w.text = append(w.text, ':')
		value := &entry.fields[1]
		w.appendJSON(value.message, w.content(value, b, locations[1]), depth)
		w.release(locations)
	}
}

func (w *walker) appendValue(m *message, b []byte, locations []location, depth int) {
	const number, text, boolean, object, array = 1, 2, 3, 4, 5
	for i := number; i <= array; i++ {
		switch f, p := &m.fields[i], locations[i]; {
		case p.first == 0:
			continue
		case i == number:
			w.appendNumber(math.Float64frombits(p.value))
		case i == text:
			w.appendString(spanned(b, p.value))
		case i == boolean:
			w.text = strconv.AppendBool(w.text, p.value != 0)
		case i >= object:
			w.appendJSON(f.message, w.content(f, b, p), depth)
		}
		return
	}
	w.text = append(w.text, "null"...)
}

func (w *walker) appendNumber(v float64) {
	switch size := math.Abs(v); {
	case math.IsNaN(v):
		w.text = append(w.text, `"NaN"`...)
	case math.IsInf(v, 1):
		w.text = append(w.text, `"Infinity"`...)
	case math.IsInf(v, -1):
		w.text = append(w.text, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		w.text = strconv.AppendFloat(w.text, v, 'e', -1, 64)
	default:
		w.text = strconv.AppendFloat(w.text, v, 'f', -1, 64)
	}
}

func (w *walker) appendString(s []byte) {
	if !utf8.Valid(s) {
		w.Fail(decode.InvalidUTF8, decode.Excerpt(s)+" in a google.protobuf.Value is not valid Unicode")
		return
	}
	w.text = decode.AppendQuoted(w.text, s)
}
