package decode

import (
	"github.com/apache/arrow-go/v18/arrow/memory"

	"ingest/internal/pool"
)

// blocks holds free memory, for all tables together.
var blocks pool.Slices[byte]

// pooled is the Arrow allocator through which released arrays return to the pools.
type pooled struct{}

func (pooled) Allocate(n int) []byte {
	b := blocks.Get(n)[:n]
	clear(b)
	return b
}

func (p pooled) Reallocate(n int, b []byte) []byte {
	larger := p.Allocate(n)
	copy(larger, b)
	blocks.Put(b)
	return larger
}

func (pooled) Free(b []byte) { blocks.Put(b) }

// buffer is a growing block from the pools.
type buffer struct {
	b    []byte
	hint int // the size that this batch is likely to need
	used int // the size that the last batch needed
}

// extend adds n bytes of any content and returns them.
func (b *buffer) extend(n int) []byte {
	b.reserve(n)
	end := len(b.b)
	b.b = b.b[:end+n]
	return b.b[end:]
}

// reserve makes room for n bytes, so that append stays within the pooled block.
func (b *buffer) reserve(n int) {
	if cap(b.b)-len(b.b) < n {
		b.grow(n)
	}
}

//go:noinline
func (b *buffer) grow(n int) { b.resize(max(len(b.b)+n, 2*len(b.b), b.hint)) }

func (b *buffer) resize(n int) {
	old := b.b
	b.b = append(blocks.Get(n), old...)
	blocks.Put(old)
}

// take hands the block to Arrow. It copies only if the hint was far too high,
// because whoever keeps the batch pays for its capacity.
func (b *buffer) take() *memory.Buffer {
	b.used = len(b.b)
	if cap(b.b) > 2*pool.Size(b.used) {
		b.resize(b.used)
	}
	out := memory.NewBufferWithAllocator(b.b[:cap(b.b)], pooled{})
	out.ResizeNoShrink(b.used)
	b.b = nil
	return out
}

func (b *buffer) discard() {
	blocks.Put(b.b)
	b.b = nil
}
