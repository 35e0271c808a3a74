package keys

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"ingest/internal/storage/spill"
)

// item packs a key's hash into its upper 32 bits, and the index of its step into the lower ones.
type item uint64

func (i item) hash() uint32 { return uint32(i >> 32) }
func (i item) step() uint32 { return uint32(i) }

func hashOf(key []byte, seed uint64) uint32 { return uint32(xxh3.HashSeed(key, seed)) }

// sortBytes is the memory that sorting needs per step.
const sortBytes = 16

// sorted returns the steps that have keys, by hash and then in their order.
func (s *steps) sorted(seed uint64) []item {
	items := make([]item, 0, len(s.list))
	start := uint32(0)
	for i, step := range s.list {
		if step.end > start {
			items = append(items, item(hashOf(s.keys[start:step.end], seed))<<32|item(i))
		}
		start = step.end
	}
	const digit = 11
	if len(items) < 1<<digit {
		slices.Sort(items)
		return items
	}
	spare := make([]item, len(items))
	for shift := 32; shift < 64; shift += digit {
		var next [1 << digit]uint32
		for _, it := range items {
			next[it>>shift%(1<<digit)]++
		}
		sum := uint32(0)
		for d, n := range next {
			next[d], sum = sum, sum+n
		}
		for _, it := range items {
			d := it >> shift % (1 << digit)
			spare[next[d]] = it
			next[d]++
		}
		items, spare = spare, items
	}
	return items
}

// eachKey calls visit, in the order of hashes, with the steps of each key and
// the rows that the table has for it. Neither list outlasts the call.
func (x *Index) eachKey(ctx context.Context, s *steps, visit func(key []byte, same []item, live []rowAddress)) error {
	working := spill.Gauge{Account: x.cfg.Memory}
	working.Set(int64(len(s.list)*sortBytes + len(x.runs)*ioBytes))
	defer working.Set(0)
	cursors := make([]cursor, len(x.runs))
	for i, r := range x.runs {
		cursors[i] = newCursor(r)
	}
	var live []rowAddress
	items := s.sorted(x.Seed)
	for done := 0; len(items) > 0; done++ {
		if err := x.keepAlive(ctx, done); err != nil {
			return err
		}
		if done%prefetchItems == 0 {
			s.prefetch(items)
		}
		hash, key := items[0].hash(), s.key(items[0].step())
		n := s.gather(items)
		live = live[:0]
		for i := range cursors {
			c := &cursors[i]
			if err := c.seek(items); err != nil {
				return err
			}
			for e := c.rest; len(e) > 0 && e.hash() == hash; {
				start, end := e.bounds()
				if bytes.Equal(e[start:end], key) && x.isLive(e.rowAddress()) {
					live = append(live, e.rowAddress())
				}
				e = e[end:]
			}
		}
		visit(key, items[:n], live)
		items = items[n:]
	}
	return nil
}

const prefetchItems = 128

// prefetch loads the first items' steps and keys into the CPU cache. They are scattered in memory, and only loops this
// simple let the processor overlap the cache misses.
//
//go:noinline
func (s *steps) prefetch(items []item) (sum byte) { //nolint:unparam // without a result the compiler drops the loads
	var ends [prefetchItems]uint32
	items = items[:min(len(items), prefetchItems)]
	for i, it := range items {
		ends[i] = s.list[it.step()].end
	}
	for _, end := range ends[:len(items)] {
		sum += s.keys[end-1]
	}
	return sum
}

// gather moves the items that have the first one's key to the front, and counts
// them. Those of one key stay in order.
func (s *steps) gather(items []item) int {
	first, n := items[0], 1
	var others []item
	for _, it := range items[1:] {
		if it.hash() != first.hash() {
			break
		}
		if bytes.Equal(s.key(it.step()), s.key(first.step())) {
			items[n] = it
			n++
		} else {
			others = append(others, it)
		}
	}
	copy(items[n:], others)
	return n
}

// keepAlive is called in each round of a long loop. Now and then it resets the watchdog and checks for cancellation.
func (x *Index) keepAlive(ctx context.Context, round int) error {
	if round%(1<<14) != 0 {
		return nil
	}
	x.resetWatchdog()
	return ctx.Err()
}

// runBytes is about the size of a run of all the steps.
func (s *steps) runBytes() int64 { return int64(len(s.keys) + len(s.list)*(entryHead+1)) }

// writeRun writes s as a new run, and appends that to runs. Every step must be a row. first is added to their file numbers.
func (x *Index) writeRun(runs []*run, s *steps, first uint32) ([]*run, error) {
	w := x.newRun(s.runBytes())
	items := s.sorted(x.Seed)
	for i, it := range items {
		if i%prefetchItems == 0 {
			s.prefetch(items[i:])
		}
		at := s.list[it.step()].rowAddress
		w.add(it.hash(), s.key(it.step()), rowAddress{first + at.File, at.Pos})
	}
	return w.finish(runs, nil)
}

