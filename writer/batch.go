package writer

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
)

// batch is an Arrow record batch, with the raw buffers of each leaf column looked up.
type batch struct {
	record arrow.RecordBatch // nil after regrouping, when the views point into blocks
	blocks [][]byte
	rows   int
	views  []view
	runs   []run
	size   int64 // in memory
}

// run is a stretch of consecutive rows of one partition. It starts at the previous run's end.
type run struct {
	partition *partition
	end       int32
}

const runMemory = int64(unsafe.Sizeof(run{}) + unsafe.Sizeof(span{}))

func (b *batch) retain() {
	if b.record != nil {
		b.record.Retain()
	}
}

func (b *batch) release() {
	if b.record != nil {
		b.record.Release()
	}
	for _, block := range b.blocks {
		blocks.Put(block)
	}
	b.blocks = nil
}

// view is one leaf column of one batch.
type view struct {
	// steps are the lists, and the arrays with nulls, from the root to the leaf.
	// Without any, each row has exactly one value.
	steps   []step
	data    []byte
	offsets []int32 // into data, if the width of values varies
	bit     int     // of the first boolean in data
}

// step is an array on the path to a leaf that affects Parquet's levels: a list, a map, or any array with nulls.
type step struct {
	node    *node
	valid   []byte // nil if nothing is null
	bit     int    // of the first element in valid
	offsets []int32
}

func (s *step) null(i int32) bool {
	return s.valid != nil && !bitutil.BitIsSet(s.valid, s.bit+int(i))
}

// value returns the Arrow form of value i, which must not be a boolean.
func (v *view) value(c *column, i int32) []byte {
	if c.arrowWidth == 0 {
		return v.data[v.offsets[i]:v.offsets[i+1]]
	}
	return v.data[int(i)*c.arrowWidth:][:c.arrowWidth]
}

func (v *view) boolean(i int32) byte {
	at := v.bit + int(i)
	return v.data[at>>3] >> (at & 7) & 1
}

func newBatch(l *layout, record arrow.RecordBatch) (*batch, error) {
	if got, want := int(record.NumCols()), len(l.root.children); got != want {
		return nil, fmt.Errorf("the batch has %d columns and the schema has %d", got, want)
	}
	b := &batch{record: record, rows: int(record.NumRows()), views: make([]view, len(l.columns))}
	for i := range l.root.children {
		if err := b.resolve(&l.root.children[i], record.Column(i).Data(), 0, nil); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// arrayOverhead is about what Arrow's structures and our view take per array.
// It is most of the memory of a one-row batch.
const arrayOverhead = 512

// resolve fills the views below n. base is the offset that enclosing structs add.
func (b *batch) resolve(n *node, data arrow.ArrayData, base int, steps []step) error {
	if n.arrow == arrow.NULL {
		return nil
	}
	if err := n.check(data); err != nil {
		return err
	}
	b.size += arrayOverhead
	var buffers [3][]byte
	for i, buffer := range data.Buffers() {
		if buffer != nil && i < len(buffers) {
			buffers[i] = buffer.Bytes()
			b.size += int64(max(buffer.Cap(), buffer.Len()))
		}
	}
	base += data.Offset()
	offsets := func() []int32 { return from(arrow.GetData[int32](buffers[1]), base) }

	s := step{node: n, bit: base}
	if data.NullN() != 0 && len(buffers[0]) > 0 {
		s.valid = buffers[0]
	}
	repeated := n.arrow == arrow.LIST || n.arrow == arrow.MAP
	if repeated {
		s.offsets = offsets()
		base = 0
	}
	if repeated || s.valid != nil {
		steps = append(slices.Clip(steps), s)
	}

	if c := n.column; c != nil {
		v := &b.views[c.index]
		v.steps = steps
		switch {
		case n.arrow == arrow.BOOL:
			v.data, v.bit = buffers[1], base
		case c.arrowWidth == 0:
			v.data, v.offsets = buffers[2], offsets()
		default:
			v.data = from(buffers[1], base*c.arrowWidth)
		}
	}
	for i := range n.children {
		if err := b.resolve(&n.children[i], data.Children()[i], base, steps); err != nil {
			return err
		}
	}
	return nil
}

// check verifies that an array has the Arrow type that the schema implies, since its
// buffers are then read without checks.
func (n *node) check(data arrow.ArrayData) error {
	t := data.DataType()
	if extension, ok := t.(arrow.ExtensionType); ok {
		t = extension.StorageType()
	}
	ok := t.ID() == n.arrow && len(data.Children()) == len(n.children)
	if fixed, is := t.(*arrow.FixedSizeBinaryType); ok && is {
		ok = fixed.ByteWidth == n.column.width
	}
	if !ok {
		return fmt.Errorf("column %q has Arrow type %s, which does not match the schema", n.name, t)
	}
	return nil
}

// from is s[i:], but allows for the missing buffers of an empty array.
func from[T any](s []T, i int) []T { return s[min(i, len(s)):] }
