package stream

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/group"
	"ingest/internal/kafka/source"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
)

// session runs three stages, each on one goroutine:
//
//	intake ──jobs──► assemble ──sealed──► commit
//
// intake polls Kafka and decodes chunks in parallel. assemble adds them, in order, to the open batch, and seals it at each
// checkpoint. commit gets sealed batches into the table. When a stage fails, the stages before it stop, and those after it
// finish their work, because Kafka may no longer have the buffered records.
type session struct {
	*Pipeline
	consumer *source.Consumer
	uuid     string

	jobs     chan *job
	sealed   chan *batch
	slots    chan struct{} // one per sealed batch that is not yet committed
	pressure chan struct{} // intake is waiting for memory
	rosters  chan group.Roster
	closing  chan struct{} // closed when assemble takes no more jobs
	over     chan struct{} // closed when nothing more will be committed
	// background counts the goroutines that decode chunks and close files.
	background sync.WaitGroup

	layoutMu sync.Mutex // orders the stores to layout
	layout   atomic.Pointer[layout]

	assigned atomic.Bool // partitions have been assigned since the last batch

	began time.Time
	// These belong to the commit stage.
	ahead   deadletter.Ahead
	offsets checkpoint.Offsets // the table's, as last seen
	moved   time.Time          // when they last changed
	// abandoned is the batch whose files were still being closed when the commit stage ended.
	abandoned *batch
}

func (p *Pipeline) newSession(offsets checkpoint.Offsets) (*session, error) {
	meta := p.committer.Metadata()
	first, err := newLayout(p.cfg.Table, p.format, meta)
	if err != nil {
		return nil, err
	}
	s := &session{
		Pipeline: p,
		uuid:     meta.TableUUID().String(),
		jobs:     make(chan *job, 2*p.cfg.Writers),
		sealed:   make(chan *batch, p.cfg.Checkpoint.MaxInFlight),
		slots:    make(chan struct{}, p.cfg.Checkpoint.MaxInFlight),
		pressure: make(chan struct{}, 1),
		rosters:  make(chan group.Roster, 1),
		closing:  make(chan struct{}),
		over:     make(chan struct{}),
		began:    time.Now(),
		offsets:  offsets,
		moved:    time.Now(),
	}
	s.layout.Store(first)
	return s, nil
}

func (s *session) run(ctx, stop context.Context) (err error) {
	view, err := viewOf(s.committer.Metadata())
	if err != nil {
		return err
	}
	s.consumer, err = s.cfg.Kafka.Join(source.ConsumerConfig{
		Table: s.cfg.Name, TableUUID: s.uuid, Topics: s.cfg.Topics, InstanceID: s.member.InstanceID, Log: s.cfg.Log,
		Memory:   func() int64 { return min(s.cfg.Memory.Share()/8, 16<<20) },
		Interval: s.pace.wanted(),
		Roster:   s.setRoster,
		Offsets:  s.loadOffsets,
		Flush:    s.flush,
		Observer: s.meter,

		TombstonesExpired: s.tombstonesExpired,
	})
	if err != nil {
		return err
	}
	defer func() { s.meter.SessionEnded(err != nil) }()
	defer s.consumer.Close()

	ctx, abort := context.WithCancel(ctx)
	defer abort()
	reading, stopReading := context.WithCancel(stop)
	defer stopReading()
	defer context.AfterFunc(ctx, stopReading)()

	var intakeErr, assembleErr error
	var stages sync.WaitGroup
	stages.Go(func() { intakeErr = s.intake(ctx, reading) })
	stages.Go(func() {
		assembleErr = s.assemble(ctx)
		close(s.sealed)
		close(s.closing)
		stopReading()
	})
	commitErr := s.commit(ctx, stop, view, stopReading)
	close(s.over)
	abort()
	stages.Wait()
	s.background.Wait()
	s.discard()
	return cmp.Or(commitErr, assembleErr, intakeErr)
}

// discard frees the jobs and batches that were left in the channels between the stages.
func (s *session) discard() {
	if s.abandoned != nil {
		s.abandoned.release()
	}
	for b := range s.sealed {
		b.release()
	}
	for len(s.jobs) > 0 {
		s.release(<-s.jobs)
	}
}

// load reads the table without using the committer, which belongs to the commit stage.
func (s *session) load(ctx context.Context) (table.Metadata, error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Checkpoint.Timeout)
	defer cancel()
	meta, err := sink.Existing(s.table).Load(ctx)
	if err == nil && meta.TableUUID().String() != s.uuid {
		return nil, fmt.Errorf("%w: it has another UUID", checkpoint.ErrStale)
	}
	return meta, err
}

func (s *session) loadOffsets(ctx context.Context) (checkpoint.Offsets, error) {
	meta, err := s.load(ctx)
	if err != nil {
		return nil, err
	}
	s.assigned.Store(true)
	offsets, err := committer.Recover(meta)
	if err == nil {
		s.noteLoaded(meta, offsets)
	}
	return offsets, err
}