const (
	// runRatio is how many times larger each run is kept than all smaller runs together. So a lookup has few runs to
	// search, and an entry is copied only a few times per size level.
	runRatio = 3
	// maxRuns bounds the runs while many data files are being indexed. At that count, the mergeWidth smallest are merged.
	maxRuns, mergeWidth = 24, 16
)

func bySize(a, b *run) int { return cmp.Compare(b.Bytes, a.Bytes) }

// compactRuns merges runs if there are too many, or if most of their entries are dead.
func (x *Index) compactRuns(ctx context.Context) error {
	slices.SortFunc(x.runs, bySize)
	var smaller, entries, live int64
	from := len(x.runs)
	for i, r := range slices.Backward(x.runs) {
		if smaller*runRatio > r.Bytes {
			from = i
		}
		smaller, entries = smaller+r.Bytes, entries+r.Entries
	}
	for _, f := range x.Files {
		live += f.Rows - f.Deleted
	}
	if entries > 2*live {
		from = 0
	}
	return x.merge(ctx, from)
}

// merge makes one run of the live entries of x.runs[from:].
func (x *Index) merge(ctx context.Context, from int) error {
	inputs := slices.Clone(x.runs[from:])
	if len(inputs) == 0 {
		return nil
	}
	var size int64
	for _, r := range inputs {
		size += r.Bytes
	}
	working := spill.Gauge{Account: x.cfg.Memory}
	working.Set(min(size, int64(len(inputs))*ioBytes) + ioBytes)
	defer working.Set(0)
	w := x.newRun(size)
	merged, err := w.finish(nil, x.copyLive(ctx, w, inputs))
	if err != nil {
		return err
	}
	x.runs = x.runs[:from]
	x.adopt(merged)
	for _, r := range inputs {
		_ = r.file.Close() // all that was written has been read again
		x.retired = append(x.retired, r.file.Name())
	}
	return nil
}

func (x *Index) copyLive(ctx context.Context, w *runWriter, inputs []*run) error {
	// Each head is a cursor's next hash and its number, so the least names the cursor to take from.
	cursors, heads := make([]cursor, len(inputs)), make([]item, len(inputs))
	const ended = ^item(0)
	head := func(i int) item {
		if len(cursors[i].rest) == 0 {
			return ended
		}
		return item(cursors[i].rest.hash())<<32 | item(i)
	}
	for i, r := range inputs {
		cursors[i] = newCursor(r)
		if err := x.nextLive(&cursors[i]); err != nil {
			return err
		}
		heads[i] = head(i)
	}
	for done := 0; ; done++ {
		least := ended
		for _, h := range heads {
			least = min(least, h)
		}
		if least == ended {
			return nil
		}
		if err := x.keepAlive(ctx, done); err != nil {
			return err
		}
		c := &cursors[least.step()]
		_, end := c.rest.bounds()
		w.copy(c.rest[:end])
		if c.rest = c.rest[end:]; len(c.rest) == 0 {
			if err := x.nextLive(c); err != nil {
				return err
			}
		}
		heads[least.step()] = head(int(least.step()))
	}
}

// nextLive moves to the next block that has live entries, and leaves only those in c.rest.
func (x *Index) nextLive(c *cursor) error {
	for len(c.rest) == 0 && c.block+1 < len(c.ends) {
		if err := c.nextBlock(); err != nil {
			return err
		}
		kept := c.rest[:0]
		for rest := c.rest; len(rest) > 0; {
			// As in prefetch, the bits are loaded in a loop of their own, so that the cache misses overlap.
			var words [64]*uint64
			var dead [64]uint64
			var sizes [64]int
			n := 0
			for e := rest; n < len(words) && len(e) > 0; n++ {
				at := e.rowAddress()
				_, sizes[n] = e.bounds()
				if f := x.Files[at.File]; f == nil {
					words[n] = &allDead
				} else if len(f.Dead) == 0 {
					words[n] = &noneDead
				} else {
					words[n] = &f.Dead[at.Pos/64]
				}
				dead[n], e = 1<<(at.Pos%64), e[sizes[n]:]
			}
			for i, word := range words[:n] {
				dead[i] &= *word
			}
			for i, size := range sizes[:n] {
				if dead[i] == 0 {
					kept = append(kept, rest[:size]...)
				}
				rest = rest[size:]
			}
		}
		c.rest = kept
	}
	return nil
}

var allDead, noneDead = ^uint64(0), uint64(0)
