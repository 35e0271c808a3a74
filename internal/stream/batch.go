package stream

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"ingest/checkpoint"
	"ingest/freshness"
	"ingest/internal/daemon/metrics"
	"ingest/internal/group/payload"
	"ingest/internal/record"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// batch is one checkpoint's work: open while assemble adds to it, then sealed
// while its files close and it waits for its commit.
type batch struct {
	payload.Payload // the only part that is set in a batch received from another member
	ranges          []checkpoint.Range
	memory          *writer.Account

	layout  *layout
	store   timedStore
	writer  *writer.Writer // nil until there is a row
	rangeOf map[partition]int
	packed  []byte   // the encoded payload, cached once it has been sent
	held    int64    // bytes counted in memory for packed, Letters and Skips
	barrier *barrier // the barrier that sealed the batch, if any
	early   bool     // sealed ahead of schedule, so its commit is urgent

	skipped, filtered, unknown int64 // as in Progress

	pending  freshness.Pending
	due      time.Time // when its checkpoint is due; zero until it has a range
	measured metrics.Checkpoint

	closed chan struct{} // closed once Files and err are set
	err    error
}

// timedStore records when a batch begins to upload its first file. The files' grace period starts then.
type timedStore struct {
	sink.Table
	once  sync.Once
	first time.Time
}

func (s *timedStore) note() { s.once.Do(func() { s.first = time.Now() }) }

func (s *timedStore) Put(ctx context.Context, location string, data []byte) error {
	s.note()
	return s.Table.Put(ctx, location, data)
}

func (s *timedStore) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	s.note()
	return s.Table.Upload(ctx, location)
}

type partition struct {
	topic  string
	number int32
}

func newBatch(memory *writer.Account) *batch {
	return &batch{
		Payload: payload.Payload{Skips: deadletter.Skipped{}},
		memory:  memory,
		rangeOf: map[partition]int{},
		closed:  make(chan struct{}),
	}
}

// extend adds ranges, which must continue those that the batch has.
func (b *batch) extend(ranges []checkpoint.Range) error {
	for _, r := range ranges {
		key := partition{r.Topic, r.Partition}
		i, ok := b.rangeOf[key]
		if !ok {
			b.rangeOf[key] = len(b.ranges)
			b.ranges = append(b.ranges, r)
			continue
		}
		if have := b.ranges[i]; have.End.Next != r.Base || have.Generation != r.Generation {
			return fmt.Errorf("%w: topic %q partition %d was assigned again at another offset", checkpoint.ErrStale, r.Topic, r.Partition)
		}
		b.ranges[i].End, b.ranges[i].Read = r.End, r.Read
		if r.EventTime.After(b.ranges[i].EventTime) {
			b.ranges[i].EventTime = r.EventTime
		}
	}
	return nil
}

func (b *batch) addLetter(l deadletter.Letter) {
	b.Letters = append(b.Letters, l)
	b.held += l.Size()
	b.memory.Add(l.Size())
}

func (b *batch) skip(r *record.Record) {
	b.skipped++
	b.leaveOut(r)
}

// leaveOut notes a record that gets neither a row nor a dead letter. If an earlier attempt stored a dead letter for it,
// that one then stays pending.
func (b *batch) leaveOut(r *record.Record) {
	size := b.Skips.Add(r)
	b.held += size
	b.memory.Add(size)
}

func (b *batch) pack(mode string, key *payload.Key) ([]byte, error) {
	if b.packed == nil {
		plain, err := b.Pack(mode)
		if err != nil {
			return nil, err
		}
		b.packed = key.Encrypt(plain)
		b.held += int64(len(b.packed))
		b.memory.Add(int64(len(b.packed)))
	}
	return b.packed, nil
}

// full reports that the batch should be sealed early, because it holds too much memory that only a commit can free.
func (b *batch) full() bool {
	return b.held > b.memory.Share()/8 || b.writer != nil && b.writer.Full() || b.Keys != nil && b.Keys.Full()
}

func (b *batch) release() {
	if b.writer != nil {
		b.writer.Abort()
	}
	b.Keys.Release()
	b.memory.Add(-b.held)
	b.held, b.Letters, b.Skips, b.packed = 0, nil, nil, nil
}
