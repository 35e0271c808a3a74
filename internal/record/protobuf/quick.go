package protobuf

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/record/decode"
)

// fastPlan binds a message's plan to the columns of one struct, for the pass that appends as it reads. That pass takes
// fields in any order, but gives up at one that occurs again, unless it continues a list or a map.
type fastPlan struct {
	plan   *message
	slot   *decode.Slot
	column *decode.Column
	steps  []step
	byTag  [256]*step // those with a tag of one byte and no group
	wanted []*step    // those that need attention if they are absent
	pass   uint64     // counts the messages read
}

type step struct {
	*field
	action action
	size   int     // of a word
	nested bool    // a list or a map
	wanted int     // 1 if it is in fastPlan.wanted
	seen   *uint64 // the last pass that met it, or another member of its oneof

	slot   *decode.Slot
	column *decode.Column // nil if it has none
	// Of each value: the same as above, or those of a list's element.
	valueSlot   *decode.Slot
	valueColumn *decode.Column
	fastPlan    *fastPlan
}

// action is what to do with a value.
type action uint8

const (
	report action = iota
	putText
	putWord
	putStruct
	putTimestamp
	putEntry
)

func newFastPlan(m *message, s *decode.Slot) *fastPlan {
	r := &fastPlan{plan: m, slot: s, steps: make([]step, len(m.fields))}
	r.column, _ = s.Column()
	seen := make([]uint64, m.locations)
	for i := range r.steps {
		f, st := &m.fields[i], &r.steps[i]
		*st = step{field: f, slot: s.Part(i), valueSlot: s.Part(i), nested: f.presence >= repeated, seen: &seen[max(i, f.oneof)]}
		st.column, _ = st.slot.Column()
		if f.presence == repeated {
			st.valueSlot = st.slot.Part(0)
		}
		st.choose()
		if tag := protowire.EncodeTag(f.number, f.wire); tag < 0x80 && f.wire != protowire.StartGroupType {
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
		st.action, st.size = putWord, 4
	case kind == protoreflect.Int64Kind && column == decode.Long, kind == protoreflect.DoubleKind && column == decode.Double:
		st.action, st.size = putWord, 8
	case st.message == nil:
	case st.message.known == timestamp:
		st.action = putTimestamp
	case st.message.known == ordinary && len(st.message.fields) > 0 && column == decode.Struct:
		st.action, st.fastPlan = putStruct, newFastPlan(st.message, st.valueSlot)
	}
}

// quickly appends the message in b, or reports false.
func (w *walker) quickly(r *fastPlan, b []byte) bool {
	if !w.Open(r.slot) {
		return false
	}
	r.pass++
	row, wanted := r.column.Len(), 0
	var open *step // the list or map that the last field belongs to
	for i := 0; i < len(b); {
		tag := b[i]
		st, v, packed := r.byTag[tag], uint64(0), false
		switch {
		case st == nil || i+1 >= len(b):
			if st, v, packed, i = w.uncommon(r, b, i); i < 0 {
				return false
			} else if st == nil {
				continue
			}
		case tag&1 != 0:
			if v, i = number(protowire.Type(tag&7), b, i+1); i < 0 {
				return false
			}
		default:
			if v = uint64(b[i+1]); v < 0x80 {
				i += 2
			} else if v, i = varint(b, i+1); i < 0 {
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
		switch {
		case !st.nested || st.action == putEntry:
		case packed:
			w.packed(st.field, st.slot, spanned(b, v))
			continue
		case w.Element(st.slot) == nil:
			return false
		}

		switch st.action {
		case putText:
			text := spanned(b, v)
			if len(text) <= decode.ShortText && cap(text) >= decode.ShortText {
				short := (*[decode.ShortText]byte)(text[:decode.ShortText])
				if decode.IsASCII(short, len(text)) && st.valueColumn.TryText(short, len(text)) {
					continue
				}
			}
			w.Text(st.valueSlot, text)
		case putWord:
			if !st.valueColumn.TryWord(v, st.size) {
				w.value(st.field, st.valueSlot, b, v)
			}
		case putStruct:
			if !w.quickly(st.fastPlan, spanned(b, v)) {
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
				w.report(st.field, r.slot, nil, location{})
			}
		}
	}
	w.Close(r.slot)
	return true
}

// uncommon is the slow path for the field at b[i], such as one with a long tag. end is -1 on failure, and st is nil
// for an unknown field.
func (w *walker) uncommon(r *fastPlan, b []byte, i int) (st *step, v uint64, packed bool, end int) {
	tag, v, end := w.token(b, i)
	f := r.plan.field(protowire.Number(tag >> 3))
	if f == nil {
		w.unnamed(r.plan, tag)
		return nil, 0, false, end
	}
	wire := protowire.Type(tag & 7)
	if packed = wire != f.wire; packed && (!f.packable || wire != protowire.BytesType) {
		return nil, 0, false, -1
	}
	return &r.steps[f.index], v, packed, end
}

// timestamp reads a Timestamp, on a fast path if it is just seconds followed by nanos.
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
