// Package pool reuses slices by size.
package pool

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Slices is a pool of slices, with four size classes per power of two, so that a slice is at most
// a quarter too large. The garbage collector empties the pool, so an idle table pins no memory.
type Slices[T any] struct {
	// An entry points to the first element, since storing a slice would allocate.
	classes [4 * bits.UintSize]sync.Pool
}

// sizeClass rounds n up to the next size.
func sizeClass(n int) (class, size int) {
	n = max(n, 1) - 1
	shift := max(bits.Len(uint(n))-3, 4)
	steps := n>>shift + 1
	return (shift-4)*4 + steps, steps << shift
}

// Size returns the capacity that Get gives for n.
func Size(n int) int {
	_, size := sizeClass(n)
	return size
}

// Get returns an empty slice with room for n elements, which are not zeroed.
func (p *Slices[T]) Get(n int) []T {
	class, size := sizeClass(n)
	if first, ok := p.classes[class].Get().(*T); ok {
		return unsafe.Slice(first, size)[:0]
	}
	return make([]T, 0, size)
}

// Put takes back a slice that nothing uses any more. One that append has grown
// to a capacity of its own is left to the collector.
func (p *Slices[T]) Put(s []T) {
	if class, size := sizeClass(cap(s)); size == cap(s) {
		p.classes[class].Put(unsafe.SliceData(s))
	}
}
