package protobuf

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"ingest/internal/record/decode"
)

// maxRework limits the bytes of one record that are read again or copied, for groups and for fields whose occurrences
// are scattered. Ordinary serializers do not scatter fields.
const maxRework = 4 * decode.MaxRecordSize

// location is where a field occurs in a message.
type location struct {
	// value is the field's last value: a number's bits, or the start and end of its bytes. For a oneof, it is the
	// member that is present, counted from 1.
	value uint64
	// first and last are the positions of its tags, counted from 1.
	first, last uint32
}

func span(start, end int) uint64 { return uint64(start)<<32 | uint64(end) }

func spanned(b []byte, value uint64) []byte { return b[value>>32 : uint32(value)] }

// scan finds the fields of the message in b. The caller must pass the result to release. For a malformed message it
// returns nil, which needs no release.
func (w *walker) scan(m *message, b []byte) []location {
	if len(w.locations)-w.used < m.locations {
		// The callers' locations stay valid in the old block.
		w.locations = make([]location, 2*(w.used+m.locations))
	}
	locations := w.locations[w.used : w.used+m.locations]
	clear(locations)
	for i := 0; i < len(b); {
		if i = w.scanField(m, locations, b, i); i < 0 {
			return nil
		}
	}
	w.used += len(locations)
	return locations
}

// unnamed notes a field that m lacks, unless the schema says that it has been removed.
func (w *walker) unnamed(m *message, tag uint64) {
	if number := protowire.Number(tag >> 3); !m.reserved.Has(number) {
		w.Unnamed(string(m.name), int(number))
	}
}

// scanField notes the field at b[i], and gives its end or -1.
func (w *walker) scanField(m *message, locations []location, b []byte, i int) int {
	tag, value, end := w.token(b, i)
	if end < 0 {
		w.Malformed(fmt.Sprintf("a message %s is cut short or is not Protobuf", m.name), checkSchema)
		return -1
	}
	f := m.field(protowire.Number(tag >> 3))
	if f == nil {
		w.unnamed(m, tag)
		return end
	}
	if wire := protowire.Type(tag & 7); wire != f.wire && (wire != protowire.BytesType || !f.packable) {
		w.Malformed(fmt.Sprintf("%s has wire type %d, which a field of type %s cannot have",
			f.name, wire, f.kind), checkSchema)
		return -1
	}
	if f.oneof != 0 {
		member := &locations[f.oneof].value
		if *member != 0 && *member != uint64(f.index+1) {
			locations[*member-1] = location{}
		}
		*member = uint64(f.index + 1)
	}
	p := &locations[f.index]
	if p.value, p.last = value, uint32(i+1); p.first == 0 {
		p.first = p.last
	}
	return end
}

func (w *walker) release(locations []location) { w.used -= len(locations) }

const checkSchema = "check that the producer writes Protobuf with this schema"

// token reads the field at b[i], and gives its end or -1.
func (w *walker) token(b []byte, i int) (tag, value uint64, end int) {
	if tag, i = varint(b, i); tag < 8 || tag>>3 > uint64(protowire.MaxValidNumber) {
		return 0, 0, -1
	}
	switch wire := protowire.Type(tag & 7); wire {
	case protowire.BytesType:
		if value, i = varint(b, i); i < 0 || value > uint64(len(b)-i) {
			return 0, 0, -1
		}
		return tag, span(i, i+int(value)), i + int(value)
	case protowire.StartGroupType:
		content, n := protowire.ConsumeGroup(protowire.Number(tag>>3), b[i:])
		if n < 0 || !w.charge(n) {
			return 0, 0, -1
		}
		return tag, span(i, i+len(content)), i + n
	default:
		value, end = number(wire, b, i)
		return tag, value, end
	}
}

// number reads the bits of the number at b[i], and gives its end or -1.
func number(wire protowire.Type, b []byte, i int) (bits uint64, end int) {
	switch {
	case wire == protowire.VarintType:
		return varint(b, i)
	case wire == protowire.Fixed64Type && len(b)-i >= 8:
		return binary.LittleEndian.Uint64(b[i:]), i + 8
	case wire == protowire.Fixed32Type && len(b)-i >= 4:
		return uint64(binary.LittleEndian.Uint32(b[i:])), i + 4
	}
	return 0, -1
}

// varint is small enough to be inlined, which protowire's is not.
func varint(b []byte, i int) (v uint64, end int) {
	for shift := uint(0); uint(i) < uint(len(b)) && shift < 64; shift += 7 {
		next := b[i]
		v |= uint64(next&0x7f) << shift
		if i++; next < 0x80 {
			return v, i
		}
	}
	return 0, -1
}

func (w *walker) charge(bytes int) bool {
	if w.rework += bytes; w.rework > maxRework {
		w.Fail(decode.TooLarge, fmt.Sprintf("the record's fields are so scattered or its groups so nested "+
			"that over %d bytes would be read again", maxRework))
	}
	return w.rework <= maxRework
}

// occurrences steps through all of a field's values in a scanned message.
type occurrences struct {
	number   protowire.Number
	at, last int // from 0

	wire  protowire.Type
	value uint64
}

func (p location) occurrences(f *field) occurrences {
	return occurrences{number: f.number, at: max(int(p.first)-1, 0), last: int(p.last) - 1}
}

func (w *walker) next(o *occurrences, b []byte) bool {
	const tokenCost = 8 // in bytes copied
	for o.at <= o.last {
		var tag uint64
		if tag, o.value, o.at = w.token(b, o.at); o.at < 0 {
			return false
		}
		if protowire.Number(tag>>3) == o.number {
			o.wire = protowire.Type(tag & 7)
			return true
		}
		if !w.charge(tokenCost) {
			return false
		}
	}
	return false
}

// content returns the bytes of a singular field, or its default if it is absent.
func (w *walker) content(f *field, b []byte, p location) []byte {
	switch {
	case p.first == 0:
		return f.bytes
	case p.first == p.last || f.message == nil:
		return spanned(b, p.value)
	}
	// Several occurrences of a message merge, just as if they were one.
	// A copy counts twice, since it holds memory until the message is read.
	var merged []byte
	for o := p.occurrences(f); w.next(&o, b) && w.charge(2*len(spanned(b, o.value))); {
		part := spanned(b, o.value)
		w.release(w.scan(f.message, part)) // each must be whole by itself
		merged = append(merged, part...)
	}
	return merged
}
