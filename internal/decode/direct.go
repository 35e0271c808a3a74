package decode

import (
	"encoding/binary"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The Try methods append a value in its stored form if the column has room for
// it, and report whether it had. They call nothing, so they suit a
// format's inner loop. On false the format uses the type rules, which make room.

// end returns the room after the last byte.
func (b *buffer) end() unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(b.b)), len(b.b))
}

// TryWord appends the low size bytes of v to a column whose values have that
// size. A boolean is one byte. All the machines that this is built for are little-endian.
func (c *Column) TryWord(v uint64, size int) bool {
	if cap(c.data.b)-len(c.data.b) < 8 {
		return false
	}
	binary.LittleEndian.PutUint64((*[8]byte)(c.data.end())[:], v)
	c.data.b = c.data.b[:len(c.data.b)+size]
	c.n++
	return true
}

// ShortText is the most bytes that TryText takes.
const ShortText = 48

// TryText appends the first size bytes of v, which must be valid UTF-8, to a
// string column. Copying all of v takes no call, and no branch on the size.
func (c *Column) TryText(v *[ShortText]byte, size int) bool {
	data, offsets := c.data.b, c.offsets.b
	if cap(data)-len(data) < ShortText || cap(offsets)-len(offsets) < 4 {
		return false
	}
	to, from := (*[3][16]byte)(c.data.end()), (*[3][16]byte)(unsafe.Pointer(v))
	to[0] = from[0]
	to[1] = from[1]
	to[2] = from[2]
	*(*uint32)(c.offsets.end()) = uint32(len(data) + size)
	c.data.b = c.data.b[:len(data)+size]
	c.offsets.b = c.offsets.b[:len(offsets)+4]
	c.n++
	return true
}

// Ahead loads into the cache what the records after records[i] will read and
// write. Both are cold, and there are more columns than a processor can follow.
func (b *Builder) Ahead(records []*kgo.Record, i int) {
	const most = 2 << 10 // it does follow one long record
	if i+4 < len(records) {
		prefetch(unsafe.Slice((*byte)(unsafe.Pointer(records[i+4])), unsafe.Sizeof(kgo.Record{})))
		next := records[i+2].Value
		prefetch(next[:min(len(next), most)])
	}
	if i%aheadRows == 0 && i > 0 {
		b.Root.ahead(i)
	}
}

// aheadRows is how many rows share one look at the columns.
const aheadRows = 16

func (c *Column) ahead(rows int) {
	for _, b := range [...][]byte{c.data.b, c.offsets.b} {
		if step := len(b) * aheadRows / rows; step > 0 {
			prefetch(b[min(len(b)+step, cap(b)):min(len(b)+2*step, cap(b))])
		}
	}
	for _, child := range c.Columns {
		child.ahead(rows)
	}
}
