package protobuf

import (
	"encoding/binary"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/decode"
)

// route is a message's plan tied to the columns of one struct, for the pass
// that appends as it reads. That pass takes fields in any order, but gives up
// at one that occurs again, unless it continues a list or a map.
type route struct {
	plan   *message
	slot   *decode.Slot
	column *decode.Column
	steps  []step
	byTag  []*step // for the first numbers, each with its own wire type
	wanted []*step // those that need attention if they are absent
	pass   uint64  // counts the messages read
}

type step struct {
	*field
	action action
	nested bool    // a list or a map
	wanted int     // 1 if it is in route.wanted
	seen   *uint64 // the last pass that met it, or another member of its oneof

	slot   *decode.Slot
	column *decode.Column // nil if it has none
	// Of each value: the same as above, or those of a list's element.
	valueSlot   *decode.Slot
	valueColumn *decode.Column
	route       *route
}

// action is what to do with a value.
type action uint8

const (
	report action = iota
	putText
	put32
	put64
	putStruct
	putTimestamp
	putEntry
)

func newRoute(m *message, s *decode.Slot) *route {
	r := &route{plan: m, slot: s, steps: make([]step, len(m.fields)), byTag: make([]*step, 8*min(len(m.near), 256))}
	r.column, _ = s.Column()
	seen := make([]uint64, m.places)
	for i := range r.steps {
		f, st := &m.fields[i], &r.steps[i]
		*st = step{field: f, slot: s.Part(i), valueSlot: s.Part(i), nested: f.presence >= listed, seen: &seen[max(i, f.oneof)]}
		st.column, _ = st.slot.Column()
		if f.presence == listed {
			st.valueSlot = st.slot.Part(0)
		}
		st.choose()
		if tag := protowire.EncodeTag(f.number, f.wire); tag < uint64(len(r.byTag)) {
			r.byTag[tag] = st
		}
		if f.presence != nullable {
			st.wanted, r.wanted = 1, append(r.wanted, st)
		}
	}
	return r
}

func (st *step) choose() {
	var column decode.Kind
	st.valueColumn, column = st.valueSlot.Column()
	switch kind := st.kind; {
	case st.presence == mapped:
		st.action = putEntry
	case kind == protoreflect.StringKind && column == decode.String:
		st.action = putText
	case kind == protoreflect.Int32Kind && column == decode.Int, kind == protoreflect.FloatKind && column == decode.Float:
		st.action = put32
	case kind == protoreflect.Int64Kind && column == decode.Long, kind == protoreflect.DoubleKind && column == decode.Double:
		st.action = put64
	case st.message == nil:
	case st.message.known == timestamp:
		st.action = putTimestamp
	case st.message.known == ordinary && len(st.message.fields) > 0 && column == decode.Struct:
		st.action, st.route = putStruct, newRoute(st.message, st.valueSlot)
	}
}

// quickly appends the message in b, or reports false.
func (w *walker) quickly(r *route, b []byte) bool {
	if !w.Open(r.slot) {
		return false
	}
	r.pass++
	row, wanted := r.column.Len(), 0
	var open *step // the list or map that the last field belongs to
	for i := 0; i < len(b); {
		var st *step
		var v uint64
		var packed bool
		tag, end := varint(b, i)
		if end > 0 && tag < uint64(len(r.byTag)) && tag&7 != uint64(protowire.StartGroupType) {
			st = r.byTag[tag]
		}
		switch {
		case st == nil:
			if tag, v, i = w.token(b, i); i < 0 {
				return false
			}
			f := r.plan.field(protowire.Number(tag >> 3))
			if f == nil {
				continue
			}
			st, packed = &r.steps[f.index], protowire.Type(tag&7) != f.wire
			if packed && (!f.packable || protowire.Type(tag&7) != protowire.BytesType) {
				return false
			}
		case tag&1 != 0:
			if v, i = number(protowire.Type(tag&7), b, end); i < 0 {
				return false
			}
		default:
			if v, i = varint(b, end); i < 0 {
				return false
			}
			if tag&2 != 0 {
				if v > uint64(len(b)-i) {
					return false
				}
				v, i = span(i, i+int(v)), i+int(v)
			}
		}

		if st != open {
			if open != nil {
				w.Close(open.slot)
				open = nil
			}
			if *st.seen == r.pass {
				return false
			}
			*st.seen, wanted = r.pass, wanted+st.wanted
			if st.column != nil {
				st.column.Pad(row)
			}
			if st.nested {
				if open = st; !w.Open(st.slot) {
					return false
				}
			}
		}
		if packed {
			w.packed(st.field, st.slot, spanned(b, v))
			continue
		}
		if st.nested && st.action != putEntry && w.Element(st.slot) == nil {
			return false
		}

		switch st.action {
		case putText:
			text := spanned(b, v)
			if !isShortASCII(text) && !utf8.Valid(text) {
				return false
			}
			st.valueColumn.Put(text)
		case put32:
			st.valueColumn.Put32(uint32(v))
		case put64:
			st.valueColumn.Put64(v)
		case putStruct:
			if !w.quickly(st.route, spanned(b, v)) {
				return false
			}
		case putTimestamp:
			w.timestamp(st, spanned(b, v))
		case putEntry:
			if !w.entry(st.field, st.slot, spanned(b, v)) {
				return false
			}
		default:
			w.value(st.field, st.valueSlot, b, v)
		}
	}
	if open != nil {
		w.Close(open.slot)
	}
	if wanted < len(r.wanted) {
		for _, st := range r.wanted {
			if *st.seen != r.pass {
				w.report(st.field, r.slot, nil, place{})
			}
		}
	}
	w.Close(r.slot)
	return true
}

// isShortASCII spares a call for up to eight bytes. It looks at, and
// disregards, what follows them in memory.
func isShortASCII(s []byte) bool {
	return len(s) <= 8 && cap(s) >= 8 && (binary.LittleEndian.Uint64(s[:8])&0x8080808080808080)<<(64-8*uint(len(s))) == 0
}

// timestamp reads a Timestamp at once if it is written as usual.
func (w *walker) timestamp(st *step, b []byte) {
	const secondsTag, nanosTag = 1 << 3, 2 << 3
	var seconds, nanos uint64
	i := 0
	if len(b) > 0 && b[0] == secondsTag {
		seconds, i = varint(b, 1)
	}
	if uint(i) < uint(len(b)) && b[i] == nanosTag {
		nanos, i = varint(b, i+1)
	}
	if i == len(b) && nanos < 1e9 {
		w.Timestamp(st.valueSlot, int64(seconds), int64(nanos))
	} else {
		w.message(st.message, st.valueSlot, b)
	}
}
