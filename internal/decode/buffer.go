package decode

import (
	"math/bits"
	"sync"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow/memory"
)

// pools holds free memory by size class, for all tables together. The garbage
// collector empties them, so an idle table pins nothing. An entry is the
// pointer to a block's first byte, since storing a slice would allocate.
var pools [4 * bits.UintSize]sync.Pool

// sizeClass rounds n up to one of four sizes per doubling, and to 64 bytes.
func sizeClass(n int) (class, size int) {
	n = max(n, 1) - 1
	shift := max(bits.Len(uint(n))-3, 6)
	steps := n>>shift + 1
	return (shift-6)*4 + steps, steps << shift
}

// allocate gives an empty block with room for n bytes, which are not zeroed.
func allocate(n int) []byte {
	class, size := sizeClass(n)
	if p, ok := pools[class].Get().(*byte); ok {
		return unsafe.Slice(p, size)[:0]
	}
	return make([]byte, 0, size)
}

func free(b []byte) {
	if cap(b) > 0 {
		class, _ := sizeClass(cap(b))
		pools[class].Put(unsafe.SliceData(b))
	}
}

// pooled is the Arrow allocator through which released arrays return to the pools.
type pooled struct{}

func (pooled) Allocate(n int) []byte {
	b := allocate(n)[:n]
	clear(b)
	return b
}

func (p pooled) Reallocate(n int, b []byte) []byte {
	larger := p.Allocate(n)
	copy(larger, b)
	free(b)
	return larger
}

func (pooled) Free(b []byte) { free(b) }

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
	b.b = append(allocate(n), old...)
	free(old)
}

// take hands the block to Arrow. It copies only if the hint was far too high,
// because whoever keeps the batch pays for its capacity.
func (b *buffer) take() *memory.Buffer {
	b.used = len(b.b)
	if _, size := sizeClass(b.used); cap(b.b) > 2*size {
		b.resize(b.used)
	}
	out := memory.NewBufferWithAllocator(b.b[:cap(b.b)], pooled{})
	out.ResizeNoShrink(b.used)
	b.b = nil
	return out
}

func (b *buffer) discard() {
	free(b.b)
	b.b = nil
}
