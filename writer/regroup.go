package writer

import (
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"

	"ingest/internal/pool"
)

// With interleaved partitions, a page would be gathered a row at a time from
// batches that have long left the cache. So Write copies such a batch with each
// partition's rows together, a column at a time, and lets the original go.

// minRunsJoined is the least average number of runs per partition at which regrouping is worth the copy.
const minRunsJoined = 4

// blocks holds free memory for those copies, for all tables together.
var blocks pool.Slices[byte]

// regrouper holds the space for regrouping one batch at a time.
type regrouper struct {
	partitions []*partition
	// picks[0] has the row indexes in their new order. picks[i+1] has the indexes of the elements below
	// step i of the last view that was copied. Neighbouring columns share steps, and so reuse these.
	picks [][]int32
}

// regroup gives b one run per partition, if that pays. The rows of each keep their order.
func (g *regrouper) regroup(b *batch, columns []*column) {
	g.partitions = g.partitions[:0]
	lo := int32(0)
	for _, r := range b.runs {
		if r.partition.cursor == 0 {
			g.partitions = append(g.partitions, r.partition)
		}
		r.partition.cursor += r.end - lo
		lo = r.end
	}
	defer func() {
		for _, p := range g.partitions {
			p.cursor = 0
		}
		if slices.ContainsFunc(g.picks, func(level []int32) bool { return cap(level) > 1<<18 }) {
			g.picks = nil // the budget does not count them, so those of long lists are not kept
		}
	}()
	if len(b.runs) < minRunsJoined*len(g.partitions) || len(b.runs) <= b.rows/16 {
		return
	}

	runs, end := make([]run, len(g.partitions)), int32(0)
	for i, p := range g.partitions {
		p.cursor, end = end, end+p.cursor
		runs[i] = run{p, end}
	}
	order, row := g.level(0, b.rows), int32(0)
	for _, r := range b.runs {
		for p := r.partition; row < r.end; row++ {
			order[p.cursor] = row
			p.cursor++
		}
	}
	b.record, b.runs, b.size = nil, runs, int64(len(columns))*arrayOverhead
	var last []step
	for i, c := range columns {
		v := &b.views[i]
		v.steps = g.copySteps(b, v.steps, last)
		b.copyValues(v, c, g.picks[len(v.steps)])
		last = v.steps
	}
}

// level returns g.picks[depth], resized to n.
func (g *regrouper) level(depth, n int) []int32 {
	if depth == len(g.picks) {
		g.picks = append(g.picks, nil)
	}
	g.picks[depth] = slices.Grow(g.picks[depth][:0], n)[:n]
	return g.picks[depth]
}

// copySteps copies a column's steps in the new row order. It reuses those that it
// shares with last, the previous column's copied steps.
func (g *regrouper) copySteps(b *batch, steps, last []step) []step {
	steps = slices.Clone(steps)
	for i := range steps {
		s, picks := &steps[i], g.picks[i]
		if i < len(last) && last[i].node == s.node {
			*s = last[i]
			continue
		}
		if s.valid != nil {
			s.valid, s.bit = b.copyBits(s.valid, s.bit, picks), 0
		}
		if s.offsets == nil {
			copy(g.level(i+1, len(picks)), picks)
			continue
		}
		old := s.offsets
		s.offsets = b.copyOffsets(old, picks)
		// Most lists are short: writing four elements of each saves a branch on the length.
		total := int(s.offsets[len(picks)])
		below := g.level(i+1, total+4)
		for j, pick := range picks {
			first, to := old[pick], below[s.offsets[j]:]
			to[0], to[1], to[2], to[3] = first, first+1, first+2, first+3
			for k := int32(4); k < old[pick+1]-first; k++ {
				to[k] = first + k
			}
		}
		g.picks[i+1] = below[:total]
	}
	return steps
}

// block returns n bytes that are not zeroed. b holds them until it is released.
func (b *batch) block(n int) []byte {
	block := blocks.Get(n)[:n]
	b.blocks = append(b.blocks, block)
	b.size += int64(cap(block)) + int64(unsafe.Sizeof(block))
	return block
}

func (b *batch) copyBits(from []byte, first int, picks []int32) []byte {
	to := b.block((len(picks) + 7) / 8)
	for i := range to {
		var eight byte
		for j, pick := range picks[8*i : min(8*i+8, len(picks))] {
			at := first + int(pick)
			eight |= from[at>>3] >> (at & 7) & 1 << (j & 7)
		}
		to[i] = eight
	}
	return to
}

func (b *batch) copyOffsets(from, picks []int32) []int32 {
	to, end := arrow.GetData[int32](b.block(4*len(picks)+4)), int32(0)
	to[0] = 0
	for i, pick := range picks {
		end += from[pick+1] - from[pick]
		to[i+1] = end
	}
	return to
}

func (b *batch) copyValues(v *view, c *column, picks []int32) {
	from, width := v.data, c.arrowWidth
	switch {
	case c.width == 0:
		b.copyByteArrays(v, picks)
	case width == 0:
		v.data, v.bit = b.copyBits(from, v.bit, picks), 0
	default:
		v.data = b.block(width * len(picks))
		switch width {
		case 4:
			copyNumbers(arrow.GetData[uint32](v.data), arrow.GetData[uint32](from), picks)
		case 8:
			copyNumbers(arrow.GetData[uint64](v.data), arrow.GetData[uint64](from), picks)
		default:
			for i, pick := range picks {
				copy(v.data[i*width:], from[int(pick)*width:][:width])
			}
		}
	}
}

func copyNumbers[T uint32 | uint64](to, from []T, picks []int32) {
	for i, pick := range picks {
		to[i] = from[pick]
	}
}

// copyByteArrays copies the picked values. picks must be a permutation of one contiguous range of indexes.
func (b *batch) copyByteArrays(v *view, picks []int32) {
	from, old, size := v.data, v.offsets, 0
	if len(picks) > 0 {
		first := slices.Min(picks)
		size = int(old[int(first)+len(picks)] - old[first])
	}
	to, ends, at := b.block(size+32), arrow.GetData[int32](b.block(4*len(picks)+4)), 0
	ends[0] = 0
	for i, pick := range picks {
		lo, hi := int(old[pick]), int(old[pick+1])
		if hi-lo <= 32 && lo+32 <= len(from) {
			copy32(to[at:at+32], from[lo:lo+32])
		} else {
			copy(to[at:], from[lo:hi])
		}
		at += hi - lo
		ends[i+1] = int32(at)
	}
	v.data, v.offsets = to, ends
}

// copy32 copies a fixed size, which takes no call and no branch on the size.
func copy32(to, from []byte) {
	*(*[16]byte)(to) = *(*[16]byte)(from)
	*(*[16]byte)(to[16:]) = *(*[16]byte)(from[16:])
}
