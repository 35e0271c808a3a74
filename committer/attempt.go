package committer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/cenkalti/backoff/v5"

	"ingest/checkpoint"
	"ingest/internal/retry"
)

// planner returns the change to make to meta's current snapshot.
type planner func(ctx context.Context, meta table.Metadata) (change, error)

// commit commits the change that plan returns. It calls plan again for each parent snapshot that it tries.
func (c *Committer) commit(ctx context.Context, plan planner) error {
	return c.commitDraft(ctx, newDraft(c.meta), plan)
}

func (c *Committer) commitDraft(ctx context.Context, d *draft, plan planner) error {
	delay := retry.NewBackOff()
	for fresh := false; ; fresh = true {
		base := c.meta
		err := c.attempt(ctx, d, plan)
		// A permanent error counts only if it was found in freshly loaded metadata: the cached
		// copy may be out of date.
		if err == nil || fresh && isPermanent(err) {
			return err
		}
		if err := c.reloadWithRetry(ctx, delay); err != nil {
			return err
		}
		if hasCommit(c.meta, d.commitID, d.after) {
			return nil
		}
		if !isPermanent(err) && !errors.Is(err, table.ErrCommitFailed) {
			if d.retriesLeft--; d.retriesLeft == -1 {
				return err
			}
		}
		if isPermanent(err) || headID(c.meta) != headID(base) || c.meta.LastUpdatedMillis() != base.LastUpdatedMillis() {
			c.cfg.Log.Debug("the table changed under a commit", "error", err)
		} else if err := c.pause(ctx, delay, "commit failed; retrying", err); err != nil {
			return err
		}
	}
}

// isPermanent reports whether err is one that no retry can change.
func isPermanent(err error) bool {
	_, halt := errors.AsType[*checkpoint.Halt](err)
	return halt || errors.Is(err, checkpoint.ErrStale) || errors.Is(err, errNoChange)
}

func (c *Committer) attempt(ctx context.Context, d *draft, plan planner) error {
	endTurn, err := c.prepare(ctx, d)
	if err != nil {
		return err
	}
	defer endTurn()
	if hasCommit(c.meta, d.commitID, d.after) {
		return nil
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	next, err := plan(ctx, c.meta)
	if err != nil {
		return err
	}
	snapshot, err := writeSnapshot(ctx, &c.manifests, d.rebase(c.meta), next)
	if err != nil {
		return err
	}
	if err := c.checkAge(d.began, next.written); err != nil {
		return err
	}
	meta, err := c.cfg.Table.Commit(ctx, requirements(c.meta), updates(c.meta, snapshot))
	if err == nil {
		c.meta, c.seen = meta, time.Now()
	}
	return err
}

// prepare runs the draft's slow preparation against the newest parent that this process knows of, and
// returns holding the commit turn (see Turns). It normally releases the turn while it works. After two
// lost races little work is left to redo, so it holds the turn throughout, to avoid losing a third.
func (c *Committer) prepare(ctx context.Context, d *draft) (endTurn func(), err error) {
	if endTurn, err = c.takeTurn(ctx); err != nil || d.prepare == nil || hasCommit(c.meta, d.commitID, d.after) {
		return endTurn, err
	}
	if d.overtaken > 0 { // the second loss is not counted until d.prepare runs
		if err := d.prepare(ctx); err != nil {
			endTurn()
			return nil, err
		}
		return endTurn, nil
	}
	endTurn()
	if err := d.prepare(ctx); err != nil {
		return nil, err
	}
	return c.takeTurn(ctx)
}

func (c *Committer) checkAge(times ...time.Time) error {
	for _, t := range times {
		// The monotonic clock may stand still while a machine is suspended.
		age := max(time.Since(t), time.Since(t.Round(0)))
		if c.cfg.FileGrace > 0 && !t.IsZero() && age > c.cfg.FileGrace/2 {
			c.cfg.Log.Warn("files are too old to commit, so their work is done again; if this recurs, raise retention.file_grace",
				"age", age, "file_grace", c.cfg.FileGrace)
			return fmt.Errorf("%w: the files are older than half of retention.file_grace (%s)", checkpoint.ErrStale, c.cfg.FileGrace)
		}
	}
	return nil
}

// reloadWithRetry loads the table, and retries until that succeeds, the error is permanent or ctx ends.
func (c *Committer) reloadWithRetry(ctx context.Context, delay backoff.BackOff) error {
	for {
		err := c.Refresh(ctx)
		if err == nil || isPermanent(err) {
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
	if !retry.Sleep(ctx, delay.NextBackOff()) {
		return errors.Join(ctx.Err(), cause)
	}
	return nil
}

func (c *Committer) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.cfg.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.cfg.Timeout)
}
