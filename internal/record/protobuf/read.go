package protobuf

import (
	"fmt"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/record/decode"
)

// walker reads one record at a time, for one slot.
type walker struct {
	*decode.Row
	locations []location // a stack, for the open messages
	used      int
	rework    int
	text      []byte // scratch
	fastPlan  *fastPlan
}

// Read reports the message in payload.
func (m *message) Read(r *decode.Row, s *decode.Slot, payload []byte) {
	const keep = 16 << 10
	if s.Memo == nil {
		s.Memo = &walker{locations: make([]location, 16)}
	}
	w := s.Memo.(*walker)
	w.Row, w.used, w.rework = r, 0, 0
	quick := func() bool {
		if w.fastPlan == nil {
			w.fastPlan = newFastPlan(m, s)
		}
		return w.quickly(w.fastPlan, r.Padded(payload))
	}
	if !r.Try(s, quick) {
		w.used, w.rework = 0, 0
		w.message(m, s, payload)
	}
	if cap(w.text) > keep {
		w.text = nil
	}
}

func (w *walker) message(m *message, s *decode.Slot, b []byte) {
	locations := w.scan(m, b)
	switch {
	case locations == nil:
	case m.known != ordinary:
		w.wellKnown(m, s, b, locations)
	case w.Open(s):
		for i := range m.fields {
			// A single scalar without a column needs no check besides the scan.
			if f := &m.fields[i]; !s.Skips() || f.message != nil || f.presence >= repeated || f.presence == required || !s.Part(i).Skips() {
				w.report(f, s, b, locations[i])
			}
		}
		w.Close(s)
	}
	w.release(locations)
}

// report passes a field, present or not, to the open struct s.
func (w *walker) report(f *field, s *decode.Slot, b []byte, p location) {
	switch {
	case f.presence == repeated:
		w.list(f, w.Field(s, f.index), b, p)
	case f.presence == mapped:
		w.entries(f, w.Field(s, f.index), b, p)
	case p.first != 0 || f.presence == defaulted:
		w.singular(f, w.Field(s, f.index), b, p)
	case f.presence == required:
		w.Fail(decode.Missing, fmt.Sprintf("%s is absent, but required by the Protobuf schema", f.name))
	}
}

// singular reports a field that is not repeated, however often it occurs on the wire. If it is absent, that is its
// default.
func (w *walker) singular(f *field, s *decode.Slot, b []byte, p location) {
	switch {
	case f.wire == protowire.BytesType || f.wire == protowire.StartGroupType:
		content := w.content(f, b, p)
		w.value(f, s, content, span(0, len(content)))
	case p.first == 0:
		w.value(f, s, nil, f.bits)
	default:
		w.value(f, s, nil, p.value)
	}
}

// value reports one value: the number v, or the span v of b.
func (w *walker) value(f *field, s *decode.Slot, b []byte, v uint64) {
	switch f.kind {
	case protoreflect.StringKind:
		w.Text(s, spanned(b, v))
	case protoreflect.BytesKind:
		w.Bytes(s, spanned(b, v))
	case protoreflect.BoolKind:
		w.Bool(s, v != 0)
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		w.Int(s, int64(int32(v)))
	case protoreflect.Sint32Kind:
		w.Int(s, protowire.DecodeZigZag(v&math.MaxUint32))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		w.Int(s, int64(uint32(v)))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		w.Int(s, int64(v))
	case protoreflect.Sint64Kind:
		w.Int(s, protowire.DecodeZigZag(v))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		w.Uint(s, v)
	case protoreflect.FloatKind:
		w.Float32(s, math.Float32frombits(uint32(v)))
	case protoreflect.DoubleKind:
		w.Float64(s, math.Float64frombits(v))
	case protoreflect.EnumKind:
		name, ok := f.enum[int32(v)]
		if s.WantsInteger() {
			w.Int(s, int64(int32(v)))
			return
		}
		if !ok {
			w.text = strconv.AppendInt(w.text[:0], int64(int32(v)), 10)
			name = w.text
		}
		w.Text(s, name)
	default:
		if len(f.message.fields) > 0 {
			w.message(f.message, s, spanned(b, v))
		} else if w.scan(f.message, spanned(b, v)) != nil {
			w.Present(s)
		}
	}
}

func (w *walker) list(f *field, s *decode.Slot, b []byte, p location) {
	if !w.Open(s) {
		return
	}
	for o := p.occurrences(f); w.next(&o, b); {
		if o.wire != f.wire {
			w.packed(f, s, spanned(b, o.value))
		} else if element := w.Element(s); element != nil {
			w.value(f, element, b, o.value)
		} else {
			return
		}
	}
	w.Close(s)
}

func (w *walker) packed(f *field, s *decode.Slot, b []byte) {
	for i := 0; i < len(b); {
		var bits uint64
		if bits, i = number(f.wire, b, i); i < 0 {
			w.Malformed(fmt.Sprintf("%s ends inside a number", f.name), checkSchema)
			return
		}
		element := w.Element(s)
		if element == nil {
			return
		}
		w.value(f, element, nil, bits)
	}
}

func (w *walker) entries(f *field, s *decode.Slot, b []byte, p location) {
	if !w.Open(s) {
		return
	}
	for o := p.occurrences(f); w.next(&o, b); {
		if !w.entry(f, s, spanned(b, o.value)) {
			return
		}
	}
	w.Close(s)
}

func (w *walker) entry(f *field, s *decode.Slot, b []byte) bool {
	locations := w.scan(f.message, b)
	key, value := w.Entry(s)
	if locations == nil || key == nil {
		return false
	}
	w.singular(&f.message.fields[0], key, b, locations[0])
	w.singular(&f.message.fields[1], value, b, locations[1])
	w.release(locations)
	return true
}
