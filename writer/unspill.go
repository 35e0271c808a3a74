package writer

import (
	"fmt"
	"slices"
)

// unspill reads the partitions' fragments back and encodes them as pages. If end is set, it
// closes each file whose partition has no pending rows, so that only a few are open at once.
func (e *encoder) unspill(partitions []*partition, end bool) {
	var todo []*partition
	for _, p := range partitions {
		if len(p.fragments) > 0 {
			todo = append(todo, p)
			delete(e.w.spill.waiting, p)
		}
	}
	slices.SortFunc(todo, byAge)
	for len(todo) > 0 && e.ctx.Err() == nil {
		// Backpressure on the caller does not limit these pages, so bound their memory here.
		most := e.w.cfg.Memory.Share() / 8
		e.awaitUploads(most)
		n, size := 1, spilledSize(todo[0].fragments)
		for ; n < min(len(todo), waveSize); n++ {
			if size += spilledSize(todo[n].fragments); size > most {
				break
			}
		}
		e.unspillWave(todo[:n], end)
		todo = afterWave(todo, n, func(p *partition) bool { return len(p.fragments) == 0 })
	}
}

// unspillWave is encodeWave for fragments.
func (e *encoder) unspillWave(wave []*partition, end bool) {
	s := &e.w.settings
	for _, p := range wave {
		e.fileOf(p)
	}
	e.parallel(len(wave), func(sc *scratch, task int) error {
		p := wave[task]
		f, first := p.file, p.fragments[0]
		room := f.room(s, int64(first.size/first.rows))
		n, rows, size := 1, int64(first.rows), first.size
		for _, next := range p.fragments[1:] {
			if rows+int64(next.rows) > room || size+next.size > spillRead {
				break
			}
			n, rows, size = n+1, rows+int64(next.rows), size+next.size
		}
		fragments := p.fragments[:n]
		if p.fragments = p.fragments[n:]; len(p.fragments) == 0 {
			p.fragments = nil
		}
		data, err := e.w.spill.read(sc, fragments)
		if err != nil {
			return fmt.Errorf("read rows back from a temporary file in %s: %w", e.w.cfg.SpillDir, err)
		}
		f.groupRows += rows
		for i, col := range e.w.layout.columns {
			if err := f.chunks[i].appendPieces(sc, s, col, fragments, data, end && p.encoded()); err != nil {
				return err
			}
		}
		return nil
	})
	e.settle(wave, end)
}

// appendPieces removes the next column, col, from the front of each fragment's data,
// and adds it to the chunk as pages. final says that no more will follow.
func (c *chunk) appendPieces(sc *scratch, s *settings, col *column, fragments []fragment, data [][]byte, final bool) error {
	for i := 0; i < len(data); {
		sc.defs, sc.reps, sc.plain = sc.defs[:0], sc.reps[:0], sc.plain[:0]
		var rows, levels, values int
		for ; i < len(data); i++ {
			p, rest := cutPiece(col, data[i])
			if rows > 0 && (int64(rows+fragments[i].rows) > s.pageRows || int64(len(sc.plain)+len(p.plain)) > s.pageSize) {
				break
			}
			if len(p.defs) > 0 { // shred leaves them out where each row has a value
				sc.defs = append(pad(sc.defs, levels, col.maxDef), p.defs...)
			}
			sc.reps, sc.plain = append(sc.reps, p.reps...), append(sc.plain, p.plain...)
			data[i], rows, levels, values = rest, rows+fragments[i].rows, levels+p.levels, values+p.values
		}
		if len(sc.defs) > 0 {
			sc.defs = pad(sc.defs, levels, col.maxDef)
		}
		if err := c.appendPage(sc, s, col, levels, values, final && i == len(data)); err != nil {
			return err
		}
	}
	return nil
}
