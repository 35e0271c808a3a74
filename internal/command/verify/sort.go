package verify

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"sync"
	"unsafe"

	"github.com/klauspost/compress/s2"

	"ingest/internal/storage/tempfile"
)

const (
	blockSize  = 32 << 10
	cursorSize = 3 * blockSize
)

// sorter holds facts in memory, and beyond its limit as sorted runs on disk.
// Several goroutines may add to it. After an error, every call returns that.
type sorter struct {
	dir     string
	limit   int64
	compare func(a, b *fact) int

	mu   sync.Mutex
	held []fact // guarded by mu, as are the rest
	size int64
	runs runs
	err  error
}

func newSorter(dir string, limit int64, compare func(a, b *fact) int) *sorter {
	return &sorter{dir: dir, limit: limit, compare: compare}
}

func (s *sorter) add(facts ...fact) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(facts) && s.err == nil; i++ {
		s.held = append(s.held, facts[i])
		// Count each fact twice: while append grows the slice, both arrays are in memory.
		if s.size += 2*int64(unsafe.Sizeof(fact{})) + int64(len(facts[i].values)); s.size >= s.limit {
			s.err = s.runs.write(s.dir, s.emitHeld)
		}
	}
	return s.err
}

// inOrder sorts in place. slices.SortFunc would copy two facts for each comparison.
type inOrder struct {
	facts   []fact
	compare func(a, b *fact) int
}

func (o *inOrder) Len() int           { return len(o.facts) }
func (o *inOrder) Less(i, j int) bool { return o.compare(&o.facts[i], &o.facts[j]) < 0 }
func (o *inOrder) Swap(i, j int)      { o.facts[i], o.facts[j] = o.facts[j], o.facts[i] }

func (s *sorter) emitHeld(emit func(*fact) error) error {
	sort.Sort(&inOrder{s.held, s.compare})
	for i := range s.held {
		if err := emit(&s.held[i]); err != nil {
			return err
		}
	}
	clear(s.held)
	s.held, s.size = s.held[:0], 0
	return nil
}

// drain visits all facts in order, and frees them. visit may keep a copy of its fact.
func (s *sorter) drain(ctx context.Context, visit func(*fact)) error {
	defer s.close()
	seen := 0
	paced := func(emit func(*fact) error) func(*fact) error {
		return func(f *fact) error {
			if seen++; seen%4096 == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			return emit(f)
		}
	}
	emit := paced(func(f *fact) error { visit(f); return nil })
	if s.err != nil {
		return s.err
	} else if s.runs.file == nil {
		return s.emitHeld(emit)
	}
	if err := s.runs.write(s.dir, s.emitHeld); err != nil {
		return err
	}
	s.held = nil
	for fanIn := int(max(s.limit/cursorSize, 2)); len(s.runs.list) > fanIn; {
		var longer runs
		var err error
		for group := range slices.Chunk(s.runs.list, fanIn) {
			if err = longer.write(s.dir, func(emit func(*fact) error) error { return s.merge(group, paced(emit)) }); err != nil {
				break
			}
		}
		s.runs.close()
		if s.runs = longer; err != nil {
			return err
		}
	}
	return s.merge(s.runs.list, emit)
}

func (s *sorter) close() {
	s.runs.close()
	s.held = nil
}

// runs is a file of sorted runs. It is unlinked, so even a crash frees its space.
type runs struct {
	file *os.File
	size int64
	list []*io.SectionReader
}

func (r *runs) close() {
	if r.file != nil {
		_ = r.file.Close() // nothing in it is needed any more
	}
	*r = runs{}
}

func (r *runs) create(dir string) (err error) {
	if r.file, err = tempfile.Unlinked(dir); err != nil { // the user may not be allowed to write to the daemon's directory
		r.file, err = tempfile.Unlinked("")
	}
	return err
}

func spillError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("an audit of this size needs free space in state_dir: %w", err)
}

// write adds a run of the facts that produce emits. Its compression also brings checksums.
func (r *runs) write(dir string, produce func(emit func(*fact) error) error) error {
	if r.file == nil {
		if err := r.create(dir); err != nil {
			return spillError(err)
		}
	}
	w := s2.NewWriter(r.file, s2.WriterConcurrency(1), s2.WriterBlockSize(blockSize))
	var stored []byte
	err := produce(func(f *fact) error {
		stored = f.appendTo(stored[:0])
		_, err := w.Write(stored)
		return spillError(err)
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

// cursor is a run and its current fact.
type cursor struct {
	fact
	from   io.Reader
	buffer [storedSize]byte
}

func (c *cursor) next() (ok bool, err error) {
	if err = c.readFrom(c.from, &c.buffer); err == nil || errors.Is(err, io.EOF) {
		return err == nil, nil
	}
	return false, fmt.Errorf("read the audit's notes back from disk: %w", err)
}

type cursors struct {
	list    []*cursor
	compare func(a, b *fact) int
}

func (h *cursors) Len() int           { return len(h.list) }
func (h *cursors) Less(i, j int) bool { return h.compare(&h.list[i].fact, &h.list[j].fact) < 0 }
func (h *cursors) Swap(i, j int)      { h.list[i], h.list[j] = h.list[j], h.list[i] }
func (h *cursors) Push(c any)         { h.list = append(h.list, c.(*cursor)) }
func (h *cursors) Pop() any {
	last := h.list[len(h.list)-1]
	h.list = h.list[:len(h.list)-1]
	return last
}

func (s *sorter) merge(runs []*io.SectionReader, emit func(*fact) error) error {
	h := &cursors{compare: s.compare}
	for _, run := range runs {
		c := &cursor{from: s2.NewReader(run, s2.ReaderMaxBlockSize(blockSize))}
		if ok, err := c.next(); err != nil {
			return err
		} else if ok {
			heap.Push(h, c)
		}
	}
	for len(h.list) > 0 {
		if err := emit(&h.list[0].fact); err != nil {
			return err
		}
		switch ok, err := h.list[0].next(); {
		case err != nil:
			return err
		case ok:
			heap.Fix(h, 0)
		default:
			heap.Pop(h)
		}
	}
	return nil
}
