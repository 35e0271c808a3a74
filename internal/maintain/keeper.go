// Package maintain keeps a table in shape: it compacts files, expires snapshots
// and deletes dead files, in the daemon's loop or in one pass.
package maintain

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/committer"
	"ingest/compaction"
	"ingest/internal/config"
	"ingest/internal/maintain/sweep"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// Crew is what the tables of one process share.
type Crew struct {
	catalog  *catalog.Catalog
	memory   *writer.Budget
	spillDir string
	log      *slog.Logger
	// One table at a time rewrites, and one sweeps, so that memory does not grow with their number.
	rewriting, sweeping chan struct{}
}

// NewCrew returns a Crew that borrows from memory, and keeps temporary files in spillDir.
func NewCrew(cat *catalog.Catalog, memory *writer.Budget, spillDir string, log *slog.Logger) *Crew {
	return &Crew{catalog: cat, memory: memory, spillDir: spillDir, log: log, rewriting: make(chan struct{}, 1), sweeping: make(chan struct{}, 1)}
}

// Keeper maintains one table, which need not exist yet.
type Keeper struct {
	*Crew
	cfg   config.Table
	table *catalog.Table
	log   *slog.Logger
	turns *committer.Turns

	expiryDue, compactionDue alarm
}

// Keeper returns a Keeper of cfg's table. It starts nothing.
func (c *Crew) Keeper(cfg config.Table) *Keeper {
	every := int64(commitsPerPass)
	// Each commit of maintenance can hold a checkpoint up for longer than so tight a target has to spare.
	if target := cfg.Checkpoint.Freshness; target > 0 && target <= tightTarget {
		every *= 4
	}
	k := &Keeper{
		Crew: c, cfg: cfg, table: c.catalog.Table(cfg.Name), log: c.log.With("table", cfg.Name),
		// So the table overshoots its number of snapshots by a tenth at most.
		expiryDue:     newAlarm(min(max(int64(cfg.Retention.Snapshots)/10, 1), every)),
		compactionDue: newAlarm(every),
	}
	k.turns = committer.NewTurns(func() {
		k.expiryDue.count()
		k.compactionDue.count()
	})
	return k
}

// DeadLetters returns the settings by which the dead-letter table of cfg's is maintained.
func DeadLetters(cfg config.Table) config.Table {
	return config.Table{Name: deadletter.TableName(cfg.Name), Checkpoint: cfg.Checkpoint, Compaction: cfg.Compaction, Retention: cfg.Retention}
}

// Turns is for the process's other committers of the table. Their commits wake the loop.
func (k *Keeper) Turns() *committer.Turns { return k.turns }

func (k *Keeper) load(ctx context.Context) (table.Metadata, error) {
	ctx, cancel := context.WithTimeout(ctx, k.cfg.Checkpoint.Timeout)
	defer cancel()
	return k.table.Load(ctx)
}

func (k *Keeper) newCommitter(meta table.Metadata) *committer.Committer {
	return committer.New(meta, committer.Config{
		Table: sink.Existing(k.table), Timeout: k.cfg.Checkpoint.Timeout, FileGrace: k.cfg.Retention.FileGrace, Turns: k.turns, Log: k.log,
	})
}

func (k *Keeper) newCompactor(c *committer.Committer, effort compaction.Effort, pace func(context.Context, int64) error) *compaction.Compactor {
	return compaction.New(compaction.Config{
		Table: k.table, Committer: c, Memory: k.memory, SpillDir: k.spillDir, TargetFileSize: k.cfg.Compaction.TargetFileSize, Effort: effort,
		CommitEvery: min(30*time.Second, k.cfg.Retention.FileGrace/8), Slots: k.rewriting, Pace: pace, Log: k.log,
	})
}

// sort gives the table the config's sort order, which compaction then follows.
func (k *Keeper) sort(ctx context.Context, meta table.Metadata) error {
	if len(k.cfg.SortBy) == 0 {
		return nil
	}
	return k.amend(ctx, meta, func(ctx context.Context, meta table.Metadata) error {
		_, err := k.table.Sort(ctx, meta, k.cfg.SortBy)
		return err
	})
}

// amend makes a change other than a snapshot. It tries again, since any snapshot can win the catalog's swap.
func (k *Keeper) amend(ctx context.Context, meta table.Metadata, change job) (err error) {
	ctx, cancel := context.WithTimeout(ctx, k.cfg.Checkpoint.Timeout)
	defer cancel()
	for err == nil {
		if err = change(ctx, meta); !errors.Is(err, table.ErrCommitFailed) {
			break
		}
		meta, err = k.table.Load(ctx)
	}
	return err
}

func (k *Keeper) sweep(ctx context.Context, dryRun bool) (sweep.Result, error) {
	select {
	case k.sweeping <- struct{}{}:
		defer func() { <-k.sweeping }()
	case <-ctx.Done():
		return sweep.Result{}, ctx.Err()
	}
	return sweep.Run(ctx, sweep.Config{Table: k.table, Grace: k.cfg.Retention.FileGrace, DryRun: dryRun, SpillDir: k.spillDir, Log: k.log})
}
