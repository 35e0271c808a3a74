package avro

import (
	"encoding/binary"
	"fmt"
	"math"

	"ingest/internal/record/decode"
)

// MaxEmpty limits the values in one record that take no bytes, such as the nulls in an array of null. The record's
// size does not bound them.
const MaxEmpty = 1 << 20

// reader reads one payload. A failure moves it to the end, where every read fails again, so only loops need to check
// for failure.
type reader struct {
	*decode.Row
	b       []byte
	i       int
	empties int64
	symbols int // bytes of enum symbols produced so far; one byte of input can yield a long symbol
}

// Read decodes payload, which must hold exactly one value, into row.
func (s *Schema) Read(row *decode.Row, slot *decode.Slot, payload []byte) {
	if slot.Memo == nil {
		slot.Memo = []step{newStep(s.root, slot, new(mostSkipped))}
	}
	r := reader{Row: row, b: row.Padded(payload)}
	if r.run(slot.Memo.([]step), 0); r.i < len(payload) {
		r.malformed("the value is complete, yet more follows")
	}
}

func (r *reader) malformed(what string) {
	if !r.Failed() {
		r.Malformed(fmt.Sprintf("invalid Avro at byte %d of %d: %s", r.i, len(r.b), what),
			"check that it was written with this schema")
	}
	r.i = len(r.b)
}

func (r *reader) long() int64 {
	var u uint64
	if r.i < len(r.b) && r.b[r.i] < 0x80 {
		u = uint64(r.b[r.i])
		r.i++
	} else {
		u = r.varint()
	}
	return int64(u>>1) ^ -int64(u&1)
}

func (r *reader) varint() uint64 {
	u, size := binary.Uvarint(r.b[r.i:])
	if size <= 0 {
		r.malformed("a number is cut short or too long")
		return 0
	}
	r.i += size
	return u
}

func (r *reader) int() int64 {
	v := r.long()
	if v != int64(int32(v)) {
		r.malformed("an int has more than 32 bits")
		return 0
	}
	return v
}

// take returns the next n bytes, or nil.
func (r *reader) take(n int64) []byte {
	if uint64(n) > uint64(len(r.b)-r.i) {
		r.malformed("a length is negative or goes past the end")
		return nil
	}
	r.i += int(n)
	return r.b[r.i-int(n) : r.i]
}

func (r *reader) bytes(n *node) []byte {
	if n.size >= 0 {
		return r.take(int64(n.size))
	}
	if n.unsized {
		return r.take(int64(len(r.b) - r.i))
	}
	return r.take(r.long())
}

// index reads the choice of a union's branch or an enum's symbol, or gives -1.
func (r *reader) index(count int) int {
	i := r.long()
	if uint64(i) >= uint64(count) || r.Failed() {
		r.malformed("a union or an enum has no such choice")
		return -1
	}
	return int(i)
}

func (r *reader) value(n *node, s *decode.Slot) {
	if s.Wraps() && n.op != opUnion && n.op != opNull {
		r.branch(n, s, 0)
		return
	}
	switch n.op {
	case opNull:
		r.Null(s)
	case opBool:
		if b := r.take(1); b != nil && b[0] <= 1 {
			r.Bool(s, b[0] == 1)
		} else {
			r.malformed("a boolean is neither 0 nor 1")
		}
	case opInt:
		r.Int(s, r.int())
	case opLong:
		r.Int(s, r.long())
	case opFloat:
		if b := r.take(4); b != nil {
			r.Float32(s, math.Float32frombits(binary.LittleEndian.Uint32(b)))
		}
	case opDouble:
		if b := r.take(8); b != nil {
			r.Float64(s, math.Float64frombits(binary.LittleEndian.Uint64(b)))
		}
	case opString:
		r.Text(s, r.take(r.long()))
	case opBytes:
		r.Bytes(s, r.bytes(n))
	case opEnum:
		r.enum(n, s)
	case opRecord:
		r.record(n, s)
	case opArray, opMap:
		r.blocks(n, s)
	case opUnion:
		r.union(n, s)
	default:
		if n.connect != nil {
			r.connect(n, s)
		} else {
			r.logical(n, s)
		}
	}
}

