package compaction

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/internal/parquet/rows"
)

var errNoGain = errors.New("merging them gives no fewer files")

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
		if gone, fits := t.fit(now); len(gone) > 0 || !fits { // a file may have been deleted under it
			p.lose(t.inputs, 1)
			continue
		}
		blamed := p.blame(t, err)
		p.lose(blamed, mostLosses)
		what := fmt.Sprintf("%d of %d files", len(blamed), t.Files)
		if t.Partition != "" {
			what += " in " + t.Partition
		}
		if !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, errNoGain) {
			p.failures = append(p.failures, fmt.Errorf("cannot rewrite %s: %w", what, err))
			continue
		}
		p.Notes = append(p.Notes, fmt.Sprintf("left %s alone: %v", what, err))
		for _, entry := range blamed {
			p.unfit[entry.DataFile().FilePath()] = true
		}
	}
	return nil
}

// blame returns the one input that could not be read, or else all.
func (p *pass) blame(t *task, err error) []iceberg.ManifestEntry {
	if failed, ok := errors.AsType[*rows.FileError](err); ok && p.singledOut < mostSingledOut {
		if i := slices.IndexFunc(t.inputs, func(e iceberg.ManifestEntry) bool { return e.DataFile().FilePath() == failed.Path }); i >= 0 {
			p.singledOut++
			return t.inputs[i : i+1]
		}
	}
	return t.inputs
}

func (p *pass) lose(inputs []iceberg.ManifestEntry, times int) {
	for _, entry := range inputs {
		p.losses[entry.DataFile().FilePath()] += times
	}
}

// byPath gives nil for a file that is listed twice: a removal or a delete could mean either.
func byPath(files []iceberg.ManifestEntry) map[string]iceberg.ManifestEntry {
	out := make(map[string]iceberg.ManifestEntry, len(files))
	for _, entry := range files {
		path := entry.DataFile().FilePath()
		if _, twice := out[path]; twice {
			entry = nil
		}
		out[path] = entry
	}
	return out
}

// fit returns the inputs that are gone, and whether the rewrite is still of use.
//
// Upserts empty small files all the time, so a few may be gone. The others must
// be the same rows: a file that was added again escapes older deletes, and an
// upgrade gives it row IDs.
func (t *task) fit(now map[string]iceberg.ManifestEntry) (gone []int, fits bool) {
	var lost, kept int64
	for i, was := range t.inputs {
		switch entry, listed := now[was.DataFile().FilePath()]; {
		case !listed:
			gone, lost = append(gone, i), lost+was.DataFile().Count()
		case entry == nil || entry.SequenceNum() != was.SequenceNum() || !reflect.DeepEqual(entry.DataFile().FirstRowID(), was.DataFile().FirstRowID()):
			return nil, false
		default:
			kept += was.DataFile().Count()
		}
	}
	return gone, len(gone) == 0 || lost < kept
}
