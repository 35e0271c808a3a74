// Package stream runs one table, and owns its goroutines from Kafka to the
// committer.
//
// A table runs in sessions. Each starts from the offsets in the table and ends at its first error, dropping whatever it
// could not commit, which Kafka still has. So recovery is always the same as after a crash, and one function (prepare)
// decides whether it is safe to continue.
package stream

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/freshness"
	"ingest/internal/config"
	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
	"ingest/internal/kafka/source"
	"ingest/internal/keys"
	"ingest/internal/record/format"
	"ingest/internal/retry"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/writer"
)

const defaultRecheck = 30 * time.Second

// Config is one table's settings and the parts that it runs on.
type Config struct {
	config.Table
	Kafka *source.Cluster
	// Open returns a handle on a table of the catalog.
	Open   func(name string) sink.Table
	Memory *writer.Account
	// Turns and LetterTurns, if set, are shared with the maintenance of the table and of its dead letters.
	Turns, LetterTurns *committer.Turns
	// StateDir holds the key index, and the rows of many partitions while they wait for their checkpoint.
	StateDir string
	// IndexMemory counts the key index of a table that has keys. Intake does not wait for it.
	IndexMemory *writer.Account
	// UntilCaughtUp ends Run once the table holds all that was readable at the
	// start. A halt or a missing topic then ends it too.
	UntilCaughtUp bool
	// Recheck is how often an idle or halted table is reloaded, to notice changes made by others. Zero picks a default.
	Recheck time.Duration
	// Maintain, if set, is told whether this process should maintain the table, which it should unless another member
	// commits for it. It must not block.
	Maintain func(bool)
	// SetHalt, if set, is called with each halt before Progress shows it. When a session may start, it is called with a
	// nil halt and the table's metadata.
	SetHalt func(context.Context, *checkpoint.Halt, table.Metadata)
	Log     *slog.Logger
}

// Member is this process's identity in a table's consumer group.
type Member struct {
	// InstanceID makes it a static member, whose partitions wait for its return.
	InstanceID string
	// Leave makes the member give up its partitions at a clean exit, even though it is static.
	Leave bool
}

// Pipeline streams one table's topics into it.
type Pipeline struct {
	cfg      Config
	table    sink.Table
	letters  *deadletter.Queue
	progress tracker
	meter    *metrics.Table
	pace     pace
	// watermark is the table's, as last seen. The value is replaced, never modified.
	watermark atomic.Pointer[freshness.Watermark]
	// seenMu serializes stores to watermark, and guards the three fields below.
	seenMu       sync.Mutex
	seen         table.Metadata     // as last loaded or committed
	newsSequence int64              // sequence number in the committer's latest news
	seenOffsets  checkpoint.Offsets // from the newer of those two
	// lastBackpressure is when intake last had to wait for memory or for the later stages, in Unix nanoseconds.
	lastBackpressure atomic.Int64

	// These belong to Run's goroutine, and during a session to its commit stage.
	member    Member
	format    *format.Format       // nil until its files have been read
	paths     *format.PathChecker  // likewise; during a session, it belongs to assemble
	committer *committer.Committer // nil until the table has been seen
	index     *keys.Index          // nil in append mode
	// indexed says that the index has been used since it was last closed; synced, that it has been synced since the last failure.
	indexed, synced bool
	unsampled       checkpoint.Offsets // until the table exists: no record before these offsets can be sampled
	goal            []source.Log       // with UntilCaughtUp: the logs at the start

	// drained marks the topics that were fully committed when last seen. Deleting such a topic loses nothing.
	drained map[string]bool

	checkpoints int64              // how many of this member's batches have been committed
	announced   health.GroupReport // as last logged
	denied      error              // why the control topic could not be used
	created     bool               // this pipeline created the table
	differences []string           // between the config and the table, as last logged
}

