package writer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"

	ice "ingest/internal/iceberg"
)

// waveSize is the most partitions in a wave, the group that is encoded between two checks of
// memory. Within a wave the work goes column by column, which keeps each column in the CPU cache.
const waveSize = 64

// roomyShare is the memory per partition below which large dictionaries are not worth keeping.
const roomyShare = 16 << 20

// encoder is a Writer's background goroutine. It owns the open files.
type encoder struct {
	w    *Writer
	ctx  context.Context
	fail context.CancelCauseFunc
	name string // what the names of its files start with

	open     map[*partition]struct{} // the partitions that have a file
	openSize int64                   // the memory of their files
	closed   []*upload
	closedIn []int32 // the partition of each
	started  int     // files so far
	spans    []span  // reused from round to round

	uploads sync.WaitGroup
	slots   chan struct{} // one per running upload
	sending atomic.Int64  // the memory that they will release
	sent    chan struct{} // has a value once one has ended

	done  chan struct{} // closed once files and err are set
	files []iceberg.DataFile
	err   error
}

func newEncoder(ctx context.Context, w *Writer) *encoder {
	e := &encoder{
		w:     w,
		name:  ice.StampFor(w.cfg.Location).UUID(),
		open:  map[*partition]struct{}{},
		slots: make(chan struct{}, maxUploads),
		sent:  make(chan struct{}, 1),
		done:  make(chan struct{}),
	}
	e.ctx, e.fail = context.WithCancelCause(ctx)
	return e
}

func (e *encoder) run() {
	defer close(e.done)
	e.loop()
	e.w.spill.close()
	e.uploads.Wait()
	e.err = context.Cause(e.ctx)
	for p := range e.open { // only after a failure
		p.file.upload.abort()
		p.file = nil
	}
	if e.err != nil {
		e.w.release() // the caller may be waiting for memory, and must get to see the error
		return
	}
	for _, u := range e.closed {
		e.files = append(e.files, u.result)
	}
}

// loop returns when the last file is handed to an upload, or on failure.
//
// After a call of Spill it takes one step to free memory, and more while the account
// is full. It takes none while uploads or closing Writers are freeing memory anyway.
func (e *encoder) loop() {
	answered := 0 // calls of Spill
	relieve := false
	for e.ctx.Err() == nil {
		asked := e.w.spillCalls()
		full, draining, changed := e.w.cfg.Memory.watch()
		relieve = full && (relieve || asked > answered) || asked > answered && !draining
		spill := relieve && !draining
		answered = asked

		round, last := e.w.take(spill)
		switch {
		case len(round) > 0 || last:
			e.encodeRound(round, last)
			if last {
				e.unspill(slices.Collect(maps.Keys(e.w.spill.waiting)), true)
				e.evict(0, true)
				return
			}
		case spill && len(e.open) > 0:
			e.evict(e.openSize*3/4, false)
		default:
			if !relieve || !full {
				changed = nil
			}
			select {
			case <-e.w.wake:
			case <-changed:
			case <-e.ctx.Done():
			}
			continue
		}
		// Calls made meanwhile saw memory that this step has since freed. They
		// count only if the account is still full.
		now := e.w.spillCalls()
		relieve = relieve || now > answered
		answered = now
	}
}

// encodeRound appends the rows of some batches to their partitions' files and
// releases the batches. In the last round it closes each file as it goes.
func (e *encoder) encodeRound(batches []*batch, last bool) {
	r := newRound(batches, e.w.layout)
	defer func() {
		for _, b := range batches {
			b.release()
		}
		e.w.charge(-r.size)
	}()
	var todo []*partition
	todo, e.spans = groupByPartition(batches, e.spans)
	todo = e.holdBack(r, todo, last)
	e.unspill(todo, false)
	for len(todo) > 0 && e.ctx.Err() == nil {
		n := min(len(todo), waveSize)
		e.encodeWave(r, todo[:n], last)
		todo = afterWave(todo, n, func(p *partition) bool { return len(p.pending) == 0 })
	}
}

// afterWave removes the finished partitions from the first n of todo. The others stay in front.
func afterWave(todo []*partition, n int, finished func(*partition) bool) []*partition {
	unfinished := slices.DeleteFunc(todo[:n], finished)
	todo = todo[n-len(unfinished):]
	copy(todo, unfinished)
	return todo
}

// encodeWave encodes as many of each partition's pending rows as its row group has room for.
func (e *encoder) encodeWave(r *round, wave []*partition, last bool) {
	s, columns := &e.w.settings, e.w.layout.columns
	rows, counts, total := make([][]span, len(wave)), make([]int64, len(wave)), int64(0)
	for i, p := range wave {
		f := e.fileOf(p)
		rows[i], p.pending = cutSpans(p.pending, f.room(s, r.size/r.rows))
		counts[i] = countRows(rows[i])
		f.groupRows += counts[i]
		total += counts[i]
	}
	// Partitions with a quarter of the rows or more are few, so only the others count as crowded.
	minor := *s
	minor.crowded = e.w.cfg.Memory.Share() < e.w.partitions.Load()*roomyShare
	// Partitions share cache lines, so a column is split only to give all workers enough to do.
	parts := min(len(wave), 1+4*e.w.cfg.Workers/len(columns))
	e.parallel(len(columns)*parts, func(sc *scratch, task int) error {
		col := task / parts
		if sc.warmed = len(wave) > parts && total > r.rows/4; sc.warmed {
			sc.warm(&r.columns[col])
		}
		for i := task % parts; i < len(wave); i += parts {
			final := last && len(wave[i].pending) == 0
			own := s
			if counts[i] < r.rows/4 && e.w.partitions.Load() > 1 {
				own = &minor
			}
			if err := wave[i].file.chunks[col].append(sc, own, columns[col], &r.columns[col], rows[i], counts[i], final); err != nil {
				return err
			}
		}
		return nil
	})

	e.settle(wave, last)
}

