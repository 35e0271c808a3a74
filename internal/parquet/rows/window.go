package rows

import "errors"

// window is a read buffer over a column chunk. held has the first of the chunk's unread bytes.
type window struct {
	file      *file
	held      []byte
	next, end int64 // the rest, in the file
	step      int64 // how much to read at once
	buffer    []byte
}

// peek returns at least n bytes, unless the chunk ends before.
func (w *window) peek(n int) ([]byte, error) {
	if len(w.held) >= n || w.next == w.end {
		return w.held, nil
	}
	kept := len(w.held)
	size := kept + int(min(max(int64(n), w.step)-int64(kept), w.end-w.next))
	if size > cap(w.buffer) {
		w.buffer = make([]byte, size)
	}
	copy(w.buffer[:size], w.held)
	w.held = w.buffer[:size:size]
	err := w.file.readAt(w.held[kept:], w.next)
	w.next += int64(size - kept)
	return w.held, err
}

// openWindows divides budget bytes of buffer among the leaves' column chunks in a row
// group. Adjacent chunks that fit their share whole are fetched in one request.
func openWindows(f *file, g *rowGroup, leaves []*leaf, budget int64) error {
	const gap = 4 << 10
	total := int64(1)
	for _, l := range leaves {
		total += g.Columns[l.index].Meta.Size
	}
	var run []*window
	flush := func() error {
		if len(run) == 0 {
			return nil
		}
		lo := run[0].next
		data, err := f.read(lo, run[len(run)-1].end)
		if err != nil {
			return err
		}
		for _, w := range run {
			w.held, w.next = data[w.next-lo:w.end-lo:w.end-lo], w.end
		}
		run = run[:0]
		return nil
	}
	for _, l := range leaves {
		c := &g.Columns[l.index].Meta
		if c.start() < 0 || c.Size < 0 || c.Size > f.size-c.start() {
			return errors.New("its footer points outside the file")
		}
		step := budget/4/int64(len(leaves)) + int64(float64(budget*3/4)*float64(c.Size)/float64(total))
		l.window = window{file: f, next: c.start(), end: c.start() + c.Size, step: step}
		if f.whole == nil && total > budget && c.Size > step {
			continue
		}
		if n := len(run); n > 0 && (c.start() < run[n-1].end || c.start() > run[n-1].end+gap) {
			if err := flush(); err != nil {
				return err
			}
		}
		run = append(run, &l.window)
	}
	return flush()
}