// New returns a Pipeline that has not started.
func New(cfg Config) *Pipeline {
	if cfg.Writers == 0 {
		cfg.Writers = runtime.GOMAXPROCS(0)
	}
	if cfg.Recheck == 0 {
		cfg.Recheck = defaultRecheck
		if cfg.UntilCaughtUp {
			cfg.Recheck = time.Second
		}
	}
	if cfg.Maintain == nil {
		cfg.Maintain = func(bool) {}
	}
	if cfg.SetHalt == nil {
		cfg.SetHalt = func(context.Context, *checkpoint.Halt, table.Metadata) {}
	}
	cfg.Log = cfg.Log.With("table", cfg.Name)
	p := &Pipeline{
		progress: tracker{now: Progress{Table: cfg.Name, State: Starting}},
		pace:     pace{changed: make(chan struct{}, 1), retuned: make(chan struct{}, 1)},
	}
	p.meter = newMeter(&cfg, p.describe)
	p.watermark.Store(&freshness.Watermark{})
	p.SetPace(cfg.Checkpoint.Interval, cfg.Checkpoint.Freshness)
	letters := deadletter.NewQueue(cfg.Name, cfg.Open)
	letters.Memory, letters.Timeout, letters.Log = cfg.Memory, cfg.Checkpoint.Timeout, cfg.Log
	letters.FileGrace, letters.Turns = cfg.Retention.FileGrace, cfg.LetterTurns
	p.cfg, p.table, p.letters = cfg, cfg.Open(cfg.Name), letters
	p.index = p.newIndex()
	return p
}

// Progress says how the table is doing. It may be called at any time.
func (p *Pipeline) Progress() Progress { return p.progress.get() }

// SetTopics changes the topics for the next Run. It must not be called during a Run.
func (p *Pipeline) SetTopics(topics []string) {
	if p.drained == nil {
		p.drained = map[string]bool{}
	}
	partitions := p.meter.Report().Partitions
	for _, topic := range p.cfg.Topics {
		p.drained[topic] = slices.ContainsFunc(partitions, func(one health.PartitionReport) bool { return one.Topic == topic })
	}
	for _, one := range partitions {
		p.drained[one.Topic] = p.drained[one.Topic] && one.Committed >= max(one.Stable, one.Consumed)
	}
	p.cfg.Topics = topics
	p.meter.SetTopics(topics)
}

// Strained reports that records have just been arriving faster than they are written. It may be called at any time.
func (p *Pipeline) Strained() bool {
	return time.Since(time.Unix(0, p.lastBackpressure.Load())) < time.Second
}

// Run streams until stop ends, and then commits what is buffered, giving up when ctx ends. It retries outages, and after a
// halt waits for an operator to act. It returns an error if records that it read were left uncommitted.
func (p *Pipeline) Run(ctx, stop context.Context, member Member) error {
	p.member = member
	defer p.leave(ctx)
	defer p.closeIndex()
	stop, cancel := context.WithCancel(stop)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	delay := retry.NewBackOff()
	for stop.Err() == nil {
		before := p.checkpoints
		err := p.runSession(ctx, stop)
		p.progress.update(func(now *Progress) { now.Unindexed = 0 }) // a read that failed does not report its end
		if p.checkpoints != before {
			delay.Reset()
		}
		p.meter.SetWaiting(errors.Is(err, errNothingToSample))
		halt, halted := errors.AsType[*checkpoint.Halt](err)
		switch {
		case err == nil, errors.Is(err, errNothingToSample) && p.cfg.UntilCaughtUp:
			p.progress.enter(Stopped, nil)
			return nil
		case errors.Is(err, errResting):
			delay.Reset()
			continue
		case halted:
			p.cfg.SetHalt(ctx, halt, nil)
			p.meter.Halted()
			p.progress.enter(Halted, err)
			p.cfg.Log.Error("table halted", "cause", halt.Cause, "remedy", halt.Remedy)
			if p.cfg.UntilCaughtUp || !p.awaitRemedy(stop, err) {
				return err
			}
			p.cfg.Log.Info("trying the table again")
			continue
		case stop.Err() != nil, errors.Is(err, source.ErrNoTopic) && p.cfg.UntilCaughtUp:
			p.progress.enter(Stopped, err)
			return err
		case errors.Is(err, errNothingToSample):
			if p.progress.enter(Waiting, nil) {
				p.cfg.Log.Info("waiting for a first record to create the table from")
			}
			retry.Sleep(stop, min(delay.NextBackOff(), p.cfg.Recheck, max(p.pace.interval(), time.Second)))
			continue
		case errors.Is(err, checkpoint.ErrStale):
			p.cfg.Log.Info("reading again from the table's offsets", "why", err)
		default:
			if errors.Is(err, source.ErrGroupTaken) {
				p.leave(ctx) // the group may be held by this member's own session from before the table was dropped
			}
			p.progress.enter(Retrying, err)
			p.cfg.Log.Warn("retrying from the table's offsets", "error", err)
		}
		retry.Sleep(stop, delay.NextBackOff())
	}
	p.progress.enter(Stopped, nil)
	return nil
}

