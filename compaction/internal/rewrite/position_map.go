package rewrite

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"ingest/internal/storage/spill"
	"ingest/internal/storage/tempfile"
)

const (
	regionBits = 15
	regionRows = 1 << regionBits
)

// positionMap is a temporary file that maps a row's number before a sort to its
// position after it. The entry for row n is the 8 bytes at offset 8n.
//
// The sort yields rows in order of position. Writing each entry at its offset would take a system call per row, so
// entries are appended to the region of the file that their row number falls in, and finish puts each region in order.
type positionMap struct {
	file    *os.File
	rows    int64
	placed  int64
	regions []region
	memory  spill.Gauge
}

type region struct {
	end     int64 // of what is written, in the file
	pending []byte
}

func newPositionMap(cfg *Config, rows int64) (*positionMap, error) {
	f, err := tempfile.Unlinked(cfg.SpillDir)
	if err != nil {
		return nil, spillError(err)
	}
	n := (rows + regionRows - 1) / regionRows
	m := &positionMap{file: f, rows: rows, regions: make([]region, n), memory: spill.Gauge{Account: cfg.Memory}}
	size := 8 * min(max(cfg.Memory.Share()/16/8/max(n, 1), 8), 1024)
	for i := range m.regions {
		m.regions[i] = region{end: int64(i) * regionRows * 8, pending: make([]byte, 0, size)}
	}
	m.memory.Set(n * size)
	return m, nil
}

// add records that the row with this number is the next in sorted order.
func (m *positionMap) add(number int64) error {
	r := &m.regions[number>>regionBits]
	r.pending = binary.LittleEndian.AppendUint64(r.pending, uint64(m.placed<<regionBits|number%regionRows))
	m.placed++
	if len(r.pending) < cap(r.pending) {
		return nil
	}
	return m.flush(r)
}

func (m *positionMap) flush(r *region) error {
	n, err := m.file.WriteAt(r.pending, r.end)
	r.end, r.pending = r.end+int64(n), r.pending[:0]
	return spillError(err)
}

// finish puts each region in order, and checks that the sort yielded each row exactly once.
func (m *positionMap) finish() error {
	size := 8 * min(m.rows, regionRows)
	pairs, places, seen := make([]byte, size), make([]byte, size), make([]bool, size/8)
	for i := range m.regions {
		r, start := &m.regions[i], int64(i)*regionRows*8
		if err := m.flush(r); err != nil {
			return err
		}
		size := min(size, m.rows*8-start)
		if _, err := m.file.ReadAt(pairs[:size], start); err != nil {
			return spillError(err)
		}
		clear(seen)
		for pair := range slices.Chunk(pairs[:size], 8) {
			v := binary.LittleEndian.Uint64(pair)
			binary.LittleEndian.PutUint64(places[v%regionRows*8:], v>>regionBits)
			seen[v%regionRows] = true
		}
		if r.end != start+size || slices.Contains(seen[:size/8], false) {
			return fmt.Errorf("a sort of %d rows lost or repeated some", m.rows)
		}
		if _, err := m.file.WriteAt(places[:size], start); err != nil {
			return spillError(err)
		}
	}
	m.regions = nil
	m.memory.Set(0)
	return nil
}

// lookUp replaces row numbers, which must ascend, with their positions after the sort.
func (m *positionMap) lookUp(numbers []int64) error {
	var page [4096]byte
	first, end := int64(0), int64(0)
	for i, number := range numbers {
		if number >= end {
			first, end = number, min(number+int64(len(page))/8, m.rows)
			if _, err := m.file.ReadAt(page[:(end-first)*8], first*8); err != nil {
				return fmt.Errorf("look up sorted rows: %w", err)
			}
		}
		numbers[i] = int64(binary.LittleEndian.Uint64(page[(number-first)*8:]))
	}
	return nil
}

func spillError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", spillRemedy, err)
}

func (m *positionMap) close() {
	_ = m.file.Close() // nothing in it is needed any more
	m.memory.Set(0)
}
