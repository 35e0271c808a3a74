package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/group"
)

// outcome is the end of a task: one of the member's, or else work on the key index.
type outcome struct {
	task     *group.Task[*batch]
	meta     table.Metadata
	lettered time.Time
	err      error
}

// startTask starts the work on the table that is due. If there is none, it says when there may be.
// While a task is under way, the committer and the key index are its own.
func (c *commitStage) startTask(ctx, stop context.Context, helpers *sync.WaitGroup) (wake time.Time) {
	var task *group.Task[*batch]
	do := c.indexTask(stop)
	if do == nil {
		if task, wake = c.member.Task(time.Now()); task == nil {
			return wake
		}
		do = c.committer.Refresh
	}
	var lettered time.Time
	if c.commits = task != nil && len(task.Items) > 0; c.commits {
		offsets, unsure := c.offsets, c.unsure
		c.unsure, c.indexed = false, true
		do = func(ctx context.Context) (err error) {
			lettered, err = c.commitItems(ctx, task.Items, offsets, unsure)
			return err
		}
	}
	done := make(chan outcome, 1)
	c.outcome = done
	helpers.Go(func() {
		err := do(ctx)
		done <- outcome{task, c.committer.Metadata(), lettered, err}
	})
	return time.Time{}
}

// committing reports that a commit is under way. It is worth its wait even at the end: it may hold other members' batches.
func (c *commitStage) committing() bool { return c.outcome != nil && c.commits }

// conclude takes in the end of a task.
func (c *commitStage) conclude(o outcome) error {
	if c.outcome = nil; o.task == nil {
		return o.err
	}
	_, halt := errors.AsType[*checkpoint.Halt](o.err)
	switch {
	case o.err == nil:
	case c.commits && errors.Is(o.err, checkpoint.ErrStale):
		c.unsure = true // its dead letters are stored, and now lie ahead of the table
	case c.commits || halt:
		return o.err
	default:
		if !errors.Is(o.err, context.Canceled) {
			c.cfg.Log.Warn("cannot load the table", "error", o.err)
		}
		return c.member.Done(group.View{}, o.err, time.Now())
	}
	view, err := viewOf(o.meta)
	if err != nil {
		return err
	}
	c.saw(o.meta, view.Offsets)
	stale := c.member.Done(view, o.err, time.Now())
	if c.commits && o.err == nil {
		c.lettered = o.lettered
		if due := o.task.Due(); !due.IsZero() {
			c.pace.learnFromGroup(c.meter, time.Since(due), c.member.Took())
		}
	}
	if stale != nil {
		return stale
	}
	c.observe(c.member.View())
	return c.follow(o.meta)
}

// viewOf sums a table up for the members of its group.
func viewOf(meta table.Metadata) (group.View, error) {
	offsets, err := committer.Recover(meta)
	if err != nil {
		return group.View{}, err
	}
	w, err := committer.Watermark(meta)
	view := group.View{Sequence: meta.LastSequenceNumber(), Offsets: offsets, Layout: layoutKey(meta)}
	view.Watermark, view.EventTimes = w.Stored()
	return view, err
}
