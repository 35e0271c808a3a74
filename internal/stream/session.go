package stream

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/group"
	"ingest/internal/kafka/source"
)

// session is one attempt to stream into a table. It runs three stages, each on one goroutine (a shape.Stage is something else,
// a step of decoding):
//
//	Stream ──jobs──► assembler ──batches──► commitStage
//
// The Stream polls Kafka, and delivers chunks to the session, which has them decoded in parallel. The assembler adds them,
// in order, to the open batch, and seals it at each checkpoint. The commitStage gets sealed batches into the table. When a
// stage fails, the stages before it stop, and those after it finish their work, because Kafka may no longer have the
// buffered records.
type session struct {
	*parts
	id uuid.UUID // the table's UUID

	jobs     chan *job
	decoders chan struct{} // a semaphore, with one slot taken for each chunk that is being decoded
	decoding sync.WaitGroup
	pressure chan struct{} // tells the assembler that the Stream is waiting for memory
	closing  chan struct{} // closed when the assembler takes no more jobs
	over     chan struct{} // closed when nothing more will be committed

	rosters  chan group.Roster
	assigned atomic.Bool // partitions have been assigned since the last batch
}

// stream runs a session from the table's offsets, until stop ends or a stage fails.
func (p *Pipeline) stream(ctx, stop context.Context) (err error) {
	meta := p.writer.Committer.Metadata()
	view, err := viewOf(meta)
	if err != nil {
		return err
	}
	s := &session{
		parts: &p.parts, id: meta.TableUUID(), jobs: make(chan *job, 2*p.cfg.Writers), decoders: make(chan struct{}, p.cfg.Writers),
		pressure: make(chan struct{}, 1), closing: make(chan struct{}), over: make(chan struct{}), rosters: make(chan group.Roster, 1),
	}
	queue := batchQueue{make(chan *batch, p.cfg.Checkpoint.MaxInFlight), make(chan struct{}, p.cfg.Checkpoint.MaxInFlight)}
	assembler := &assembler{parts: s.parts, batchQueue: queue, paths: p.paths, goal: p.goal, began: time.Now()}
	consumer, err := p.cfg.Kafka.Join(source.ConsumerConfig{
		Table: p.cfg.Name, TableUUID: s.id.String(), Topics: p.cfg.Topics, InstanceID: p.member.InstanceID,
		Interval: p.pace.wanted(), Memory: p.cfg.Memory.Share, Observer: p.meter, Log: p.cfg.Log,
	}, s)
	if err != nil {
		return err
	}
	defer func() { p.meter.SessionEnded(err != nil) }()
	defer consumer.Close()
	stream := &Stream{consumer: consumer, subscriber: s, meter: p.meter, rateLimit: p.cfg.RateLimit, quiet: p.cfg.Recheck, goal: p.goal}

	ctx, abort := context.WithCancel(ctx)
	defer abort()
	reading, stopReading := context.WithCancel(stop)
	defer stopReading()
	defer context.AfterFunc(ctx, stopReading)()

	var streamErr, assembleErr error
	var stages sync.WaitGroup
	stages.Go(func() {
		streamErr = stream.run(ctx, reading)
		s.sendBarrier(ctx, true)
	})
	stages.Go(func() {
		assembleErr = assembler.run(ctx, s.jobs, s.pressure)
		close(queue.sealed)
		close(s.closing)
		stopReading()
	})
	publish, finishPublishing := stream.publisher(ctx, p.cfg.Log)
	commits := &commitStage{
		parts: s.parts, batchQueue: queue, carried: &p.carried, rosters: s.rosters, assigned: &s.assigned, publish: publish, goal: p.goal,
	}
	commitErr := commits.run(ctx, stop, view, stopReading)
	finishPublishing()
	close(s.over)
	abort()
	stages.Wait()
	s.decoding.Wait()
	assembler.closingFiles.Wait()

	// Free what was left between the stages.
	if commits.storing != nil {
		commits.storing.Release()
	}
	for b := range queue.sealed {
		b.Release()
	}
	for len(s.jobs) > 0 {
		s.release(<-s.jobs)
	}
	return cmp.Or(commitErr, assembleErr, streamErr)
}

// Offsets implements Subscriber.
func (s *session) Offsets(ctx context.Context) (checkpoint.Offsets, error) {
	meta, err := s.writer.Load(ctx, s.id)
	if err != nil {
		return nil, err
	}
	s.assigned.Store(true)
	offsets, err := committer.Recover(meta)
	if err == nil {
		s.latest.noteLoaded(meta, offsets)
	}
	return offsets, err
}

// SetRoster implements Subscriber. Only the newest roster counts.
func (s *session) SetRoster(r group.Roster) { replace(s.rosters, r) }

// replace puts value in a channel that has room for one, in place of any that is waiting. The channel must have no other sender.
func replace[T any](newest chan T, value T) {
	select {
	case <-newest:
	default:
	}
	newest <- value
}
