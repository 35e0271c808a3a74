// Package keys keeps one row per key in a table, without equality deletes.
//
// A [Log] notes what a batch's records do, and where their rows land. At commit
// an [Index] finds the rows that lose, and deletes them by position in the
// snapshot that adds the batch.
//
// The index is a cache of the table, on local disk:
//
//   - It has an entry (key, file, position) for each live row, in sorted runs
//     that never change. An entry counts only while its file is in the table
//     and its position is not deleted, so a delete writes no entry.
//   - It knows which data and delete files it reflects, and before each use it
//     compares those with the snapshot at hand. So it need not know what
//     happened in between, nor who did it.
//   - One file names the runs and what they reflect, and is replaced by a
//     rename. Every byte has a checksum, and any doubt ends in a rebuild.
package keys

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// Rule says which of a key's rows stays.
type Rule int

// The rules.
const (
	LastWins Rule = iota
	FirstWins
)

// Columns returns the field IDs of a schema's key, ascending.
type Columns func(*iceberg.Schema) ([]int, error)

// Config configures an Index.
type Config struct {
	// Dir is the table's own; see [Dir]. If another Index has it locked, this
	// one works in a spare directory below it, which Close removes.
	Dir   string
	Table sink.Table
	Key   Columns
	Rule  Rule
	// FixedKeys promises that no result has an OldKey, so deleted rows need not be remembered.
	FixedKeys bool
	// HaltOnUnfilled halts at a commit that would leave a row without an unchanged value, or with an uncertain one.
	HaltOnUnfilled bool
	// Memory may be shared by all indexes, which then divide it.
	// Nothing may wait for it: part of what an Index holds is never freed.
	Memory *writer.Account
	// Timeout ends work on the table's files that has made no progress for so long. Zero means never.
	Timeout time.Duration
	// Progress, if set, is called now and then while data files are read into the index.
	Progress func(Progress)
	// Log receives what no result says. Nil discards it.
	Log *slog.Logger
}

// Progress describes the reading of data files that the index lacks. The last
// call of a reading that succeeds has Done equal to Rows.
type Progress struct {
	// Rebuild says why the index is built anew. It is empty if it only catches up.
	Rebuild    string
	Files      int
	Rows, Done int64
}

// Counts says what a commit did.
type Counts struct {
	// Duplicates are the records that lost under FirstWins.
	Duplicates int64
	// Replaced and Deleted are rows, of the table or of the same commit, that
	// went for a newer row, and for a delete or a truncate.
	Replaced, Deleted int64
	// Unfilled are the unchanged values that had no earlier row, or after a change of key no certain one.
	Unfilled int64
}

// Index commits to one table with keys. It is not safe for concurrent use.
type Index struct {
	cfg Config
	*store
	key       *form
	graves    graveyard
	condemned string // why what is on disk must not be loaded

	synced      string                  // the snapshot that the index reflects, if it is known to
	deleteFiles []iceberg.ManifestEntry // of that snapshot
	pending     *plan                   // of the commit under way
	listedTwice map[digest]bool         // among deleteFiles

	pulse    func() // tells the watchdog of progress
	held     gauge
	crew     *crew
	runBytes int64 // as counted in crew
}

// New returns an Index. It touches no file until it is used.
func New(cfg Config) *Index {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	if cfg.Progress == nil {
		cfg.Progress = func(Progress) {}
	}
	return &Index{cfg: cfg, pulse: func() {}, held: gauge{account: cfg.Memory}}
}

// Close saves the index, and frees its directory and memory. A later use opens it again.
func (x *Index) Close() error {
	if x.store == nil {
		return nil
	}
	defer x.abandon()
	if err := x.save(true); err != nil && !errors.As(err, new(*damageError)) {
		return err
	}
	return nil
}

// abandon forgets whatever is not on disk.
func (x *Index) abandon() {
	x.close()
	x.store, x.synced, x.deleteFiles, x.graves = nil, "", nil, graveyard{}
	x.pending.outdate()
	x.count()
	x.crew.leave(x.cfg.Memory)
}

// Sync makes the index reflect c's Metadata. Commits do that by themselves;
// calling it first keeps a rebuild from ageing their files. It does not retry.
func (x *Index) Sync(ctx context.Context, c *committer.Committer) error {
	return x.using(ctx, c, func(context.Context, table.Metadata) error { return nil })
}

// Append is c.Append for a table with keys. logs are the closed Logs of the batches, in their order.
func (x *Index) Append(ctx context.Context, c *committer.Committer, batches []checkpoint.Batch, logs []*Log) (Counts, error) {
	return x.commit(ctx, c, filesOf(nil, batches), logs, nil, func(edit committer.Editor) error {
		return c.Edit(ctx, edit, batches...)
	})
}

