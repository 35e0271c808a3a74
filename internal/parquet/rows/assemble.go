package rows

import (
	"errors"
	"slices"
)

// levels holds the thresholds by which a field's values are found in the repetition
// and definition levels of any leaf at or below it.
type levels struct {
	// An entry of the leaf starts a new value of the field, null or not, if its repetition
	// level is at most rep and its definition level at least slot.
	rep, slot uint8
	def       uint8 // the definition level from which that value is not null
}

// node fills one Column of the batch from what the leaves have read.
type node struct {
	name     string
	required bool
	out      *Column
	levels
	elements levels // of a list
	leaf     *leaf  // nil if the file lacks the field
	children []*node

	constant []byte // the packed value of a field that the file lacks
}

var errLevels = errors.New("its columns disagree about the shape of a row")

// assemble builds count values in n.out from the leaves' levels and values. parent is the enclosing struct, if any.
func (n *node) assemble(count int, parent *Column) error {
	c := n.out
	if n.leaf == nil {
		for i := range count {
			if parent != nil && parent.Null(i) {
				c.appendNull()
			} else {
				c.unpack(n.constant)
			}
		}
		return n.checkRequired(parent)
	}
	if slots := n.findSlots(count); slots != count {
		return errLevels
	}
	if err := n.checkRequired(parent); err != nil {
		return err
	}
	switch c.kind {
	case kindStruct:
		c.n = count
		for _, child := range n.children {
			if err := child.assemble(count, c); err != nil {
				return err
			}
		}
	case kindList:
		c.n = count
		return n.children[0].assemble(int(c.offsets[count]), nil)
	default:
		spread(c, count)
	}
	return nil
}

// findSlots marks the nulls, sets a list's offsets and returns the number of values.
func (n *node) findSlots(count int) (slots int) {
	c, defs, reps := n.out, n.leaf.defs, n.leaf.reps
	if n.leaf.maxDef == 0 {
		return count
	}
	if c.kind != kindList && len(reps) == 0 && slices.Min(defs) >= n.def {
		return len(defs)
	}
	for i, def := range defs {
		rep := uint8(0)
		if len(reps) > 0 {
			rep = reps[i]
		}
		if rep <= n.rep && def >= n.slot {
			if def < n.def {
				c.setNull(slots)
			}
			if c.kind == kindList {
				c.offsets = append(c.offsets, c.offsets[slots])
			}
			slots++
		}
		if c.kind == kindList && rep <= n.elements.rep && def >= n.elements.slot {
			c.offsets[slots]++
		}
	}
	return slots
}

func (n *node) checkRequired(parent *Column) error {
	if !n.required {
		return nil
	}
	for i, null := range n.out.nulls {
		if null && (parent == nil || !parent.Null(i)) {
			return unsupported("column %q is required, but a row has no value for it: make it optional", n.name)
		}
	}
	return nil
}

// spread moves a leaf's values apart, to make room for its nulls among count values.
func spread(c *Column, count int) {
	from := c.n
	c.n = count
	if c.kind == kindBytes {
		c.offsets = slices.Grow(c.offsets, count-from)[:count+1]
	} else {
		c.data = slices.Grow(c.data, (count-from)*c.width)[:count*c.width]
	}
	for i := count - 1; i >= from; i-- {
		null := c.Null(i)
		switch {
		case c.kind == kindBytes:
			c.offsets[i+1] = c.offsets[from]
		case null:
			clear(c.Value(i))
		default:
			copy(c.Value(i), c.Value(from-1))
		}
		if !null {
			from--
		}
	}
}
