package maintain

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/committer"
	"ingest/compaction"
	"ingest/internal/retry"
)

const (
	commitsPerPass = 16
	tightTarget    = 2 * time.Second
	// idlePeriod is how often a table with few commits is looked at: snapshots age, and partitions go quiet.
	idlePeriod = 5 * time.Minute
	// yieldFactor is how many times as long as it works compaction rests while ingestion is strained.
	// It never stops, or a table that is always behind would drown in small files.
	yieldFactor = 3
)

// alarm rings once for every so many commits.
type alarm struct {
	every   int64
	commits *atomic.Int64
	rings   chan struct{}
}

func newAlarm(every int64) alarm { return alarm{every, new(atomic.Int64), make(chan struct{}, 1)} }

func (a alarm) count() {
	if a.commits.Add(1)%a.every == 0 {
		select {
		case a.rings <- struct{}{}:
		default:
		}
	}
}

// Run maintains the table until ctx ends. Its jobs run apart, so that a long
// rewrite does not hold up expiry. No failure of theirs stops ingestion.
// strained reports that ingestion needs the CPU.
func (k *Keeper) Run(ctx context.Context, strained func() bool) {
	var jobs sync.WaitGroup
	jobs.Go(func() {
		k.repeat(ctx, "expire snapshots", k.expiryDue.rings, min(max(k.cfg.Retention.Age/4, time.Second), idlePeriod), k.expire)
	})
	jobs.Go(func() {
		k.repeat(ctx, "delete dead files", nil, min(k.cfg.Retention.FileGrace/4, time.Hour), k.deleteFiles)
	})
	if k.cfg.Compaction.Enabled {
		jobs.Go(func() { k.repeat(ctx, "compact", k.compactionDue.rings, idlePeriod, k.compactor(strained)) })
	}
	jobs.Wait()
}

// Expire removes the snapshots that are due, for a process that ends before its loop would.
func (k *Keeper) Expire(ctx context.Context) {
	if err := k.attempt(ctx, k.expire); err != nil && ctx.Err() == nil {
		k.log.Warn("cannot expire snapshots", "error", err)
	}
}

type job func(context.Context, table.Metadata) error

// repeat does a job whenever the alarm rings or a period has passed.
func (k *Keeper) repeat(ctx context.Context, what string, rings <-chan struct{}, period time.Duration, do job) {
	// The first time comes soon, for a daemon that never runs long, and not for all tables at once.
	wait := min(period, time.Minute+rand.N(time.Minute))
	for {
		select {
		case <-ctx.Done():
			return
		case <-rings:
		case <-time.After(wait):
		}
		wait = period
		if err := k.attempt(ctx, do); err != nil && ctx.Err() == nil {
			k.log.Warn("cannot "+what+"; ingestion goes on", "error", err)
			retry.Sleep(ctx, min(time.Minute, k.cfg.Retention.FileGrace))
		}
	}
}

func (k *Keeper) attempt(ctx context.Context, do job) error {
	meta, err := k.load(ctx)
	if errors.Is(err, catalog.ErrNoTable) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := committer.Recover(meta); err != nil {
		return nil //nolint:nilerr // the table is halted, which its pipeline reports
	}
	return do(ctx, meta)
}

func (k *Keeper) expire(ctx context.Context, meta table.Metadata) error {
	if !k.mayForget(meta) {
		return nil
	}
	_, err := k.newCommitter(meta).Expire(ctx, k.retention(meta))
	return errors.Join(err, k.declare(ctx, meta))
}

func (k *Keeper) deleteFiles(ctx context.Context, meta table.Metadata) error {
	if !k.mayForget(meta) {
		return nil
	}
	result, err := k.sweep(ctx, false)
	k.log.Debug("deleted dead files", "files", result.Deleted, "bytes", result.DeletedBytes, "waiting", result.Marked)
	if notes := result.Notes(); len(notes) > 0 {
		k.log.Warn("some files are not deleted; `ingest compact --dry-run` lists every cause", "causes", len(notes), "first", notes[0])
	}
	return err
}

// compactor returns the compaction job, which remembers the table's manifests from pass to pass.
func (k *Keeper) compactor(strained func() bool) job {
	var c *committer.Committer
	var compactor *compaction.Compactor
	var resumed time.Time
	pace := func(ctx context.Context, _ int64) error {
		if strained() {
			retry.Sleep(ctx, min(yieldFactor*time.Since(resumed), time.Second))
		}
		resumed = time.Now()
		return ctx.Err()
	}
	noted := map[string]bool{}
	return func(ctx context.Context, meta table.Metadata) error {
		if c == nil || c.Metadata().TableUUID() != meta.TableUUID() {
			c = k.newCommitter(meta)
			compactor = k.newCompactor(c, compaction.Steady, pace)
		}
		// A wrong sort_by is no reason to let small files pile up.
		sortErr := k.sort(ctx, meta)
		resumed = time.Now()
		result, err := compactor.Run(ctx)
		for _, r := range result.Rewrites {
			k.log.Debug("compacted", "partition", r.Partition, "reason", r.Reason, "files", r.Files, "bytes", r.Bytes)
		}
		before := noted
		noted = map[string]bool{}
		for _, note := range result.Notes {
			if noted[note] = true; !before[note] {
				k.log.Warn("compaction is incomplete", "why", note)
			}
		}
		return errors.Join(sortErr, err)
	}
}