// leave leaves the consumer group if configured to, and publishes the table's offsets to it. Correctness depends on
// neither, so the timeout is short.
func (p *Pipeline) leave(ctx context.Context) {
	if p.committer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var err error
	if p.member.Leave {
		err = p.cfg.Kafka.Leave(ctx, p.cfg.Name, p.member.InstanceID)
	}
	// If a run was killed just after its last commit, the group's offsets lag behind the table's.
	p.seenMu.Lock()
	offsets := p.seenOffsets
	p.seenMu.Unlock()
	if _, unread := committer.Recover(p.committer.Metadata()); err == nil && unread == nil {
		err = p.cfg.Kafka.Publish(ctx, p.cfg.Name, p.cfg.Topics, offsets)
	}
	if err != nil {
		p.cfg.Log.Debug("cannot leave the consumer group", "error", err)
	}
}

func (p *Pipeline) runSession(ctx, stop context.Context) error {
	preparing, cancel := context.WithTimeout(stop, p.cfg.Checkpoint.Timeout)
	offsets, logs, err := p.prepare(preparing)
	cancel()
	if err != nil {
		if stop.Err() != nil {
			return nil // nothing had been read
		}
		return err
	}
	p.noteLoaded(p.committer.Metadata(), offsets) // prepare may have moved the offsets
	p.cfg.SetHalt(stop, nil, p.committer.Metadata())
	if p.cfg.UntilCaughtUp {
		if p.goal == nil {
			p.goal = logs
		}
		p.progress.update(func(now *Progress) {
			now.Backlog, now.Unread = max(now.Backlog, source.Lag(p.goal, offsets)), source.Lag(p.goal, offsets)
		})
		if p.caughtUp(offsets) {
			return nil
		}
	}
	if p.rest(stop, logs, offsets) {
		return errResting
	}
	s, err := p.newSession(offsets)
	if err != nil {
		return err
	}
	p.progress.enter(Running, nil)
	if err = s.run(ctx, stop); err == nil && stop.Err() == nil && !p.cfg.UntilCaughtUp {
		p.leave(ctx)
		return errResting
	}
	p.synced = false // after a failure the index may have much to read
	return err
}

func (p *Pipeline) caughtUp(offsets checkpoint.Offsets) bool {
	return p.goal != nil && source.Lag(p.goal, offsets) == 0
}

// adopt binds the pipeline to the table that meta describes.
func (p *Pipeline) adopt(meta table.Metadata) {
	p.meter.SetWaiting(false)
	p.committer = committer.New(meta, committer.Config{
		Table: sink.Existing(p.table), Timeout: p.cfg.Checkpoint.Timeout, FileGrace: p.cfg.Retention.FileGrace,
		Turns: p.cfg.Turns, Log: p.cfg.Log,
		Watermark: watermarkRule(p.cfg.Watermark),
		LogEnds: func(ctx context.Context) map[string][]int64 {
			// If Kafka does not answer in time, no partition counts as idle. That is better than missing the freshness target.
			ctx, cancel := context.WithTimeout(ctx, max(p.pace.interval()/4, 100*time.Millisecond))
			defer cancel()
			return p.cfg.Kafka.Ends(ctx, p.cfg.Topics)
		},
	})
}
