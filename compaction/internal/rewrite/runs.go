package rewrite

import (
	"bytes"
	"container/heap"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/s2"

	"ingest/internal/storage/tempfile"
)

const (
	maxFanIn      = 128
	runBlockSize  = 32 << 10
	runReaderSize = 3 * runBlockSize
)

func spillError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sorting needs a writable directory with free space: %w", err)
}

// runs is a temporary file of sorted runs. They are compressed with S2, which also checksums them.
type runs struct {
	file *os.File
	size int64
	list []*io.SectionReader
}

func newRuns(dir string) (*runs, error) {
	f, err := tempfile.Unlinked(dir)
	if err != nil {
		return nil, spillError(err)
	}
	return &runs{file: f}, nil
}

func (r *runs) close() { _ = r.file.Close() } // nothing in it is needed any more

// write adds a run of the records that produce emits.
func (r *runs) write(produce func(emit func(record) error) error) error {
	w := s2.NewWriter(r.file, s2.WriterConcurrency(1), s2.WriterBlockSize(runBlockSize))
	var sizes [8]byte
	err := produce(func(rec record) error {
		binary.LittleEndian.PutUint32(sizes[:], uint32(len(rec.key)))
		binary.LittleEndian.PutUint32(sizes[4:], uint32(len(rec.row)))
		for _, part := range [][]byte{sizes[:], rec.key, rec.row} {
			if _, err := w.Write(part); err != nil {
				return spillError(err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return spillError(err)
	}
	end, err := r.file.Seek(0, io.SeekCurrent)
	r.list, r.size = append(r.list, io.NewSectionReader(r.file, r.size, end-r.size)), end
	return spillError(err)
}

// cursor is a run and its current record.
type cursor struct {
	record
	from   io.Reader
	sizes  [8]byte
	buffer []byte
}

func (c *cursor) next() (ok bool, err error) {
	if _, err = io.ReadFull(c.from, c.sizes[:]); errors.Is(err, io.EOF) {
		return false, nil
	}
	if err == nil {
		key, row := int(binary.LittleEndian.Uint32(c.sizes[:])), int(binary.LittleEndian.Uint32(c.sizes[4:]))
		c.buffer = slices.Grow(c.buffer[:0], key+row)[:key+row]
		c.record = record{c.buffer[:key], c.buffer[key:]}
		_, err = io.ReadFull(c.from, c.buffer)
	}
	if err != nil {
		return false, fmt.Errorf("read sorted rows back from disk: %w", err)
	}
	return true, nil
}

type cursors []*cursor

func (h *cursors) Len() int           { return len(*h) }
func (h *cursors) Less(i, j int) bool { return bytes.Compare((*h)[i].key, (*h)[j].key) < 0 }
func (h *cursors) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *cursors) Push(c any)         { *h = append(*h, c.(*cursor)) }
func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// merge emits the records of the runs in order. Each lasts only for the call.
func merge(runs []*io.SectionReader, emit func(record) error) error {
	var h cursors
	for _, run := range runs {
		c := &cursor{from: s2.NewReader(run, s2.ReaderMaxBlockSize(runBlockSize))}
		if ok, err := c.next(); err != nil {
			return err
		} else if ok {
			heap.Push(&h, c)
		}
	}
	for len(h) > 0 {
		if err := emit(h[0].record); err != nil {
			return err
		}
		switch ok, err := h[0].next(); {
		case err != nil:
			return err
		case ok:
			heap.Fix(&h, 0)
		default:
			heap.Pop(&h)
		}
	}
	return nil
}
