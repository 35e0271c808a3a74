package avro

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"ingest/internal/record/decode"
)

// The fast path compiles a schema into steps, for one goroutine's columns. It appends the commonest values itself, and
// leaves all others, and all errors, to reader.value.

type action uint8

const (
	report action = iota
	putText
	putInteger
	putFloat // a float or a double
	putBool
	skipText
	skipInteger
	skipFloat
	putStruct
	putList
)

type step struct {
	action action
	// branch is the encoded choice of a nullable union's type, or -1 without a union.
	branch int
	size   int   // of a column's value
	factor int64 // from an integer to the column's unit
	limit  int64 // of an integer's magnitude
	// direct is set if a struct or a list can skip Row.Open and Row.Close: no column is required or has a default, and
	// nothing inside can nest deeper than the table.
	direct bool

	node   *node
	slot   *decode.Slot
	column *decode.Column // nil if it has none
	steps  []step
}

// mostSkipped bounds the steps for values without a column, whose types may be shared or contain themselves.
const mostSkipped = 256

// newStep takes from left each step that it makes for a record or an array without a column.
func newStep(n *node, s *decode.Slot, left *int) step {
	st := step{branch: -1, node: n, slot: s, direct: true, factor: 1}
	var kind decode.Kind
	st.column, kind = s.Column()
	if n.op == opUnion && n.fields == nil && len(n.parts) <= 2 {
		if i := slices.IndexFunc(n.parts, func(b *node) bool { return b.op != opNull }); i >= 0 {
			st.branch, n = 2*i, n.parts[i]
		}
	}
	switch {
	case s.Wraps():
		st.direct = false
	case s.Skips():
		st.chooseSkip(n, left)
	case n.op == opString && kind == decode.String:
		st.action = putText
	case n.op == opInt && kind == decode.Int:
		st.action, st.size, st.limit = putInteger, 4, math.MaxInt32
	case n.op == opDate && kind == decode.Date:
		st.action, st.size, st.limit = putInteger, 4, decode.FiniteDays
	case n.op == opInt && kind == decode.Long:
		st.action, st.size, st.limit = putInteger, 8, math.MaxInt32
	case n.op == opLong && kind == decode.Long:
		st.action, st.size, st.limit = putInteger, 8, math.MaxInt64
	case n.op == opTimestamp && kind == decode.Timestamp && st.column.PerSecond() >= n.perSecond:
		st.action, st.size, st.factor = putInteger, 8, st.column.PerSecond()/n.perSecond
		st.limit = 1 << 62 / st.factor // which leaves out the stand-ins for infinity
	case n.op == opFloat && kind == decode.Float:
		st.action, st.size = putFloat, 4
	case n.op == opDouble && kind == decode.Double:
		st.action, st.size = putFloat, 8
	case n.op == opBool && kind == decode.Bool:
		st.action = putBool
	case n.op == opRecord && kind == decode.Struct && !n.empty:
		st.action, st.direct = putStruct, !slices.ContainsFunc(st.column.Columns, (*decode.Column).Expected)
	case n.op == opArray && kind == decode.List && !n.parts[0].empty:
		st.action = putList
	default:
		st.direct = n.typ.Primitive != nil
	}
	if st.action >= putStruct {
		for i, part := range n.parts {
			st.steps = append(st.steps, newStep(part, s.Part(i), left))
			st.direct = st.direct && st.steps[i].direct
		}
	}
	return st
}

func (st *step) chooseSkip(n *node, left *int) {
	switch st.direct = n.typ.Primitive != nil; {
	case n.op == opString:
		st.action = skipText
	case n.op == opInt:
		st.action, st.limit = skipInteger, math.MaxInt32
	case n.op == opLong, n.op == opTimestamp && !n.typ.Nanos:
		st.action, st.limit = skipInteger, math.MaxInt64
	case n.op == opDouble:
		st.action, st.size = skipFloat, 8
	case len(n.parts) == 0 || len(n.parts) > *left:
	case n.op == opRecord && !n.empty:
		st.action, *left = putStruct, *left-len(n.parts)
	case n.op == opArray && !n.parts[0].empty:
		st.action, *left = putList, *left-1
	}
}

// run reads a value for each step, into the given row of a struct.
func (r *reader) run(steps []step, row int) {
	b, i := r.b, r.i
	for k := range steps {
		st := &steps[k]
		c, at := st.column, i
		if c != nil {
			c.Pad(row)
		}
		action := st.action
		if cap(b)-i < decode.Padding && action < putStruct {
			action = report
		}
		if st.branch >= 0 {
			if i >= len(b) || int(b[i]) != st.branch {
				action = report
			}
			at++
		}

		switch action {
		case putText:
			ahead := (*[1 + decode.ShortText]byte)(b[at : at+1+decode.ShortText])
			size, text := int(ahead[0]>>1), (*[decode.ShortText]byte)(ahead[1:])
			if end := at + 1 + size; ahead[0]&1 == 0 && size <= decode.ShortText && end <= len(b) &&
				decode.IsASCII(text, size) && c.TryText(text, size) {
				i = end
				continue
			}
		case putInteger:
			v, size := zigzag(binary.LittleEndian.Uint64(b[at : at+8]))
			if size <= 8 && at+size <= len(b) && v <= st.limit && v >= -st.limit && c.TryWord(uint64(v*st.factor), st.size) {
				i = at + size
				continue
			}
		case putFloat:
			if at+st.size <= len(b) && c.TryWord(binary.LittleEndian.Uint64(b[at:at+8]), st.size) {
				i = at + st.size
				continue
			}
		case putBool:
			if at < len(b) && b[at] <= 1 && c.TryWord(uint64(b[at]), 1) {
				i = at + 1
				continue
			}
		case skipText:
			if head := b[:at+1][at]; head&0x81 == 0 && at+1+int(head>>1) <= len(b) {
				i = at + 1 + int(head>>1)
				continue
			}
		case skipInteger:
			if v, size := zigzag(binary.LittleEndian.Uint64(b[at : at+8])); size <= 8 && at+size <= len(b) && max(v, -v) <= st.limit {
				i = at + size
				continue
			}
		case skipFloat:
			if at+st.size <= len(b) {
				i = at + st.size
				continue
			}
		case putStruct, putList:
			r.i = at
			r.nested(st)
			i = r.i
			continue
		}
		r.i = i
		r.value(st.node, st.slot)
		i = r.i
	}
	r.i = i
}

func (r *reader) nested(st *step) {
	if !st.direct && !r.Open(st.slot) {
		return
	}
	switch {
	case st.action == putStruct && st.column == nil:
		r.run(st.steps, 0)
	case st.action == putStruct:
		r.run(st.steps, st.column.Len())
	default:
		for count := r.block(false); count > 0; count = r.block(false) {
			for range count {
				if r.Element(st.slot) == nil {
					return
				}
				r.run(st.steps, 0)
			}
		}
	}
	if st.direct {
		st.column.Close()
	} else {
		r.Close(st.slot)
	}
}

const highBits = 0x8080808080808080

// zigzag reads the long that w starts with. Its size is 9 if it does not end there.
func zigzag(w uint64) (v int64, size int) {
	ends := ^w & highBits
	w &= (ends ^ (ends - 1)) &^ highBits
	// Close the gaps between groups of 7, 14 and 28 bits.
	w = w&0x007f007f007f007f | w&0x7f007f007f007f00>>1
	w = w&0x00003fff00003fff | w&0x3fff00003fff0000>>2
	w = w&0x0fffffff | w>>32<<28
	return int64(w>>1) ^ -int64(w&1), bits.TrailingZeros64(ends)>>3 + 1
}
