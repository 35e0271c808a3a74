package decode

// ahead prefetches the payload two inputs after i, and the column memory that the next rows will be written to. Neither
// is in the CPU cache, and there are more columns than the hardware prefetcher can track.
func (b *Builder) ahead(i int) {
	b.batch.PrefetchAfter(i)
	if rows := b.Root.n; rows%aheadRows == 0 && rows > 0 {
		b.Root.ahead(rows)
	}
}

// PrefetchAfter prefetches the payload two inputs after i.
func (b *Batch) PrefetchAfter(i int) {
	const most = 2 << 10 // the hardware prefetcher handles the rest of a long record
	if i+2 < len(b.Inputs) {
		next := b.Inputs[i+2].Payload
		prefetch(next[:min(len(next), most)])
	}
}

// PrefetchStart prefetches the first bytes of a value, which say how it is framed.
func PrefetchStart(value []byte) { prefetch(value[:min(len(value), 1)]) }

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
