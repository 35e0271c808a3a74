package stream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"ingest/internal/daemon/metrics"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
)

// job is a chunk on its way from intake to assemble, or else a barrier.
type job struct {
	chunk     source.Chunk
	decoded   chan struct{} // closed once layout and result are set
	layout    *layout
	result    record.Changes
	decodeErr error // why decoding gave no result, such as an unreachable schema registry
	timing

	barrier *barrier
}

// barrier asks for a checkpoint of all jobs before it.
type barrier struct {
	last      bool          // no job follows
	committed chan struct{} // closed once the checkpoint is in the table
}

// held is the memory counted for a job: the size of its records, and the same again for its decoded rows.
func (j *job) held() int64 { return 2 * j.chunk.Bytes }

func (s *session) release(j *job) {
	j.result.Release()
	j.chunk.Recycle()
	s.cfg.Memory.Add(-j.held())
}

// intake polls Kafka until the reading context ends or Kafka fails, and then asks for a final checkpoint.
func (s *session) intake(ctx, reading context.Context) error {
	defer s.sendBarrier(ctx, true)

	limiter, pollLimit := rate.NewLimiter(rate.Inf, 0), 0
	if s.cfg.RateLimit > 0 {
		pollLimit = max(1, s.cfg.RateLimit/20)
		limiter = rate.NewLimiter(rate.Limit(s.cfg.RateLimit), pollLimit)
	}
	decoders := make(chan struct{}, s.cfg.Writers)
	polled := 0
	deliver := func(chunks []source.Chunk) error {
		for _, chunk := range chunks {
			polled += len(chunk.Records)
		}
		s.meter.Polled(chunks)
		return s.dispatch(ctx, decoders, chunks)
	}

	behind, probed := true, time.Now()
	for reading.Err() == nil {
		s.awaitMemory(reading)
		polled = 0
		polling, cancel := context.WithTimeout(reading, s.cfg.Recheck)
		err := s.poll(polling, pollLimit, deliver)
		quiet := polling.Err() != nil && errors.Is(err, polling.Err())
		if quiet {
			err = nil
		}
		cancel()
		if err == nil && reading.Err() == nil && (quiet && polled == 0 || time.Since(probed) >= defaultRecheck) {
			err, probed = cmp.Or(s.consumer.SkipEmpty(reading, deliver), s.tombstonesDue(reading)), time.Now()
		}
		if err != nil {
			return err
		}
		// The goal is committed as soon as it is read, not at the next interval.
		if s.goal != nil {
			was := behind
			if behind = s.consumer.Behind(s.goal); was && !behind {
				s.sendBarrier(ctx, false)
			}
		}
		if pollLimit > 0 {
			s.meter.Begin(metrics.Limited)
			_ = limiter.WaitN(reading, min(polled, pollLimit)) // fails only when reading ends
			s.meter.End(metrics.Limited)
		}
	}
	return nil
}

func (s *session) poll(ctx context.Context, limit int, deliver func([]source.Chunk) error) error {
	if s.consumer.Backlog() > 0 {
		defer s.meter.End(s.meter.Begin(metrics.Fetching))
	}
	return s.consumer.Poll(ctx, limit, min(max(s.cfg.Memory.Share()/64, 32<<10), 1<<20), deliver)
}

// dispatch queues chunks in order and decodes them in parallel.
func (s *session) dispatch(ctx context.Context, decoders chan struct{}, chunks []source.Chunk) (err error) {
	jobs := make([]*job, len(chunks))
	when := timing{read: time.Now(), backlog: s.consumer.Backlog()}
	for i, chunk := range chunks {
		jobs[i] = &job{chunk: chunk, decoded: make(chan struct{}), timing: when}
		jobs[i].atEnd = when.backlog == 0 && i == len(chunks)-1
		s.cfg.Memory.Add(jobs[i].held())
	}
	for _, j := range jobs {
		if err == nil {
			err = s.send(ctx, j)
		}
		if err != nil {
			s.release(j)
			continue
		}
		select {
		case decoders <- struct{}{}:
		default:
			s.meter.Begin(metrics.AwaitingDecoder)
			decoders <- struct{}{}
			s.meter.End(metrics.AwaitingDecoder)
		}
		s.background.Go(func() {
			s.decode(ctx, j, s.layout.Load())
			close(j.decoded)
			<-decoders
		})
	}
	return err
}

var errSessionOver = errors.New("the session has ended")

func (s *session) send(ctx context.Context, j *job) error {
	if len(s.jobs) == cap(s.jobs) {
		s.lastBackpressure.Store(time.Now().UnixNano())
		defer s.meter.End(s.meter.Begin(metrics.AwaitingQueue))
	}
	select {
	case s.jobs <- j:
		return nil
	case <-s.closing:
		return errSessionOver
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) sendBarrier(ctx context.Context, last bool) <-chan struct{} {
	b := &barrier{last: last, committed: make(chan struct{})}
	_ = s.send(ctx, &job{barrier: b}) // if it fails, the session is ending anyway
	return b.committed
}

// flush commits what has been read before a rebalance, so that a partition's next owner need not read it again. Timing out
// is safe: the commit then either lands before the next owner's, or is refused as stale.
func (s *session) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, min(s.cfg.Checkpoint.Timeout, 30*time.Second))
	defer cancel()
	select {
	case <-s.sendBarrier(ctx, false):
	case <-s.over:
	case <-ctx.Done():
	}
}

// awaitMemory applies backpressure: it blocks while the memory budget is full, and keeps asking assemble to free some.
func (s *session) awaitMemory(ctx context.Context) {
	const patience = 30 * time.Second
	if !s.cfg.Memory.Full() {
		return
	}
	defer s.meter.End(s.meter.Begin(metrics.AwaitingMemory))
	for since := time.Now(); s.cfg.Memory.Full() && ctx.Err() == nil; {
		s.lastBackpressure.Store(time.Now().UnixNano())
		if time.Since(since) > patience {
			s.cfg.Log.Warn("intake has been paused for 30 s, as memory is full: the store or the catalog is slow",
				"held_bytes", s.cfg.Memory.Used())
			since = time.Now()
		}
		select {
		case s.pressure <- struct{}{}:
		default:
		}
		waiting, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		_ = s.cfg.Memory.Wait(waiting) // the loop looks again
		cancel()
	}
}