func (r *reader) logical(n *node, s *decode.Slot) {
	switch n.op {
	case opTimestamp, opTime:
		switch v := r.long(); {
		case s.WantsInteger():
			r.Int(s, v) // as it did before the schema named the unit
		case n.op == opTime:
			r.Time(s, min(max(v, -1e6*n.perSecond), 1e6*n.perSecond)*(1e9/n.perSecond))
		default:
			seconds, units := v/n.perSecond, v%n.perSecond
			if units < 0 {
				seconds, units = seconds-1, units+n.perSecond
			}
			r.Timestamp(s, seconds, units*(1e9/n.perSecond))
		}
	case opDate:
		r.Date(s, r.int())
	case opDecimal:
		r.Decimal(s, r.bytes(n), n.scale)
	case opBigDecimal:
		size := r.long()
		start := r.i
		unscaled, scale := r.take(r.long()), r.int()
		if int64(r.i-start) != size {
			r.malformed("a big-decimal's parts do not fill it")
		}
		r.Decimal(s, unscaled, int(scale))
	case opUUID:
		if b := r.take(16); b != nil {
			r.UUID(s, b)
		}
	case opDuration:
		if b := r.take(12); b != nil && r.Open(s) {
			for i := range 3 {
				r.Int(r.Field(s, i), int64(binary.LittleEndian.Uint32(b[4*i:])))
			}
			r.Close(s)
		}
	}
}

func (r *reader) enum(n *node, s *decode.Slot) {
	i := r.index(len(n.symbols))
	if i < 0 {
		return
	}
	if r.symbols += len(n.symbols[i]); r.symbols > decode.MaxRecordSize {
		r.Fail(decode.TooLarge, fmt.Sprintf("the record's enum symbols take more than %d bytes", decode.MaxRecordSize))
	}
	r.Text(s, n.symbols[i])
}

func (r *reader) chargeEmpty(count int64) {
	if r.empties += min(count, MaxEmpty+1); r.empties > MaxEmpty {
		r.Fail(decode.TooLarge, fmt.Sprintf("the record has more than %d values that take no bytes, "+
			"such as nulls in an array of null", MaxEmpty))
	}
}

func (r *reader) record(n *node, s *decode.Slot) {
	if len(n.parts) == 0 {
		r.Present(s)
		return
	}
	if n.empty {
		r.chargeEmpty(int64(len(n.parts)))
	}
	if !r.Open(s) {
		return
	}
	for i, field := range n.parts {
		r.value(field, r.Field(s, i))
	}
	r.Close(s)
}

func (r *reader) union(n *node, s *decode.Slot) {
	i := r.index(len(n.parts))
	if i < 0 {
		return
	}
	if branch := n.parts[i]; n.fields == nil || branch.op == opNull {
		r.value(branch, s)
	} else {
		r.branch(branch, s, n.fields[i])
	}
}

// branch reads a value as the given part of a OneOf.
func (r *reader) branch(n *node, s *decode.Slot, part int) {
	if r.Open(s) {
		r.value(n, r.Field(s, part))
		r.Close(s)
	}
}

// block returns the number of items in the next block, or 0 after the last.
func (r *reader) block(empty bool) int64 {
	count := r.long()
	if count < 0 {
		count = -count
		r.long() // the block's size, which serves only to skip it
	}
	if empty && count > 0 {
		r.chargeEmpty(count)
	} else if uint64(count) > uint64(len(r.b)-r.i) {
		r.malformed("a block has more items than there are bytes")
		return 0
	}
	return count
}

// blocks reads an array or a map.
func (r *reader) blocks(n *node, s *decode.Slot) {
	if !r.Open(s) {
		return
	}
	item := n.parts[0]
	empty := item.empty && n.op == opArray
	for count := r.block(empty); count > 0; count = r.block(empty) {
		for range count {
			var key, slot *decode.Slot
			if n.op == opArray {
				slot = r.Element(s)
			} else if key, slot = r.Entry(s); key != nil {
				r.value(n.key, key)
			}
			if slot == nil {
				return
			}
			r.value(item, slot)
		}
	}
	r.Close(s)
}
