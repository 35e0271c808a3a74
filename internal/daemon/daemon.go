package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"ingest/internal/config"
	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
	"ingest/internal/kafka/source"
	"ingest/internal/maintain"
	"ingest/internal/stream"
	"ingest/writer"
)

// Daemon is one process's pipelines, and the maintenance of their tables.
type Daemon struct {
	cfg           *config.Config // as at the start: a reload does not change it
	services      *Services
	log           *slog.Logger
	untilCaughtUp bool
	budget        *writer.Budget
	indexMemory   func() *writer.Account // shared by all key indexes, and opened on first use
	patterns      *patternWatcher
	maintenance   *maintain.Resources

	mu              sync.Mutex
	named           []*namedTable            // guarded by mu; replaced, never changed in place
	start           func(*namedTable)        // guarded by mu; nil unless Run may start tables
	shutdownTimeout time.Duration            // guarded by mu
	tableLocks      map[string]chan struct{} // guarded by mu; see lockTable
}

// namedTable is a table whose config entry lists its topics, as opposed to a patternTable.
type namedTable struct {
	*runner
	cfg    config.Table       // guarded by Daemon.mu
	retire context.CancelFunc // guarded by Daemon.mu; nil until it is started
	err    error              // the result of its run, once that has ended
}

// New returns a Daemon that has not started.
func New(cfg *config.Config, services *Services, untilCaughtUp bool, log *slog.Logger) *Daemon {
	d := &Daemon{
		cfg: cfg, services: services, log: log, untilCaughtUp: untilCaughtUp, budget: NewBudget(cfg.Memory),
		shutdownTimeout: cfg.ShutdownTimeout, tableLocks: map[string]chan struct{}{},
	}
	d.indexMemory = sync.OnceValue(d.budget.Account)
	d.maintenance = maintain.NewResources(services.Catalog, d.budget, cfg.StateDir, log)
	for _, table := range cfg.Tables {
		d.named = append(d.named, &namedTable{runner: d.newRunner(table), cfg: table})
	}
	d.patterns = &patternWatcher{daemon: d, period: findPeriod, cfg: cfg, reloaded: make(chan struct{}, 1)}
	return d
}

// Progress returns the progress of each table: the named ones in the config's order, then those of topic patterns.
func (d *Daemon) Progress() []health.Progress {
	out := []health.Progress{}
	for _, r := range d.namedNow() {
		out = append(out, r.Progress())
	}
	return append(out, d.patterns.progress()...)
}

func (d *Daemon) namedNow() []*namedTable {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.named
}

// strained reports that some table has more to read than it can take in.
func (d *Daemon) strained() bool {
	return slices.ContainsFunc(d.namedNow(), (*namedTable).Strained) || d.patterns.strained()
}

// Run streams until stop ends or every table has caught up. It then commits
// what is buffered, for as long as shutdown_timeout and ctx allow.
func (d *Daemon) Run(ctx, stop context.Context) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	defer d.afterShutdownTimeout(ctx, stop, func() {
		d.log.Warn("shutdown_timeout has passed; the next run reads what is not committed")
		abort()
	})()

	member := stream.Member{InstanceID: d.cfg.Kafka.InstanceID}
	if member.InstanceID == "" {
		id, release, err := source.ClaimInstance(d.cfg.StateDir)
		if err != nil {
			d.log.Warn("cannot use state_dir, so a restart after a kill will wait for kafka.session_timeout", "error", err)
		} else {
			defer release()
			member = stream.Member{InstanceID: id, Leave: true}
		}
	}

	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { metrics.Watch(watching, d.services.Kafka, d.Meters) })
	defer watcher.Wait()
	defer stopWatching()

	var running sync.WaitGroup
	d.mu.Lock()
	d.start = func(t *namedTable) {
		var own context.Context
		own, t.retire = context.WithCancel(stop)
		running.Go(func() {
			defer t.close()
			if t.err = t.run(ctx, own, member); t.err != nil && own.Err() != nil && stop.Err() == nil {
				d.log.Warn("a table that a reload has stopped did not end cleanly", "table", t.name, "error", t.err)
			}
		})
	}
	for _, t := range d.named {
		d.start(t)
	}
	d.mu.Unlock()

	patternsErr := d.patterns.run(ctx, stop, member) // lasts as long as a reload can come
	d.mu.Lock()
	d.start = nil
	d.mu.Unlock()
	running.Wait()

	var errs []error
	for _, t := range d.namedNow() {
		if t.err != nil {
			errs = append(errs, fmt.Errorf("table %s: %w", t.name, t.err))
		}
	}
	return errors.Join(append(errs, patternsErr)...)
}

// afterShutdownTimeout calls abort when shutdown_timeout has passed since stop ended, unless ctx ends first.
func (d *Daemon) afterShutdownTimeout(ctx, stop context.Context, abort func()) (disarm func() bool) {
	return context.AfterFunc(stop, func() {
		d.mu.Lock()
		timeout := d.shutdownTimeout
		d.mu.Unlock()
		select {
		case <-time.After(timeout):
			abort()
		case <-ctx.Done():
		}
	})
}
