package avro

import (
	"encoding/binary"

	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// Cut replaces each dropped field with the emptiest value of its type, as Avro cannot leave a field out. It removes a
// map's dropped entries.
func (s *Schema) Cut(out []byte, filter *decode.Filter, payload []byte) ([]byte, bool) {
	c := cutter{reader: reader{Row: &decode.Row{}, b: payload}, out: out}
	c.cut(s.root, filter.Root(s.root.typ))
	return c.out, !c.Failed()
}

// cutter reads a payload that is known to be valid and within the limits.
type cutter struct {
	reader
	out   []byte
	blank int // values written so far to stand in for the current dropped field
}

func (c *cutter) cut(n *node, s *decode.Filter) {
	start := c.i
	switch {
	case s.Drops():
		c.skip(n)
		c.blank = 0
		c.empty(n, 0)
	case s.Cuts() && n.op == opRecord:
		for i, field := range n.parts {
			c.cut(field, s.Part(n.typ, i))
		}
	case s.Cuts() && n.op == opUnion:
		i := c.index(len(n.parts))
		c.out = append(c.out, c.b[start:c.i]...)
		if i >= 0 && n.fields != nil && n.parts[i].op != opNull {
			s = s.Part(n.typ, n.fields[i])
		}
		if i >= 0 {
			c.cut(n.parts[i], s)
		}
	case s.Cuts() && (n.op == opArray || n.op == opMap):
		// Each item becomes a block of its own, so that none needs a count ahead.
		c.items(func() {
			item, start := s, c.i
			if n.op == opMap {
				if item = s.Field(c.key(n.key)).Of(n.parts[0].typ); item.Drops() {
					c.skip(n.parts[0])
					return
				}
			}
			c.out = append(binary.AppendVarint(c.out, 1), c.b[start:c.i]...)
			c.cut(n.parts[0], item)
		})
		c.out = append(c.out, 0)
	case s.Cuts() && (n.op == opString || n.op == opText || n.op == opBytes && n.size < 0):
		text, ok := json.CutText(s, c.bytes(n))
		if !ok {
			c.Fail(decode.Malformed, "a dropped field is in text that is not JSON")
		}
		if !n.unsized {
			c.out = binary.AppendVarint(c.out, int64(len(text)))
		}
		c.out = append(c.out, text...)
	case s.Cuts() && n.op == opDuration:
		for i := range n.typ.Parts {
			if part := c.take(4); s.Part(n.typ, i).Drops() {
				c.out = append(c.out, 0, 0, 0, 0)
			} else {
				c.out = append(c.out, part...)
			}
		}
	default:
		c.skip(n)
		c.out = append(c.out, c.b[start:c.i]...)
	}
}

// key reads a map's key, as a path spells it.
func (c *cutter) key(n *node) string {
	if n.op == opString {
		return string(c.take(c.long()))
	}
	start := c.i
	c.skip(n)
	text, err := new(decode.Renderer).Text(&Schema{n}, c.b[start:c.i])
	if err != nil {
		c.Fail(decode.Malformed, "a map's key has no text")
	}
	return string(text)
}

func (c *cutter) items(read func()) {
	for count := c.long(); count != 0; count = c.long() {
		if count < 0 {
			count = -count
			c.long()
		}
		for ; count > 0 && !c.Failed(); count-- {
			read()
		}
	}
}

// width is the size of a value that has a fixed one, or -1.
func (n *node) width() int {
	switch n.op {
	case opNull:
		return 0
	case opBool:
		return 1
	case opFloat:
		return 4
	case opDouble:
		return 8
	case opBytes, opDecimal, opUUID, opDuration:
		return n.size
	}
	return -1
}

func (c *cutter) skip(n *node) {
	if width := n.width(); width >= 0 {
		c.take(int64(width))
		return
	}
	switch n.op {
	case opString, opText, opBytes, opDecimal, opBigDecimal:
		c.bytes(n)
	case opRecord, opScaled:
		for _, field := range n.parts {
			c.skip(field)
		}
	case opUnion:
		if i := c.index(len(n.parts)); i >= 0 {
			c.skip(n.parts[i])
		}
	case opArray, opMap:
		c.items(func() {
			if n.op == opMap {
				c.skip(n.key)
			}
			c.skip(n.parts[0])
		})
	default:
		c.long()
	}
}

// empty appends the emptiest value of n's type: null, zero, or an empty string, array or map.
func (c *cutter) empty(n *node, depth int) {
	if c.blank++; depth > decode.MaxDepth || c.blank > MaxEmpty || len(c.out) > decode.MaxRecordSize {
		c.Fail(decode.TooDeep, "a dropped field has no small value to stand in for it")
	}
	switch {
	case c.Failed():
	case n.width() >= 0:
		c.out = append(c.out, make([]byte, n.width())...)
	case n.op == opBigDecimal:
		c.out = append(c.out, 6, 2, 0, 0) // three bytes: a number of one byte, and its scale
	case n.op == opRecord, n.op == opScaled:
		for _, field := range n.parts {
			c.empty(field, depth+1)
		}
	case n.op == opUnion:
		// Null is best, and a record is worst: it may contain itself.
		best := 0
		for i, branch := range n.parts {
			if branch.op == opNull || n.parts[best].op == opRecord && branch.op != opRecord {
				best = i
			}
		}
		c.out = binary.AppendVarint(c.out, int64(best))
		c.empty(n.parts[best], depth+1)
	default:
		c.out = append(c.out, 0)
	}
}
