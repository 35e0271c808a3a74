package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"ingest/internal/config"
	"ingest/internal/pipeline"
	"ingest/internal/sink"
	"ingest/internal/source"
	"ingest/writer"
)

// Daemon is one process's pipelines.
type Daemon struct {
	cfg       *config.Config
	services  *Services
	log       *slog.Logger
	pipelines []*pipeline.Pipeline
}

// New returns a Daemon that has not started.
func New(cfg *config.Config, services *Services, untilCaughtUp bool, log *slog.Logger) *Daemon {
	d := &Daemon{cfg: cfg, services: services, log: log}
	budget := writer.NewBudget(bufferBytes(cfg.Memory))
	for _, table := range cfg.Tables {
		d.pipelines = append(d.pipelines, pipeline.New(pipeline.Config{
			Table:         table,
			Kafka:         services.Kafka,
			Open:          func(name string) sink.Table { return services.Catalog.Table(name) },
			Memory:        budget.Account(),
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
	return errors.Join(errs...)
}
