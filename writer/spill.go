package writer

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync/atomic"
	"unsafe"

	"ingest/internal/storage/tempfile"
)

// A round that is spread over thousands of partitions has a few rows for each.
// As pages they would compress badly, and fill memory long before the checkpoint.
// They wait on disk instead, as fragments, and become pages together.

const (
	fewPartitions  = 64      // a Writer with no more than these never uses the disk
	minColumnBytes = 8 << 10 // a partition with less than this per column in a round is spilled
	// maxSpill is the spill file's size at which Full asks for a checkpoint. It also bounds the time that
	// Close takes, since each fragment counts as at least diskBlock, the least that a read of it costs.
	maxSpill, diskBlock = 1 << 30, 4 << 10

	spillWrite = 256 << 10 // about what a worker writes at once
	spillRead  = 4 << 20   // the most that it reads back at once, or one fragment
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fragment is one partition's rows from one round, in the spill file. Each column is
// stored as four uvarints (the number of levels, the number of values, and the lengths
// of defs and plain), followed by the bytes of defs, reps and plain, as in a scratch.
type fragment struct {
	offset     int64
	size, rows int
	checksum   uint32
}

// fragmentMemory is the memory of one fragment in a slice, allowing for the slice's spare capacity.
const fragmentMemory = int64(unsafe.Sizeof(fragment{})) * 3 / 2

type spillFile interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// spill is a Writer's temporary file. The encoder owns it.
type spill struct {
	create func(dir string) (spillFile, error)
	file   spillFile // nil until it is needed
	failed bool      // it takes no more, but what it has can be read
	end    atomic.Int64
	used   atomic.Int64 // as counted against maxSpill

	waiting map[*partition]struct{} // the partitions that have fragments
}

func createUnlinked(dir string) (spillFile, error) {
	f, err := tempfile.Unlinked(dir)
	if err != nil {
		return nil, err // not f, which would make an interface that is not nil
	}
	return f, nil
}

func (s *spill) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
}

// byAge orders partitions by their first rows. Each round's fragments are written in
// this order, which is also the one in which Close reads them.
func byAge(a, b *partition) int { return cmp.Compare(a.number, b.number) }

// holdBack spills to disk the pending rows of partitions that have too few to make
// good pages. It returns the partitions that still have pending rows.
func (e *encoder) holdBack(r *round, partitions []*partition, last bool) []*partition {
	w, s := e.w, &e.w.settings
	if w.cfg.SpillDir == "" || w.spill.failed || w.partitions.Load() <= fewPartitions {
		return partitions
	}
	// A fragment is never split, so it must fit a page and be a small part of a file.
	most := min(int64(len(r.columns))*minColumnBytes, s.pageSize, s.rowGroupSize/16, s.fileSize/16)
	rowSize := r.rowSize()
	slices.SortFunc(partitions, byAge)
	var groups [][]*partition
	size := int64(spillWrite)
	for _, p := range partitions {
		rows := countRows(p.pending)
		if rows*rowSize > most || rows > s.pageRows || last && len(p.fragments) == 0 {
			continue
		}
		if size >= spillWrite {
			groups, size = append(groups, nil), 0
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], p)
		size += rows * rowSize
	}
	if len(groups) == 0 {
		return partitions
	}
	if err := e.writeGroups(r, groups); err != nil {
		w.spill.failed = true
		if w.cfg.OnSpillError != nil {
			w.cfg.OnSpillError(err)
		}
	}
	before := len(partitions)
	partitions = slices.DeleteFunc(partitions, func(p *partition) bool {
		if len(p.pending) == 0 {
			w.spill.waiting[p] = struct{}{}
		}
		return len(p.pending) == 0
	})
	w.chargeMetadata(int64(before-len(partitions)) * fragmentMemory)
	return partitions
}

// writeGroups spills pending rows as fragments, with one write per group of partitions.
// It returns the first disk error. A group whose write failed keeps its pending rows.
func (e *encoder) writeGroups(r *round, groups [][]*partition) (err error) {
	s := &e.w.spill
	if s.file == nil {
		if s.file, err = s.create(e.w.cfg.SpillDir); err != nil {
			return err
		}
	}
	errs := make([]error, len(groups))
	e.parallel(len(groups), func(sc *scratch, task int) error {
		group := groups[task]
		fragments := make([]fragment, len(group))
		sc.spilled = sc.spilled[:0]
		for i, p := range group {
			start := len(sc.spilled)
			if err := sc.appendFragment(e.w.layout.columns, r, p.pending); err != nil {
				return err
			}
			data := sc.spilled[start:]
			fragments[i] = fragment{int64(start), len(data), int(countRows(p.pending)), crc32.Checksum(data, castagnoli)}
		}
		size := int64(len(sc.spilled))
		at := s.end.Add(size) - size
		if _, errs[task] = s.file.WriteAt(sc.spilled, at); errs[task] == nil {
			for i, p := range group {
				fragments[i].offset += at
				p.fragments, p.pending = append(p.fragments, fragments[i]), nil
				s.used.Add(int64(max(fragments[i].size, diskBlock)))
			}
		}
		return nil
	})
	return cmp.Or(errs...)
}

// appendFragment adds rows to sc.spilled.
func (sc *scratch) appendFragment(columns []*column, r *round, rows []span) error {
	out, count := sc.spilled, int(countRows(rows))
	for i, c := range columns {
		levels, values, err := sc.shred(c, &r.columns[i], rows, count)
		if err != nil {
			return err
		}
		for _, n := range [...]int{levels, values, len(sc.defs), len(sc.plain)} {
			out = binary.AppendUvarint(out, uint64(n))
		}
		out = append(append(append(out, sc.defs...), sc.reps...), sc.plain...)
	}
	sc.spilled = out
	return nil
}

// read returns the bytes of fragments, which it keeps in sc.spilled.
func (s *spill) read(sc *scratch, fragments []fragment) ([][]byte, error) {
	size := int(spilledSize(fragments))
	sc.spilled = slices.Grow(sc.spilled[:0], size)
	data, rest := make([][]byte, len(fragments)), sc.spilled[:size]
	for i, f := range fragments {
		data[i], rest = rest[:f.size], rest[f.size:]
		if _, err := s.file.ReadAt(data[i], f.offset); err != nil {
			return nil, err
		}
		if crc32.Checksum(data[i], castagnoli) != f.checksum {
			return nil, fmt.Errorf("the bytes at offset %d are not those that were written: check the disk", f.offset)
		}
	}
	return data, nil
}

func spilledSize(fragments []fragment) (size int64) {
	for _, f := range fragments {
		size += int64(f.size)
	}
	return size
}

// piece is one column of a fragment.
type piece struct {
	levels, values    int
	defs, reps, plain []byte
}

// cutPiece returns the first column of a fragment's bytes, and the others.
func cutPiece(c *column, data []byte) (p piece, rest []byte) {
	var counts [4]int
	for i := range counts {
		n, size := binary.Uvarint(data)
		counts[i], data = int(n), data[size:]
	}
	p.levels, p.values = counts[0], counts[1]
	p.defs, data = data[:counts[2]], data[counts[2]:]
	if c.maxRep > 0 {
		p.reps, data = data[:counts[2]], data[counts[2]:]
	}
	p.plain = data[:counts[3]]
	return p, data[counts[3]:]
}
