package committer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/iceberg/live"
)

// Edit lists the files that a snapshot adds and removes when it may also delete rows, as an upsert does.
type Edit struct {
	// Add and Remove hold data files and delete files. Add replaces the batches' files, so
	// it must include those of them that are still wanted.
	Add, Remove []iceberg.DataFile
	// Written is a time before the Editor stored the first of its own files, or zero.
	Written time.Time
}

// Editor computes the Edit from the Committer's Metadata and Files. It is called for each
// parent snapshot that is tried, after the offset check has passed. It may take long:
// Config.Timeout does not apply, and it holds no turn of Config.Turns until the commit has
// lost two races. Its errors are retried, except for checkpoint.ErrStale and *checkpoint.Halt.
type Editor func(ctx context.Context) (Edit, error)

const lossesPerWarning = 5

// errOvertaken ends an attempt whose parent is not the one that it was prepared for.
var errOvertaken = errors.New("another commit came first")

// Edit is like Append, but commits the files that edit returns. If edit is nil, it commits the batches' own files.
func (c *Committer) Edit(ctx context.Context, edit Editor, batches ...checkpoint.Batch) error {
	all := join(batches)
	if len(all.Ranges) == 0 {
		return errors.New("a batch needs a range: nothing else tells a repeat from new rows")
	}
	advance := c.advancer(ctx, all.Ranges)
	return c.commitEdited(ctx, edit, func(ctx context.Context, meta table.Metadata) (change, error) {
		at, err := c.loadState(ctx, meta)
		if err != nil {
			return change{}, err
		}
		at, err = advance(at)
		return change{operation: table.OpAppend, add: all.Files, written: all.Written, state: at}, err
	})
}

// commitEdited commits the append that plan returns, with its files replaced by those that edit returns.
func (c *Committer) commitEdited(ctx context.Context, edit Editor, plan planner) error {
	if edit == nil {
		return c.commit(ctx, plan)
	}
	var edited Edit
	var parent table.Metadata
	d := newDraft(c.meta)
	d.prepare = func(ctx context.Context) error {
		next, err := plan(ctx, c.meta)
		if err == nil {
			err = c.checkAge(next.written)
		}
		if err == nil {
			if parent != nil && headID(parent) != headID(c.meta) {
				if d.overtaken++; d.overtaken%lossesPerWarning == 0 {
					c.cfg.Log.Warn("other commits keep coming first; if this goes on, let the table's other writers commit less often",
						"times", d.overtaken)
				}
			}
			parent = c.meta
			edited, err = edit(ctx)
		}
		return err
	}
	return c.commitDraft(ctx, d, func(ctx context.Context, meta table.Metadata) (change, error) {
		if headID(meta) != headID(parent) || meta.Version() != parent.Version() || meta.CurrentSchema().ID != parent.CurrentSchema().ID {
			return change{}, errOvertaken
		}
		next, err := plan(ctx, meta)
		next.operation, next.add, next.remove = edited.operation(), edited.Add, edited.Remove
		if !edited.Written.IsZero() && edited.Written.Before(next.written) {
			next.written = edited.Written
		}
		return next, err
	})
}

func (e Edit) operation() table.Operation {
	switch {
	case len(e.Remove) == 0 && !slices.ContainsFunc(e.Add, func(f iceberg.DataFile) bool { return !live.IsData(f) }):
		return table.OpAppend
	case slices.ContainsFunc(e.Add, live.IsData):
		return table.OpOverwrite
	}
	return table.OpDelete
}
