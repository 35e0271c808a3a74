package decode

import (
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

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
