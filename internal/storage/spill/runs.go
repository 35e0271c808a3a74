package spill

import (
	"bufio"
	"bytes"
	"cmp"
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
	runBlockBytes  = 32 << 10
	runReaderBytes = 3 * runBlockBytes // the memory that reading a run takes
)

// runs is a temporary file of sorted runs. Each record follows its length. They are compressed with S2, which also
// checksums them.
type runs struct {
	file *os.File // nil until the first run
	size int64
	list []*io.SectionReader
}

func (r *runs) close() {
	if r.file != nil {
		_ = r.file.Close() // nothing in it is needed any more
	}
	*r = runs{}
}

// write adds a run of the records that produce emits.
func (r *runs) write(cfg *Config, produce func(emit func([]byte) error) error) (err error) {
	explain := func(err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("%s: %w", cfg.Remedy, err)
	}
	for i := 0; r.file == nil; i++ {
		if r.file, err = tempfile.Unlinked(cfg.Dirs[i]); err != nil && i == len(cfg.Dirs)-1 {
			return explain(err)
		}
	}
	w := s2.NewWriter(r.file, s2.WriterConcurrency(1), s2.WriterBlockSize(runBlockBytes))
	out := bufio.NewWriter(w) // its small writes cost less than S2's
	err = produce(func(record []byte) error {
		_, _ = out.Write(binary.LittleEndian.AppendUint32(out.AvailableBuffer(), uint32(len(record)))) // the next Write fails too
		_, err := out.Write(record)
		return explain(err)
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(out.Flush(), w.Close()); err != nil {
		return explain(err)
	}
	end, err := r.file.Seek(0, io.SeekCurrent)
	r.list, r.size = append(r.list, io.NewSectionReader(r.file, r.size, end-r.size)), end
	return explain(err)
}

// cursor is a run and its current record.
type cursor struct {
	from   *s2.Reader
	length [4]byte
	record []byte
}

// advance moves the first cursor to its next record, and to its place among the others, which are in order. It drops a
// cursor whose run has ended.
func advance(cursors []*cursor) ([]*cursor, error) {
	c, others := cursors[0], cursors[1:]
	_, err := io.ReadFull(c.from, c.length[:])
	if errors.Is(err, io.EOF) {
		return others, nil
	} else if err == nil {
		n := int(binary.LittleEndian.Uint32(c.length[:]))
		c.record = slices.Grow(c.record[:0], n)[:n]
		_, err = io.ReadFull(c.from, c.record)
	}
	if err != nil {
		return nil, fmt.Errorf("read sorted rows back from disk: %w", err)
	}
	place, _ := slices.BinarySearchFunc(others, c, func(a, b *cursor) int { return bytes.Compare(a.record, b.record) })
	copy(cursors, others[:place])
	cursors[place] = c
	return cursors, nil
}

// merge emits the records of the runs in order.
func merge(runs []*io.SectionReader, emit func([]byte) error) (err error) {
	var cursors []*cursor
	for _, run := range runs {
		c := &cursor{from: s2.NewReader(run, s2.ReaderMaxBlockSize(runBlockBytes))}
		if cursors, err = advance(slices.Insert(cursors, 0, c)); err != nil {
			return err
		}
	}
	for len(cursors) > 0 && err == nil {
		if err = emit(cursors[0].record); err == nil {
			cursors, err = advance(cursors)
		}
	}
	return err
}
