// Package committer is the only code that changes a table's snapshots.
//
// The table is the only durable state. Each snapshot records the Kafka offsets
// that it completes, and these invariants keep rows and offsets together:
//
//   - A change is judged against the very snapshot that becomes its parent,
//     and the catalog enforces that parent by compare-and-swap. So a stale
//     process, or a request that lands late, is refused.
//   - Every change of offsets is a snapshot, because table properties alone
//     are not fenced. Every snapshot carries the offsets of all topics.
//   - No error is believed. A timeout, a 5xx and even a conflict can hide a
//     success, so after any error the table is loaded and searched for the
//     commit's ID. No file is ever deleted because of an error.
//
// iceberg-go's transactions are not used: they can rebase onto another parent
// by themselves, which would skip the offset check and double rows.
package committer

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"

	"ingest/checkpoint"
)

// Table is one table's catalog entry and storage. *catalog.Table implements it.
type Table interface {
	// Load returns fresh metadata with its full history. An error that is a
	// *checkpoint.Halt ends a commit; any other is retried.
	Load(ctx context.Context) (table.Metadata, error)
	// Commit makes one compare-and-swap attempt.
	Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error)
	Put(ctx context.Context, location string, data []byte) error
	Get(ctx context.Context, location string) ([]byte, error)
}

// Config configures a Committer.
type Config struct {
	Table Table
	// Timeout bounds each attempt. Zero means no bound.
	Timeout time.Duration
	// FileGrace is how long files that the table does not name are left alone.
	// A change whose files are older than half of it is stale. Zero means for ever.
	FileGrace time.Duration
	// Turns, if set, is shared with the table's other Committers in this process.
	Turns *Turns
	// Log receives a warning for each failed attempt. Nil discards them.
	Log *slog.Logger
}

// Committer commits to the main branch of one table. It is not safe for
// concurrent use, but any number of Committers may share a table.
type Committer struct {
	cfg       Config
	meta      table.Metadata // the newest seen; a guess that the catalog checks
	manifests manifestStore
}

// New returns a Committer for the table that meta describes. If that table is
// replaced by another of the same name, the Committer halts.
func New(meta table.Metadata, cfg Config) *Committer {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	return &Committer{cfg: cfg, meta: meta, manifests: manifestStore{table: cfg.Table, log: cfg.Log, unmergeable: map[string]bool{}}}
}

// Metadata returns the table as it was last seen.
func (c *Committer) Metadata() table.Metadata { return c.meta }

// Refresh loads the table again.
func (c *Committer) Refresh(ctx context.Context) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	meta, err := c.cfg.Table.Load(ctx)
	if err != nil {
		return err
	}
	if meta.TableUUID() != c.meta.TableUUID() {
		return &checkpoint.Halt{
			Cause:  "the table was dropped and created again: its UUID changed from " + c.meta.TableUUID().String() + " to " + meta.TableUUID().String(),
			Remedy: "give the new table a position with `ingest offsets set`, or restart ingest to fill it from `start`",
		}
	}
	c.meta = meta
	return nil
}

// Append commits batches, in their order, as one snapshot. It retries until ctx
// ends, the batches prove stale (checkpoint.ErrStale) or the table must halt
// (*checkpoint.Halt). Only after an error from ctx is the outcome unknown.
func (c *Committer) Append(ctx context.Context, batches ...checkpoint.Batch) error {
	var ranges []checkpoint.Range
	var files []iceberg.DataFile
	for _, b := range batches {
		ranges = append(ranges, b.Ranges...)
		files = append(files, b.Files...)
	}
	if len(ranges) == 0 {
		return errors.New("a batch needs a range: nothing else tells a repeat from new rows")
	}
	return c.commit(ctx, func(meta table.Metadata) (change, error) {
		at, err := recoverCarried(meta)
		if err != nil {
			return change{}, err
		}
		at.offsets, err = at.offsets.Advance(ranges)
		return change{operation: table.OpAppend, add: files, carried: at}, err
	})
}

// AppendUnpositioned commits files that stand for no Kafka range, such as dead
// letters. The caller decides from Metadata that they are new, so they are
// stale if the table has gained any other snapshot since. It retries like Append.
func (c *Committer) AppendUnpositioned(ctx context.Context, files []iceberg.DataFile) error {
	judged := headID(c.meta)
	return c.commit(ctx, func(meta table.Metadata) (change, error) {
		if headID(meta) != judged {
			return change{}, checkpoint.ErrStale
		}
		at, err := recoverCarried(meta)
		return change{operation: table.OpAppend, add: files, carried: at}, err
	})
}

// commit makes plan's change, planning anew for each parent that it tries.
func (c *Committer) commit(ctx context.Context, plan func(table.Metadata) (change, error)) error {
	// One ID for all attempts: an earlier one may land while a later one runs.
	id := uuid.NewString()
	delay := backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 10 * time.Second}
	first := c.meta.LastSequenceNumber()
	for fresh := false; ; fresh = true {
		base := c.meta
		err := c.attempt(ctx, id, plan)
		// A refusal is believed only from metadata that was just loaded.
		if err == nil || fresh && refused(err) {
			return err
		}
		if err := c.look(ctx, &delay); err != nil {
			return err
		}
		if holdsCommit(c.meta, id, first) {
			return nil
		}
		if refused(err) || headID(c.meta) != headID(base) || c.meta.LastUpdatedMillis() != base.LastUpdatedMillis() {
			c.cfg.Log.Debug("the table changed under a commit", "error", err)
		} else if err := c.pause(ctx, &delay, "commit failed; retrying", err); err != nil {
			return err
		}
	}
}

// refused reports an error that no retry can change.
func refused(err error) bool {
	_, halt := errors.AsType[*checkpoint.Halt](err)
	return halt || errors.Is(err, checkpoint.ErrStale)
}

func (c *Committer) attempt(ctx context.Context, id string, plan func(table.Metadata) (change, error)) error {
	next, err := plan(c.meta)
	if err != nil {
		return err
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	snapshot, err := produce(ctx, &c.manifests, c.meta, id, next)
	if err != nil {
		return err
	}
	meta, err := c.cfg.Table.Commit(ctx, requirements(c.meta), updates(c.meta, snapshot))
	if err == nil {
		c.meta = meta
	}
	return err
}

// look loads the table, through any outage.
func (c *Committer) look(ctx context.Context, delay backoff.BackOff) error {
	for {
		err := c.Refresh(ctx)
		if err == nil || refused(err) {
			return err
		}
		if err := c.pause(ctx, delay, "cannot load the table; retrying", err); err != nil {
			return err
		}
	}
}

func (c *Committer) pause(ctx context.Context, delay backoff.BackOff, message string, cause error) error {
	if ctx.Err() == nil {
		c.cfg.Log.Warn(message, "error", cause)
	}
	select {
	case <-ctx.Done():
		return errors.Join(ctx.Err(), cause)
	case <-time.After(delay.NextBackOff()):
		return nil
	}
}

func (c *Committer) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.cfg.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.cfg.Timeout)
}
