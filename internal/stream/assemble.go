package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"ingest/internal/config"
	"ingest/internal/daemon/metrics"
	"ingest/internal/kafka/source"
	"ingest/internal/keys"
	"ingest/internal/record"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// assembler is the state of the assemble stage.
type assembler struct {
	*session
	open *batch
	// timer fires at the next checkpoint. It is stopped while open is empty, so an
	// idle table does not wake.
	timer   *time.Timer
	due     bool            // the timer has fired, and the open batch is waiting for an in-flight slot
	lastDue time.Time       // due time of the last batch that was sealed on schedule
	begun   bool            // the session has had a record
	warned  map[string]bool // warnings that have been logged, and are not repeated

	spillWarning sync.Once
}

// assemble adds jobs to the open batch and seals it at each checkpoint, until
// the last barrier.
func (s *session) assemble(ctx context.Context) error {
	a := &assembler{session: s, open: newBatch(s.cfg.Memory), timer: time.NewTimer(time.Hour), warned: map[string]bool{}}
	a.timer.Stop()
	defer a.clearDue()
	defer func() { a.open.release() }()
	for {
		// While max_in_flight batches are under way, the open one keeps growing.
		var slot chan<- struct{}
		if a.due {
			slot = s.slots
		}
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-a.timer.C:
			a.markDue()
		case <-s.pace.changed:
			a.schedule(true)
		case slot <- struct{}{}:
			a.lastDue = a.open.due
			a.sealInSlot(ctx)
		case <-s.pressure:
			err = a.freeMemory(ctx)
		case j := <-s.jobs:
			if j.barrier == nil {
				err = a.take(ctx, j)
				break
			}
			a.open.barrier = j.barrier
			if err = a.seal(ctx); j.barrier.last {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

func (a *assembler) take(ctx context.Context, j *job) error {
	<-j.decoded
	defer a.release(j)
	defer a.meter.End(a.meter.Begin(metrics.Assembling))
	if err := a.checkPaths(ctx, j); err != nil {
		return err
	}
	if err := a.ensureSchema(ctx, j); err != nil {
		return err
	}
	index, halt, err := a.firstHaltingRecord(ctx, j)
	if err != nil {
		return err
	}
	if halt != nil {
		return cmp.Or(a.takeBefore(ctx, j, index), error(halt))
	}
	return a.accept(ctx, j)
}

// accept adds the job's rows, dead letters and counts to the open batch, and seals the batch if it is full.
func (a *assembler) accept(ctx context.Context, j *job) error {
	if err := a.add(ctx, j); err != nil {
		return err
	}
	for _, reject := range j.result.Rejects {
		a.reject(j, reject)
	}
	a.handleLate(j)
	a.open.filtered += int64(len(j.result.Filtered))
	a.open.unknown += int64(j.result.Unknown)
	for _, field := range j.result.Ignored {
		if a.progress.noteUnknown(field) {
			a.cfg.Log.Warn("records have a field that the table lacks; it is left out", "field", field, "why", WhyLeftOut(a.cfg.Table))
		}
	}
	if a.open.full() {
		return a.seal(ctx)
	}
	return nil
}

// WhyLeftOut says why a table gets no column for a field of its records.
func WhyLeftOut(cfg config.Table) string {
	if cfg.Evolve {
		return "another engine dropped its column (declare it under `schema` to have it back), or the source has not described it"
	}
	return "evolve is false"
}

// add puts the job's rows into the open batch.
func (a *assembler) add(ctx context.Context, j *job) (err error) {
	ranges := j.chunk.Ranges
	if err := a.open.extend(ranges); err != nil {
		return err
	}
	a.measure(j)
	a.schedule(false)
	a.progress.update(func(now *Progress) { now.Unread = max(0, now.Unread-source.Covered(a.goal, ranges)) })
	hasRows := j.result.Rows != nil && j.result.Rows.NumRows() > 0
	if hasRows && a.open.writer == nil {
		a.open.layout, a.open.store.Table = j.layout, a.table
		a.open.writer, err = sink.NewWriter(&a.open.store, j.layout.meta, writer.Config{
			Schema: j.layout.meta.CurrentSchema(), Memory: a.cfg.Memory, Workers: a.cfg.Writers,
			TargetFileSize: a.cfg.Compaction.TargetFileSize, SpillDir: a.cfg.StateDir, OnSpillError: a.spillFailed,
		})
		if err != nil {
			return err
		}
	}
	switch {
	case a.index != nil:
		if a.open.Keys == nil {
			a.open.Keys = keys.NewLog(a.key, a.cfg.Memory)
		}
		return a.open.Keys.Add(ctx, j.layout.meta.CurrentSchema(), a.open.writer, j.result)
	case hasRows:
		return a.open.writer.Write(ctx, j.result.Rows)
	}
	return nil
}

// spillFailed runs on a writer's goroutine.
func (a *assembler) spillFailed(err error) {
	a.spillWarning.Do(func() {
		a.cfg.Log.Warn("cannot write to state_dir, so this table's many partitions get more and smaller files", "error", err)
	})
}

func (a *assembler) reject(j *job, reject record.Reject) {
	record := j.chunk.Records[reject.Index]
	if a.cfg.OnError == config.Skip {
		a.open.skip(record)
	} else {
		a.open.addLetter(a.letter(j, reject))
	}
	// The message holds part of the record, so it goes to the dead letter and not to the log.
	if a.firstTime("reason " + reject.Reason) {
		a.cfg.Log.Warn("bad record; others with this reason are not logged", "reason", reject.Reason, "on_error", a.cfg.OnError,
			"topic", record.Topic, "partition", record.Partition, "offset", record.Offset)
	}
}

// letter makes the dead letter of one of the job's records.
func (a *assembler) letter(j *job, reject record.Reject) deadletter.Letter {
	letter := deadletter.NewLetter(j.chunk.Records[reject.Index], j.chunk.RangeOf(reject.Index).TopicID, reject)
	if len(a.cfg.Drop) == 0 {
		return letter
	}
	// The key and the headers may repeat a dropped field, so the dead letter keeps only those that a row would hold.
	key, header := a.format.RowsHold(j.layout.meta.CurrentSchema(), reject)
	return letter.Keeping(key, header)
}

func (a *assembler) firstTime(what string) bool {
	const most = 1000
	if a.warned[what] || len(a.warned) >= most {
		return false
	}
	a.warned[what] = true
	return true
}

// freeMemory frees memory while intake is paused: it seals the open batch if that is full, and otherwise spills its rows.
func (a *assembler) freeMemory(ctx context.Context) error {
	if a.open.full() {
		return a.seal(ctx)
	}
	if a.open.writer != nil {
		a.open.writer.Spill(ctx)
	}
	return nil
}

// seal takes a checkpoint now. It blocks while max_in_flight batches are uncommitted.
func (a *assembler) seal(ctx context.Context) error {
	if now := time.Now(); a.open.due.IsZero() || now.Before(a.open.due) {
		a.open.due = now
	}
	a.open.early = true
	defer a.meter.End(a.meter.Begin(metrics.Sealing))
	select {
	case a.slots <- struct{}{}:
		a.sealInSlot(ctx)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sealInSlot hands the open batch to the commit stage, and closes its files in the background. The caller must have taken
// an in-flight slot.
func (a *assembler) sealInSlot(ctx context.Context) {
	b := a.open
	a.open = newBatch(a.cfg.Memory)
	a.clearDue()
	if len(b.ranges) > 0 {
		a.meter.Sealed(&b.measured, time.Since(b.due))
	}
	a.sealed <- b // never blocks: the channel has room for one batch per slot
	a.background.Go(func() {
		defer close(b.closed)
		if b.writer == nil {
			return
		}
		defer a.meter.End(a.meter.Begin(metrics.Closing))
		closing, cancel := context.WithTimeout(ctx, a.cfg.Checkpoint.Timeout)
		defer cancel()
		if b.Files, b.err = b.writer.Close(closing); b.err != nil && errors.Is(closing.Err(), context.DeadlineExceeded) {
			b.err = fmt.Errorf("not stored within checkpoint.timeout (%s): %w", a.cfg.Checkpoint.Timeout, b.err)
		}
		if b.err == nil && b.Keys != nil {
			b.err = b.Keys.Close(b.writer, b.Files)
		}
		a.meter.Flushed(&b.measured, b.Files)
	})
}
