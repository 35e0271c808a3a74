package keys

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"ingest/writer"
)

// crew is the open indexes that share an account, so that its use does not grow with their number.
type crew struct {
	open     atomic.Int64
	runBytes atomic.Int64  // of all their runs
	reading  chan struct{} // has a value for each that reads many keys
}

var crews = struct {
	sync.Mutex
	of map[*writer.Account]*crew
}{of: map[*writer.Account]*crew{}}

func joinCrew(memory *writer.Account) *crew {
	const readers = 2
	crews.Lock()
	defer crews.Unlock()
	if crews.of[memory] == nil {
		crews.of[memory] = &crew{reading: make(chan struct{}, readers)}
	}
	crews.of[memory].open.Add(1)
	return crews.of[memory]
}

func (c *crew) leave(memory *writer.Account) {
	crews.Lock()
	defer crews.Unlock()
	if c.open.Add(-1) == 0 {
		delete(crews.of, memory)
	}
}

// admit waits until the index may read so many rows' keys, which is no stall of the storage.
func (x *Index) admit(ctx context.Context, rows int64) (done func(), _ error) {
	const few = 50_000
	for c := x.crew; rows > few; x.pulse() {
		select {
		case c.reading <- struct{}{}:
			x.pulse()
			return func() { <-c.reading }, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(max(x.cfg.Timeout/4, 100*time.Millisecond)):
		}
	}
	return func() {}, nil
}

// count updates what the index holds between commits.
func (x *Index) count() {
	const perFile = 640 // with the committer's entry for it
	var memory, disk int64
	if x.store != nil {
		memory = x.graves.size()
		for _, f := range x.Files {
			memory += int64(perFile*(1+len(f.Applied)) + 8*len(f.Dead))
		}
		for _, r := range x.runs {
			memory, disk = memory+r.Blocks*fenceBytes, disk+r.Bytes
		}
	}
	x.held.set(memory)
	x.crew.runBytes.Add(disk - x.runBytes)
	x.runBytes = disk
}

// newRun starts a run of about so many bytes. Its blocks are large enough for
// the fences of all the crew's runs to fit in memory.
func (x *Index) newRun(bytes int64) *runWriter {
	return newRunWriter(x.dir, bytes+x.crew.runBytes.Load(), x.cfg.Memory.Share()/8)
}
