package compaction

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/rewrite"
)

// mostTasks bounds the finished rewrites that wait for one commit, each with its open spill files.
const mostTasks = 256

// step runs the first of tasks, and commits them as one snapshot.
func (p *pass) step(ctx context.Context, tasks []*task) error {
	if p.cfg.Slots != nil {
		select {
		case p.cfg.Slots <- struct{}{}:
			defer func() { <-p.cfg.Slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	fs, err := p.cfg.Table.FS(ctx)
	if err != nil {
		return err
	}
	memory := p.cfg.Memory.Account()
	defer memory.Close()
	cfg := rewrite.Config{
		Meta: p.meta, FS: fs, Store: store{p.cfg.Table}, Memory: memory, SpillDir: p.cfg.SpillDir,
		TargetFileSize: p.target(p.meta), Order: p.meta.SortOrder(), Pace: p.cfg.Pace,
	}

	began := time.Now()
	var done []*task
	errs := map[*task]error{}
	for _, t := range tasks[:min(len(tasks), mostTasks)] {
		if t.result, err = rewrite.Run(ctx, cfg, t.inputs); err == nil {
			defer t.result.Close()
			done = append(done, t)
		} else if errs[t] = err; ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Since(began) >= p.cfg.CommitEvery || memory.Used() > memory.Share()/4 || len(errs) >= mostFailures {
			break
		}
	}
	if err := p.commit(ctx, done, began); err != nil {
		return err
	}
	return p.judge(ctx, errs)
}

type store struct{ Table }

func (s store) Create(ctx context.Context, location string) (io.WriteCloser, error) {
	return s.Upload(ctx, location)
}

// judge decides what each failed rewrite means.
func (p *pass) judge(ctx context.Context, errs map[*task]error) error {
	if len(errs) == 0 {
		return nil
	}
	if err := p.cfg.Committer.Refresh(ctx); err != nil {
		return err
	}
	files, err := p.cfg.Committer.Files(ctx)
	if err != nil {
		return err
	}
	now := byPath(files)
	for t, err := range errs {
		if t.overtaken(now) { // and so a file may have been deleted under it
			p.lose(t, 1)
			continue
		}
		p.lose(t, mostLosses)
		where := ""
		if t.Partition != "" {
			where = " in " + t.Partition
		}
		if !errors.Is(err, errors.ErrUnsupported) {
			p.failures = append(p.failures, fmt.Errorf("rewrite %d files%s: %w", t.Files, where, err))
			continue
		}
		p.Notes = append(p.Notes, fmt.Sprintf("%d files%s are left as they are: %v", t.Files, where, err))
		for _, in := range t.inputs {
			p.unfit[in.Data.DataFile().FilePath()] = true
		}
	}
	return nil
}

func (p *pass) lose(t *task, times int) {
	for _, in := range t.inputs {
		p.losses[in.Data.DataFile().FilePath()] += times
	}
}

func byPath(files []iceberg.ManifestEntry) map[string]iceberg.ManifestEntry {
	out := make(map[string]iceberg.ManifestEntry, len(files))
	for _, entry := range files {
		out[entry.DataFile().FilePath()] = entry
	}
	return out
}

// overtaken reports that an input is gone, or is no longer the same rows: a file
// that was added again escapes older deletes, and an upgrade gives it row IDs.
func (t *task) overtaken(now map[string]iceberg.ManifestEntry) bool {
	return slices.ContainsFunc(t.inputs, func(in rewrite.Input) bool {
		entry := now[in.Data.DataFile().FilePath()]
		return entry == nil || entry.SequenceNum() != in.Data.SequenceNum() ||
			!reflect.DeepEqual(entry.DataFile().FirstRowID(), in.Data.DataFile().FirstRowID())
	})
}

// commit commits those of the finished tasks that still fit.
func (p *pass) commit(ctx context.Context, tasks []*task, written time.Time) error {
	if len(tasks) == 0 {
		return nil
	}
	var fitting []*task
	changed, err := p.cfg.Committer.Replace(ctx, func(ctx context.Context, meta table.Metadata, files []iceberg.ManifestEntry) (r committer.Replacement, err error) {
		r, fitting, err = p.replacement(ctx, meta, files, tasks)
		r.Written = written
		return r, err
	})
	if err != nil {
		return err
	}
	for _, t := range tasks {
		if changed && slices.Contains(fitting, t) {
			p.Rewrites = append(p.Rewrites, t.Rewrite)
			continue
		}
		p.cfg.Log.Debug("a rewrite no longer fits the table; planning again", "partition", t.Partition)
		p.lose(t, 1)
	}
	return nil
}

// tidy drops dead delete files and merges manifests.
func (p *pass) tidy(ctx context.Context) (bool, error) {
	return p.cfg.Committer.Replace(ctx, func(ctx context.Context, meta table.Metadata, files []iceberg.ManifestEntry) (committer.Replacement, error) {
		r, _, err := p.replacement(ctx, meta, files, nil)
		return r, err
	})
}

// replacement returns the change that applies tasks to a snapshot of meta with these files, and the tasks that fit it.
func (p *pass) replacement(ctx context.Context, meta table.Metadata, files []iceberg.ManifestEntry, tasks []*task) (r committer.Replacement, fitting []*task, _ error) {
	x, err := p.index(ctx, meta, files)
	if err != nil {
		return r, nil, err
	}
	if head := p.meta.CurrentSnapshot(); head != nil {
		r.Sequence = head.SequenceNumber
	}
	data, replaced := byPath(x.Data), map[iceberg.ManifestEntry]bool{}
	var after []iceberg.ManifestEntry
	for _, t := range tasks {
		if meta.Version() != p.meta.Version() || t.overtaken(data) {
			continue
		}
		applying := make([][]iceberg.ManifestEntry, len(t.inputs))
		for i, in := range t.inputs {
			applying[i] = x.For(in.Data)
		}
		carried, err := t.result.Carry(ctx, applying)
		if errors.Is(err, checkpoint.ErrStale) || errors.Is(err, errors.ErrUnsupported) {
			continue
		} else if err != nil {
			return r, nil, err
		}
		fitting, r.Add = append(fitting, t), append(append(r.Add, t.result.Files...), carried...)
		for _, in := range t.inputs {
			r.Remove, replaced[data[in.Data.DataFile().FilePath()]] = append(r.Remove, in.Data.DataFile()), true
		}
		for _, f := range t.result.Files {
			after = append(after, iceberg.NewManifestEntry(iceberg.EntryStatusADDED, nil, &r.Sequence, nil, f))
		}
	}
	for _, entry := range x.Data {
		if !replaced[entry] {
			after = append(after, entry)
		}
	}
	r.Remove = append(r.Remove, x.Dead(after)...)
	return r, fitting, nil
}
