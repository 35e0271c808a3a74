package compaction

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/internal/parquet/rows"
)

var errNoGain = errors.New("merging them gives no fewer files")

// handleFailures sorts the last step's failed rewrites into three kinds, given the data files that the table has now.
// If the inputs changed meanwhile, the rewrite is planned again. If they can never be rewritten, they are
// noted and skipped from now on. Anything else is a failure of the pass.
func (p *pass) handleFailures(now map[string]iceberg.ManifestEntry) {
	for t, err := range p.failed {
		if gone, fits := t.checkInputs(now); len(gone) > 0 || !fits { // a file may have been deleted under it
			p.addStrikes(t.inputs, 1)
			continue
		}
		blamed := p.failedInputs(t, err)
		p.addStrikes(blamed, maxStrikes)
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
			p.unrewritable[entry.DataFile().FilePath()] = true
		}
	}
	clear(p.failed)
}

// failedInputs returns the one input that could not be read, if err names one, and otherwise all of t's inputs.
func (p *pass) failedInputs(t *task, err error) []iceberg.ManifestEntry {
	if failed, ok := errors.AsType[*rows.FileError](err); ok && p.excluded < maxExcluded {
		if i := slices.IndexFunc(t.inputs, func(e iceberg.ManifestEntry) bool { return e.DataFile().FilePath() == failed.Path }); i >= 0 {
			p.excluded++
			return t.inputs[i : i+1]
		}
	}
	return t.inputs
}

func (p *pass) addStrikes(inputs []iceberg.ManifestEntry, times int) {
	for _, entry := range inputs {
		p.strikes[entry.DataFile().FilePath()] += times
	}
}

// byPath indexes files by path. A file that is listed twice maps to nil, since a
// removal or a delete could mean either entry.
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

// checkInputs returns the indexes of the inputs that the table no longer has, and
// whether the rewrite is still worth committing.
//
// Upserts empty small files all the time, so inputs with less than half of the rows
// may be gone. The others must be unchanged: a file that was removed and added again
// escapes older deletes, and an upgrade to version 3 gives it row IDs.
func (t *task) checkInputs(now map[string]iceberg.ManifestEntry) (gone []int, fits bool) {
	var lost, kept int64
	for i, was := range t.inputs {
		switch entry, listed := now[was.DataFile().FilePath()]; {
		case !listed:
			gone, lost = append(gone, i), lost+was.DataFile().Count()
		case entry == nil || entry.SequenceNum() != was.SequenceNum() ||
			!reflect.DeepEqual(entry.DataFile().FirstRowID(), was.DataFile().FirstRowID()):
			return nil, false
		default:
			kept += was.DataFile().Count()
		}
	}
	return gone, len(gone) == 0 || lost < kept
}
