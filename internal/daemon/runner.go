package daemon

import (
	"context"
	"sync"
	"sync/atomic"

	"ingest/internal/config"
	"ingest/internal/maintain"
	"ingest/internal/stream"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// runner is all that runs for one table: its pipeline, and the maintenance of it and of its dead letters.
type runner struct {
	*stream.Pipeline
	name    string
	daemon  *Daemon
	memory  *writer.Account
	halts   *haltRecorder
	keepers []*maintain.Keeper
	// duty says whether their work falls to this process, and changed that it may have.
	duty    atomic.Bool
	changed chan struct{}
}

func (d *Daemon) newRunner(table config.Table) *runner {
	if table.Retention.FileGrace < 2*table.Checkpoint.Timeout {
		d.log.Warn("retention.file_grace is under twice checkpoint.timeout, so a very slow commit could name files that were deleted; raise it", "table", table.Name)
	}
	keeper, letters := d.crew.Keeper(table), d.crew.Keeper(maintain.DeadLetters(table))
	r := &runner{name: table.Name, daemon: d, memory: d.budget.Account(), keepers: []*maintain.Keeper{keeper, letters}, changed: make(chan struct{}, 1)}
	r.halts = &haltRecorder{table: d.services.Catalog.Table(table.Name), log: d.log.With("table", table.Name)}
	r.duty.Store(true)
	var indexMemory *writer.Account
	if table.Keyed() {
		indexMemory = d.indexMemory()
	}
	r.Pipeline = stream.New(stream.Config{
		Table:         table,
		Kafka:         d.services.Kafka,
		Open:          func(name string) sink.Table { return d.services.Catalog.Table(name) },
		Memory:        r.memory,
		Turns:         keeper.Turns(),
		LetterTurns:   letters.Turns(),
		StateDir:      d.cfg.StateDir,
		IndexMemory:   indexMemory,
		UntilCaughtUp: d.untilCaughtUp,
		Maintain:      r.setDuty,
		SetHalt:       r.halts.set,
		Log:           d.log,
	})
	return r
}

// run is the pipeline's Run, with maintenance beside it. It may be called again once it has returned.
func (r *runner) run(ctx, stop context.Context, member stream.Member) error {
	ctx, leave, seated := r.daemon.takeSeat(ctx, stop, r.name)
	if !seated {
		return nil
	}
	defer leave()
	// An unfinished rewrite is dropped at once: shutdown_timeout is for the last checkpoint.
	maintaining, stopMaintaining := context.WithCancel(stop)
	var upkeep sync.WaitGroup
	upkeep.Go(func() { r.maintain(maintaining) })
	upkeep.Go(func() { r.halts.retryUntil(maintaining) })
	err := r.Run(ctx, stop, member)
	stopMaintaining()
	upkeep.Wait()
	for _, keeper := range r.keepers {
		if r.duty.Load() {
			keeper.Expire(stop) // for a run that ends by itself, and is too short for the loop
		}
	}
	return err
}

func (r *runner) setDuty(duty bool) {
	if r.duty.Swap(duty) != duty {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
}

// maintain runs the keepers for as long as this process has the duty, until ctx ends.
func (r *runner) maintain(ctx context.Context) {
	for ctx.Err() == nil {
		shift, end := context.WithCancel(ctx)
		var keepers sync.WaitGroup
		if r.duty.Load() {
			for _, keeper := range r.keepers {
				keepers.Go(func() { keeper.Run(shift, r.daemon.strained) })
			}
		}
		select {
		case <-ctx.Done():
		case <-r.changed:
		}
		end()
		keepers.Wait()
	}
}

// close gives the table's share of memory back, once it will not run again.
func (r *runner) close() { r.memory.Close() }
