package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/deadletter"
	"ingest/internal/keys"
	"ingest/internal/metrics"
)

// commit commits sealed batches until there are no more. It calls done once the
// goal is in the table, or the table is idle.
func (s *session) commit(ctx context.Context, done func()) error {
	published, finish := s.publisher(ctx)
	defer finish()

	var head *batch // taken from s.sealed, and not yet committed
	defer func() {
		if head != nil {
			head.release()
		}
	}()
	for {
		var err error
		if head == nil {
			var open bool
			select {
			case head, open = <-s.sealed:
				if !open {
					return nil
				}
			case <-time.After(s.cfg.Recheck):
				err = s.recheck(ctx)
			}
		}
		if head != nil {
			var ready []*batch
			ready, head = s.gather(head)
			err = s.commitBatches(ctx, ready)
		}
		if err != nil {
			return err
		}
		published(s.offsets)
		if s.caughtUp(s.offsets) || s.idle() {
			done()
		}
	}
}

// gather waits for first's files, and returns it with the batches behind it
// that are ready too: when commits are slow they share a snapshot. It also
// returns the batch that was not ready, if it took one.
func (s *session) gather(first *batch) (ready []*batch, next *batch) {
	<-first.closed
	ready = append(ready, first)
	for first.err == nil && len(s.sealed) > 0 {
		next = <-s.sealed
		select {
		case <-next.closed:
			if next.err != nil {
				return ready, next
			}
			ready = append(ready, next)
		default:
			return ready, next
		}
	}
	return ready, nil
}

func (s *session) commitBatches(ctx context.Context, ready []*batch) error {
	var batches []checkpoint.Batch
	var letters []deadletter.Letter
	var skipped []deadletter.Skipped
	var logs []*keys.Log
	for _, b := range ready {
		defer b.release()
		if len(b.Ranges) > 0 {
			batches, letters, skipped = append(batches, b.Batch), append(letters, b.letters...), append(skipped, b.skips)
			logs = append(logs, b.keys)
		}
	}
	if err := ready[0].err; err != nil {
		return fmt.Errorf("write data files: %w", err)
	}
	if len(batches) > 0 {
		defer s.meter.End(s.meter.Begin(metrics.Committing))
		began := time.Now()
		// Dead letters go first: once the offsets have moved, nobody reads those records again.
		if err := s.letters.Commit(ctx, letters); err != nil {
			return err
		}
		lettered := time.Now()
		byKey, err := s.append(ctx, batches, logs, letters, skipped)
		if err != nil {
			return err
		}
		s.measureCommit(ready, began, lettered)
		s.count(ready, byKey.Duplicates)
		s.countKeys(byKey)
		if err := s.observe(); err != nil {
			return err
		}
	}
	for _, b := range ready {
		if b.barrier != nil {
			close(b.barrier.committed)
		}
		<-s.slots
	}
	return nil
}

func (s *session) count(committed []*batch, duplicates int64) {
	sum := Progress{Rows: -duplicates}
	for _, b := range committed {
		sum.DeadLetters += int64(len(b.letters))
		sum.Skipped, sum.Filtered, sum.Unknown = sum.Skipped+b.skipped, sum.Filtered+b.filtered, sum.Unknown+b.unknown
		for _, file := range b.Files {
			sum.Rows, sum.Files, sum.Bytes = sum.Rows+file.Count(), sum.Files+1, sum.Bytes+file.FileSizeBytes()
		}
	}
	s.progress.update(func(now *Progress) {
		now.Rows, now.Files, now.Bytes = now.Rows+sum.Rows, now.Files+sum.Files, now.Bytes+sum.Bytes
		now.Filtered, now.Unknown = now.Filtered+sum.Filtered, now.Unknown+sum.Unknown
		now.DeadLetters, now.Skipped, now.Snapshots = now.DeadLetters+sum.DeadLetters, now.Skipped+sum.Skipped, now.Snapshots+1
	})
	s.cfg.Log.Debug("committed", "rows", sum.Rows, "files", sum.Files, "dead_letters", sum.DeadLetters)
}

// recheck looks at a table that has had no commit for a while. Without it, an
// idle table would not notice a rollback, or offsets that were set.
func (s *session) recheck(ctx context.Context) error {
	err := s.committer.Refresh(ctx)
	if err == nil {
		return s.observe()
	}
	if _, halt := errors.AsType[*checkpoint.Halt](err); halt {
		return err
	}
	s.cfg.Log.Warn("cannot load the table", "error", err)
	return nil
}

// observe takes in the committer's view of the table. A commit checks only its
// own partitions, so this is what notices that an idle one was moved back.
func (s *session) observe() error {
	meta := s.committer.Metadata()
	offsets, err := committer.Recover(meta)
	if err != nil {
		return err
	}
	s.saw(meta, offsets)
	for _, name := range s.cfg.Topics {
		was, now := s.offsets[name], offsets[name]
		if now.Generation != was.Generation {
			return fmt.Errorf("%w: its offsets for topic %q were set anew", checkpoint.ErrStale, name)
		}
		for partition, p := range was.Positions {
			if now.Next(partition) < p.Next {
				return fmt.Errorf("%w: it was rolled back", checkpoint.ErrStale)
			}
		}
		if !maps.Equal(now.Positions, was.Positions) {
			s.moved = time.Now()
		}
	}
	s.offsets = offsets
	return s.follow(meta)
}

// publisher copies offsets to the consumer group off the commit path, always
// the newest. finish gives the last ones a moment to arrive.
func (s *session) publisher(ctx context.Context) (publish func(checkpoint.Offsets), finish func()) {
	ctx, cancel := context.WithCancel(ctx)
	newest := make(chan checkpoint.Offsets, 1)
	var running sync.WaitGroup
	running.Go(func() {
		for offsets := range newest {
			if err := s.consumer.Publish(ctx, offsets); err != nil {
				s.cfg.Log.Debug("cannot update the consumer group's offsets", "error", err)
			}
		}
	})
	publish = func(offsets checkpoint.Offsets) {
		select {
		case <-newest:
		default:
		}
		newest <- offsets
	}
	return publish, func() {
		close(newest)
		defer time.AfterFunc(2*time.Second, cancel).Stop()
		running.Wait()
		cancel()
	}
}