// settle charges the account for the pages that a wave has added, and flushes the row groups
// and files that are full. If last is set, it also closes the files that have all their rows.
func (e *encoder) settle(wave []*partition, last bool) {
	s := &e.w.settings
	var flushes []flush
	var grown int64
	for _, p := range wave {
		f := p.file
		grown += f.measure()
		if end := last && p.encoded(); end || f.full(s) || f.groupFull(s) {
			flushes = append(flushes, flush{p, end})
		}
	}
	e.openSize += grown
	e.w.charge(grown)
	e.flush(flushes)
	share := e.w.cfg.Memory.Share()
	if e.w.cfg.KeepOpen { // pages get half of what the stream leaves
		share += streamCost
	}
	if e.openSize > share/2 {
		e.evict(share*3/8, false)
	}
}

func (e *encoder) fileOf(p *partition) *file {
	if p.file == nil {
		if p.hadFile {
			e.w.reserveMetadata(1, int64(len(p.key)))
		}
		location := fmt.Sprintf("%s/%s-%05d.parquet", e.w.settings.dataPath, e.name, e.started)
		p.file, p.hadFile = newFile(location, p.key), true
		e.open[p] = struct{}{}
		e.started++
	}
	if p.file.chunks == nil {
		p.file.chunks = make([]chunk, len(e.w.layout.columns))
	}
	return p.file
}

// evict flushes the largest open files until the others take at most keep bytes.
// Unless end is set, files that are large enough to stream stay open.
func (e *encoder) evict(keep int64, end bool) {
	all := slices.SortedFunc(maps.Keys(e.open), func(a, b *partition) int { return cmp.Compare(b.file.memory, a.file.memory) })
	var flushes []flush
	left := e.openSize
	for _, p := range all {
		if left <= keep {
			break
		}
		left -= p.file.memory
		keepOpen := e.w.cfg.KeepOpen && !end && p.file.groupRows > 0
		p.file.streamed = p.file.streamed || keepOpen
		flushes = append(flushes, flush{p, end || !keepOpen && p.file.buffered() < minStreamSize})
	}
	for wave := range slices.Chunk(flushes, waveSize) {
		e.flush(wave)
	}
}

// flush is a request to finish a partition's row group and, if end is set, its file.
type flush struct {
	*partition
	end bool
}

func (e *encoder) flush(flushes []flush) {
	columns := e.w.layout.columns
	e.parallel(len(flushes)*len(columns), func(sc *scratch, task int) error {
		f := flushes[task/len(columns)].file
		if f.groupRows == 0 {
			return nil
		}
		return f.chunks[task%len(columns)].seal(sc, &e.w.settings, columns[task%len(columns)])
	})
	for _, fl := range flushes {
		if e.ctx.Err() != nil {
			return
		}
		f := fl.file
		f.endGroup()
		end := fl.end || f.done(&e.w.settings) || len(f.groups) == math.MaxInt16 // the limit of a row group's ordinal
		send := end || f.streamed || f.buffered() >= minStreamSize
		if send {
			select {
			case e.slots <- struct{}{}:
			case <-e.ctx.Done():
				return
			}
			e.openSize -= e.send(f, end)
		}
		if end {
			e.closed, e.closedIn = append(e.closed, f.upload), append(e.closedIn, int32(fl.number))
			delete(e.open, fl.partition)
			fl.file = nil
		} else {
			grown := f.measure()
			e.openSize += grown
			e.w.charge(grown)
		}
	}
}

// parallel runs tasks 0 to n-1 on the workers. The first error fails the Writer.
func (e *encoder) parallel(n int, do func(sc *scratch, task int) error) {
	var next atomic.Int64
	cores := e.w.cfg.Memory.budget.encoders
	// A worker gives up its encoder slot after each turn, or another table's checkpoint would wait for this whole round.
	const turn = 10 * time.Millisecond
	takeTurn := func() (more bool) {
		select {
		case cores <- struct{}{}:
			defer func() { <-cores }()
		case <-e.ctx.Done():
			return false
		}
		sc := getScratch()
		defer putScratch(sc)
		for began := time.Now(); time.Since(began) < turn; {
			task := int(next.Add(1)) - 1
			if task >= n || e.ctx.Err() != nil {
				return false
			}
			if err := do(sc, task); err != nil {
				e.fail(err)
			}
		}
		return next.Load() < int64(n)
	}
	work := func() {
		for more := true; more; {
			more = takeTurn()
		}
	}
	var workers sync.WaitGroup
	for range min(n, e.w.cfg.Workers) - 1 {
		workers.Go(work)
	}
	if n > 0 {
		work()
	}
	workers.Wait()
}
