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
	"ingest/internal/source"
	"ingest/writer"
)

// Daemon is one process's pipelines, and the maintenance of their tables.
type Daemon struct {
	cfg           *config.Config
	services      *Services
	log           *slog.Logger
	untilCaughtUp bool
	budget        *writer.Budget
	indexMemory   func() *writer.Account // one for all key indexes, opened at first need
	named         []*runner
	patterns      *follower
	crew          *maintain.Crew
}

// New returns a Daemon that has not started.
func New(cfg *config.Config, services *Services, untilCaughtUp bool, log *slog.Logger) *Daemon {
	d := &Daemon{cfg: cfg, services: services, log: log, untilCaughtUp: untilCaughtUp, budget: NewBudget(cfg.Memory)}
	d.indexMemory = sync.OnceValue(d.budget.Account)
	d.crew = maintain.NewCrew(services.Catalog, d.budget, cfg.StateDir, log)
	for _, table := range cfg.Tables {
		d.named = append(d.named, d.newRunner(table))
	}
	d.patterns = &follower{daemon: d, period: findPeriod}
	return d
}

// Progress returns each table's: the named ones in the config's order, then those of patterns.
func (d *Daemon) Progress() []pipeline.Progress {
	out := make([]pipeline.Progress, len(d.named))
	for i, r := range d.named {
		out[i] = r.Progress()
	}
	return append(out, d.patterns.progress()...)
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

	errs := make([]error, len(d.named)+1)
	var running sync.WaitGroup
	if len(d.cfg.Patterns) > 0 {
		running.Go(func() { errs[len(d.named)] = d.patterns.run(ctx, stop, member) })
	}
	for i, r := range d.named {
		running.Go(func() {
			if err := r.run(ctx, stop, member); err != nil {
				errs[i] = fmt.Errorf("table %s: %w", d.cfg.Tables[i].Name, err)
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
