package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"ingest/internal/config"
	"ingest/internal/maintain"
	"ingest/internal/pipeline"
	"ingest/internal/sink"
	"ingest/internal/source"
	"ingest/writer"
)

// Daemon is one process's pipelines, and the maintenance of their tables.
type Daemon struct {
	cfg       *config.Config
	services  *Services
	log       *slog.Logger
	pipelines []*pipeline.Pipeline
	keepers   []*maintain.Keeper
}

// New returns a Daemon that has not started.
func New(cfg *config.Config, services *Services, untilCaughtUp bool, log *slog.Logger) *Daemon {
	d := &Daemon{cfg: cfg, services: services, log: log}
	budget := writer.NewBudget(bufferBytes(cfg.Memory))
	crew := maintain.NewCrew(services.Catalog, budget, cfg.StateDir, log)
	for _, table := range cfg.Tables {
		if table.Retention.FileGrace < 2*table.Checkpoint.Timeout {
			log.Warn("retention.file_grace is under twice checkpoint.timeout, so a very slow commit could name files that were deleted; raise it", "table", table.Name)
		}
		keeper, letters := crew.Keeper(table), crew.Keeper(maintain.DeadLetters(table))
		d.keepers = append(d.keepers, keeper, letters)
		d.pipelines = append(d.pipelines, pipeline.New(pipeline.Config{
			Table:         table,
			Kafka:         services.Kafka,
			Open:          func(name string) sink.Table { return services.Catalog.Table(name) },
			Memory:        budget.Account(),
			Turns:         keeper.Turns(),
			LetterTurns:   letters.Turns(),
			SpillDir:      cfg.StateDir,
			UntilCaughtUp: untilCaughtUp,
			Log:           log,
		}))
	}
	return d
}

// Progress returns each table's, in the config's order.
func (d *Daemon) Progress() []pipeline.Progress {
	out := make([]pipeline.Progress, len(d.pipelines))
	for i, p := range d.pipelines {
		out[i] = p.Progress()
	}
	return out
}

// Run streams until stop ends or every table has caught up. It then commits
// what is buffered, for as long as shutdown_timeout and ctx allow.
func (d *Daemon) Run(ctx, stop context.Context) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	defer context.AfterFunc(stop, func() {
		select {
		case <-time.After(d.cfg.ShutdownTimeout):
			d.log.Warn("shutdown_timeout has passed; the next run reads what is not committed")
			abort()
		case <-ctx.Done():
		}
	})()

	member := pipeline.Member{InstanceID: d.cfg.Kafka.InstanceID}
	if member.InstanceID == "" {
		id, release, err := source.ClaimInstance(d.cfg.StateDir)
		if err != nil {
			d.log.Warn("cannot use state_dir, so a restart after a kill will wait for kafka.session_timeout", "error", err)
		} else {
			defer release()
			member = pipeline.Member{InstanceID: id, Leave: true}
		}
	}

	// An unfinished rewrite is dropped at once: shutdown_timeout is for the last checkpoint.
	maintaining, stopMaintaining := context.WithCancel(stop)
	var upkeep sync.WaitGroup
	for _, keeper := range d.keepers {
		upkeep.Go(func() { keeper.Run(maintaining, d.strained) })
	}

	errs := make([]error, len(d.pipelines))
	var running sync.WaitGroup
	for i, p := range d.pipelines {
		running.Go(func() {
			if err := p.Run(ctx, stop, member); err != nil {
				errs[i] = fmt.Errorf("table %s: %w", d.cfg.Tables[i].Name, err)
			}
		})
	}
	running.Wait()
	stopMaintaining()
	upkeep.Wait()
	for _, keeper := range d.keepers {
		keeper.Expire(stop) // for a run that ends by itself, and is too short for the loop
	}
	return errors.Join(errs...)
}
