package maintain

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"ingest/committer"
	"ingest/compaction"
	ice "ingest/internal/iceberg"
	"ingest/internal/retry"
)

const (
	commitsPerPass = 16
	fewFiles       = 100
	tightTarget    = 2 * time.Second
	// idlePeriod is how often a table with few commits is maintained anyway, since snapshots age and partitions go
	// quiet without them.
	idlePeriod = 5 * time.Minute
	// While ingestion needs the CPU, compaction sleeps yieldFactor times as long as it has just worked. It never stops
	// entirely, or a table that is always behind would pile up small files.
	yieldFactor = 3
	// sweepSpacing is the mean time between the first sweeps of many tables. Half are dead-letter tables, which seldom exist.
	sweepSpacing = 1500 * time.Millisecond
)

// commitTrigger signals on its channel once for every so many commits.
type commitTrigger struct {
	every   int64
	commits *atomic.Int64
	fired   chan struct{}
}

func newCommitTrigger(every int64) commitTrigger {
	return commitTrigger{every, new(atomic.Int64), make(chan struct{}, 1)}
}

func (a commitTrigger) count() {
	if a.commits.Add(1)%a.every == 0 {
		select {
		case a.fired <- struct{}{}:
		default:
		}
	}
}

// Run maintains the table until ctx ends. Each job has a goroutine while it runs, so that a long compaction does not delay
// expiry. A job that fails does not stop ingestion. strained reports whether ingestion needs the CPU.
func (m *Maintainer) Run(ctx context.Context, strained func() bool) {
	expiryPeriod := min(max(m.cfg.Retention.Age/4, time.Second), idlePeriod)
	expiry := newSchedule("expire snapshots", m.expire, m.expiryDue.fired, expiryPeriod, time.Minute)
	// A sweep reads the whole history, so the first ones are spread over a time that grows with the number of tables.
	spread := max(time.Minute, time.Duration(m.maintainers.Load())*sweepSpacing)
	sweep := newSchedule("delete dead files", m.deleteFiles, nil, min(m.cfg.Retention.FileGrace/4, time.Hour), spread)
	compact := &schedule{}
	if m.cfg.Compaction.Enabled {
		compact = newSchedule("compact", m.compactor(strained), m.compactionDue.fired, idlePeriod, time.Minute)
	}
	var jobs sync.WaitGroup
	defer jobs.Wait()
	ended := make(chan *schedule, 3)
	for {
		var due *schedule
		select {
		case <-ctx.Done():
			return
		case s := <-ended:
			s.fired, s.timer = s.trigger, time.After(s.period)
			continue
		case <-expiry.fired:
			due = expiry
		case <-expiry.timer:
			due = expiry
		case <-sweep.timer:
			due = sweep
		case <-compact.fired:
			due = compact
		case <-compact.timer:
			due = compact
		}
		due.fired, due.timer = nil, nil
		jobs.Go(func() {
			if err := m.attempt(ctx, due.do); err != nil && ctx.Err() == nil {
				m.log.Warn("cannot "+due.what+"; ingestion goes on", "error", err)
				retry.Sleep(ctx, min(time.Minute, m.cfg.Retention.FileGrace))
			}
			ended <- due
		})
	}
}

// Expire removes the snapshots that are due, for a process that ends before its loop would.
func (m *Maintainer) Expire(ctx context.Context) {
	if err := m.attempt(ctx, m.expire); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot expire snapshots", "error", err)
	}
}

type job func(context.Context, *committer.Committer) error

// schedule runs a job whenever its trigger fires or a period has passed.
type schedule struct {
	what    string
	do      job
	trigger <-chan struct{}
	period  time.Duration
	// These are nil while the job runs.
	fired <-chan struct{}
	timer <-chan time.Time
}

// newSchedule makes the first run come soon, in case the daemon is short-lived, and at a random time within spread, so that
// the tables do not all run at once.
func newSchedule(what string, do job, trigger <-chan struct{}, period, spread time.Duration) *schedule {
	first := time.Minute + rand.N(spread)
	if first > period {
		first = period - rand.N(period/2+1)
	}
	return &schedule{what: what, do: do, trigger: trigger, period: period, fired: trigger, timer: time.After(first)}
}

// attempt runs a job, unless the table does not exist, or is halted, which its pipeline reports.
func (m *Maintainer) attempt(ctx context.Context, do job) error {
	switch c, err := m.open(ctx); {
	case c == nil:
		return err
	case err == nil:
		return do(ctx, c)
	}
	return nil
}

func (m *Maintainer) expire(ctx context.Context, c *committer.Committer) error {
	if !m.mayCleanUp(c.Metadata()) {
		return nil
	}
	_, err := c.Expire(ctx, m.retention(c.Metadata()))
	return errors.Join(err, m.recordRetention(ctx, c))
}

func (m *Maintainer) deleteFiles(ctx context.Context, c *committer.Committer) error {
	if !m.mayCleanUp(c.Metadata()) {
		return nil
	}
	result, err := m.sweep(ctx, false)
	m.log.Debug("deleted dead files", "files", result.Deleted, "bytes", result.DeletedBytes, "waiting", result.Marked)
	if notes := result.Notes(); len(notes) > 0 {
		m.log.Warn("some files are not deleted; `ingest compact --dry-run` lists every cause", "causes", len(notes), "first", notes[0])
	}
	return err
}

// compactor returns the compaction job, which remembers a large table's manifests from pass to pass.
func (m *Maintainer) compactor(strained func() bool) job {
	var tableUUID uuid.UUID
	var compactor *compaction.Compactor
	var troubled bool // a pass has left files out, which the compactor must remember
	var resumed time.Time
	pace := func(ctx context.Context, _ int64) error {
		if strained() {
			retry.Sleep(ctx, min(yieldFactor*time.Since(resumed), time.Second))
		}
		resumed = time.Now()
		return ctx.Err()
	}
	noted := map[string]bool{}
	return func(ctx context.Context, c *committer.Committer) error {
		if compactor == nil || c.Metadata().TableUUID() != tableUUID {
			compactor, tableUUID = m.newCompactor(c, compaction.Steady, pace), c.Metadata().TableUUID()
		}
		// A wrong sort_by is no reason to let small files pile up.
		sortErr := m.sort(ctx, c)
		resumed = time.Now()
		result, err := compactor.Run(ctx)
		for _, r := range result.Rewrites {
			m.log.Debug("compacted", "partition", r.Partition, "reason", r.Reason, "files", r.Files, "bytes", r.Bytes)
		}
		// A small table's manifests are soon read again, and a thousand idle compactors would each hold old metadata.
		troubled = troubled || err != nil || len(result.Notes) > 0
		if files := ice.HeadOf(c.Metadata()).Total(ice.DataFiles); !troubled && files != nil && *files < fewFiles {
			compactor = nil
		}
		before := noted
		noted = map[string]bool{}
		for _, note := range result.Notes {
			if noted[note] = true; !before[note] {
				m.log.Warn("compaction is incomplete", "why", note)
			}
		}
		return errors.Join(sortErr, err)
	}
}
