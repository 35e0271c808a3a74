package decode

import (
	"unsafe"

	"ingest/internal/record"
)

// Ahead prefetches the records after records[i], and the column memory that they will be written to. Neither is in the
// CPU cache, and there are more columns than the hardware prefetcher can track.
func (b *Builder) Ahead(records []*record.Record, i int) {
	const most = 2 << 10 // the hardware prefetcher handles the rest of a long record
	if i+4 < len(records) {
		prefetch(unsafe.Slice((*byte)(unsafe.Pointer(records[i+4])), unsafe.Sizeof(record.Record{})))
		next := records[i+2].Value
		prefetch(next[:min(len(next), most)])
	}
	if i%aheadRows == 0 && i > 0 {
		b.Root.ahead(i)
	}
}

// aheadRows is how many rows pass between two prefetches of the columns.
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
