package writer

import "slices"

// round is a group of batches that are encoded together.
type round struct {
	columns    []source
	rows, size int64
}

// source is one column of a round.
type source struct {
	views   []view // by batch
	dense   bool   // no view has steps
	rowSize int64  // the mean bytes of values per row, rounded up
}

// span is the rows, or the leaf values, lo to hi-1 of one batch of a round.
type span struct{ batch, lo, hi int32 }

func newRound(batches []*batch, l *layout) *round {
	r := &round{columns: make([]source, len(l.columns))}
	for _, b := range batches {
		r.rows += int64(b.rows)
		r.size += b.size
	}
	for i := range r.columns {
		src := source{views: make([]view, len(batches)), dense: true}
		for j, b := range batches {
			v := &b.views[i]
			src.views[j] = *v
			src.dense = src.dense && len(v.steps) == 0
			src.rowSize += v.size(l.columns[i], int32(b.rows))
		}
		src.rowSize = src.rowSize/max(r.rows, 1) + 1
		r.columns[i] = src
	}
	return r
}

// rowSize returns the mean bytes of a row's values.
func (r *round) rowSize() (size int64) {
	for i := range r.columns {
		size += r.columns[i].rowSize
	}
	return size
}

// size returns about what the values of the first so many rows take as PLAIN.
func (v *view) size(c *column, rows int32) int64 {
	lo, hi := int32(0), rows
	for _, s := range v.steps {
		if s.offsets != nil && lo < hi {
			lo, hi = s.offsets[lo], s.offsets[hi]
		}
	}
	if c.width > 0 || lo == hi {
		return int64(hi-lo) * int64(c.width)
	}
	return int64(hi-lo)*4 + int64(v.offsets[hi]-v.offsets[lo])
}

// groupByPartition sets the pending rows of each partition in the batches, in
// order, and returns those partitions. The spans are kept in buffer, which is
// returned for reuse.
func groupByPartition(batches []*batch, buffer []span) ([]*partition, []span) {
	var partitions []*partition
	total := 0
	for _, b := range batches {
		total += len(b.runs)
		for _, r := range b.runs {
			if r.partition.runs++; r.partition.runs == 1 {
				partitions = append(partitions, r.partition)
			}
		}
	}
	buffer = slices.Grow(buffer[:0], total)
	at := 0
	for _, p := range partitions {
		p.pending = buffer[at : at : at+p.runs]
		at, p.runs = at+p.runs, 0
	}
	for i, b := range batches {
		lo := int32(0)
		for _, r := range b.runs {
			r.partition.pending = append(r.partition.pending, span{int32(i), lo, r.end})
			lo = r.end
		}
	}
	return partitions, buffer
}

func countRows(spans []span) (n int64) {
	for _, s := range spans {
		n += int64(s.hi - s.lo)
	}
	return n
}

// cutSpans splits spans after n rows. It may change spans.
func cutSpans(spans []span, n int64) (head, rest []span) {
	for i, s := range spans {
		if n == 0 {
			return spans[:i], spans[i:]
		}
		if n < int64(s.hi-s.lo) {
			spans[i].lo += int32(n)
			return append(spans[:i:i], span{s.batch, s.lo, spans[i].lo}), spans[i:]
		}
		n -= int64(s.hi - s.lo)
	}
	return spans, nil
}