// Replay is c.Replay for a table with keys. logs are those of r.Files and then of r.Batches.
//
// check, unless nil, is called for each parent that is tried, which is then c's
// Metadata. It may call Read, and end the commit with checkpoint.ErrStale.
func (x *Index) Replay(ctx context.Context, c *committer.Committer, r committer.Replay, logs []*Log, check func(context.Context) error) (Counts, error) {
	return x.commit(ctx, c, filesOf(r.Files, r.Batches), logs, check, func(edit committer.Editor) error {
		r.Edit = edit
		return c.Replay(ctx, r)
	})
}

func filesOf(files []iceberg.DataFile, batches []checkpoint.Batch) []iceberg.DataFile {
	files = slices.Clone(files)
	for _, b := range batches {
		files = append(files, b.Files...)
	}
	return files
}

func (x *Index) commit(ctx context.Context, c *committer.Committer, files []iceberg.DataFile, logs []*Log,
	check func(context.Context) error, send func(committer.Editor) error) (Counts, error) {
	all, err := join(logs, len(files), x.cfg.Memory)
	if err != nil {
		return Counts{}, err
	}
	defer all.held.set(0)
	var counts Counts
	defer x.dropPlan()
	err = send(func(ctx context.Context) (committer.Edit, error) {
		if check != nil {
			if err := check(ctx); err != nil {
				return committer.Edit{}, err
			}
		}
		err := x.using(ctx, c, func(ctx context.Context, meta table.Metadata) (err error) {
			if p := x.pending; p == nil || p.outdated || p.meta.Version() != meta.Version() || p.meta.CurrentSchema().ID != meta.CurrentSchema().ID {
				x.dropPlan()
				x.pending, err = x.plan(ctx, meta, all, files)
			}
			return err
		})
		if err != nil {
			return committer.Edit{}, err
		}
		counts, x.pending.sequence = x.pending.Counts, c.Metadata().LastSequenceNumber()+1
		return x.pending.edit, nil
	})
	if err != nil {
		return Counts{}, err
	}
	// An attempt that failed may have come after the one that landed.
	if p := x.pending; p != nil && !p.outdated {
		if err := x.advance(ctx, p); err != nil && ctx.Err() == nil {
			x.cfg.Log.Warn("cannot update the key index; it will catch up from the table", "error", err)
			x.recover(err)
		}
	}
	return counts, nil
}

func (x *Index) dropPlan() {
	x.pending.discard()
	x.pending = nil
}

// using calls do with an index that reflects c's Metadata, and once more if that proves damaged.
func (x *Index) using(ctx context.Context, c *committer.Committer, do func(context.Context, table.Metadata) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if x.cfg.Timeout > 0 {
		watchdog := time.AfterFunc(x.cfg.Timeout, func() { cancel(errStalled) })
		x.pulse = func() { watchdog.Reset(x.cfg.Timeout) }
		defer func() { x.pulse = func() {}; watchdog.Stop() }()
	}
	for again := true; ; again = false {
		err := x.sync(ctx, c)
		if err == nil {
			err = do(ctx, c.Metadata())
		}
		switch {
		case err == nil:
			return nil
		case x.recover(err) && again:
		case errors.Is(context.Cause(ctx), errStalled):
			return fmt.Errorf("%w: %w", errStalled, err)
		default:
			return haltIfUnreadable(err)
		}
	}
}

var errStalled = errors.New("the table's storage did not answer within checkpoint.timeout")

// recover drops an index that err shows to be damaged, and reports whether it did.
func (x *Index) recover(err error) bool {
	damage, is := errors.AsType[*damageError](err)
	if !is || x.store == nil {
		return false
	}
	x.condemned = damage.Error()
	x.abandon()
	return true
}

func haltIfUnreadable(err error) error {
	if _, local := errors.AsType[*diskError](err); local || !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return &checkpoint.Halt{
		Cause:  "a table with keys must be readable by ingest, and this one is not: " + err.Error(),
		Remedy: "rewrite that file as plain Parquet (in Spark: set write.format.default to parquet, and call rewrite_data_files with rewrite-all), then restart ingest",
	}
}

// gauge keeps a size that changes counted in an account.
type gauge struct {
	account *writer.Account
	bytes   int64
}

func (g *gauge) set(bytes int64) {
	if bytes != g.bytes {
		g.account.Add(bytes - g.bytes)
		g.bytes = bytes
	}
}
