package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"ingest/internal/config"
	"ingest/internal/stream"
)

// A look for Kafka's topics comes so often, and may take so long.
const findPeriod, lookTimeout = 10 * time.Second, 2 * time.Minute

// follower runs the tables of the config's patterns, as their topics come and go.
type follower struct {
	daemon   *Daemon
	period   time.Duration
	reloaded chan struct{} // calls for a look
	// entries holds the patterns at the last look that succeeded. It belongs to the follower's goroutine.
	entries []string

	mu      sync.Mutex
	cfg     *config.Config   // guarded by mu
	tables  []*found         // guarded by mu, in the order found
	refused []config.Refusal // guarded by mu
	looked  bool             // guarded by mu: Kafka has been asked
	err     error            // guarded by mu: why the last look failed
}

// found is one table of a pattern. Its fields belong to the follower's goroutine.
type found struct {
	cfg    config.Table
	runner *runner
	stop   context.CancelFunc
	done   chan struct{} // closed when the last run that was started has ended
	err    error         // of that run, once it has
}

// progress returns the tables' progress, then a line for each refused topic and each pattern with no table.
func (f *follower) progress() (out []stream.Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range f.tables {
		out = append(out, t.runner.Progress())
	}
	return append(out, f.tableless()...)
}

// tableless returns the lines of progress that have no pipeline. It needs f.mu.
func (f *follower) tableless() (out []stream.Progress) {
	busy := map[string]bool{}
	for _, t := range f.tables {
		busy[t.cfg.Entry()] = true
	}
	for _, r := range f.refused {
		out = append(out, stream.Progress{Table: r.Table, State: stream.Halted, Error: r.Error()})
	}
	for _, pattern := range f.cfg.Patterns {
		switch line := (stream.Progress{Table: pattern.Name, State: stream.Waiting}); {
		case f.err != nil:
			line.State, line.Error = stream.Retrying, f.err.Error()
			out = append(out, line)
		case !f.looked:
			line.State = stream.Starting
			out = append(out, line)
		case !busy[pattern.Entry()] && f.cfg.Selects(pattern.Name):
			out = append(out, line)
		}
	}
	return out
}

func (f *follower) strained() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.tables, func(t *found) bool { return t.runner.Strained() })
}

// run follows the topics until stop ends, or takes just those of one look if
// the daemon only catches up. It returns when all their tables have ended.
func (f *follower) run(ctx, stop context.Context, member stream.Member) error {
	var running sync.WaitGroup
	start := func(t *found) {
		previous, done, topics := t.done, make(chan struct{}), t.cfg.Topics
		own, cancel := context.WithCancel(stop)
		t.stop, t.done = cancel, done
		running.Go(func() {
			defer close(done)
			defer cancel()
			if previous != nil {
				<-previous // it commits what it has read, which must not hold up the other tables
			}
			if len(topics) == 0 {
				t.runner.close()
				return
			}
			t.runner.SetTopics(topics)
			t.err = t.runner.run(ctx, own, member)
		})
	}
	for begun := false; stop.Err() == nil && ctx.Err() == nil; {
		err := f.look(stop, begun, start)
		if !begun && err == nil && len(f.daemon.cfg.Patterns) > 0 {
			f.warnOfGone(stop)
		}
		if begun = begun || err == nil; begun && f.daemon.untilCaughtUp {
			break
		}
		wait := f.period
		if err != nil && stop.Err() == nil {
			f.daemon.log.Warn("cannot look for new topics; retrying", "error", err)
			wait /= 5
		}
		select {
		case <-stop.Done():
		case <-ctx.Done():
		case <-f.reloaded:
		case <-time.After(wait):
		}
	}
	running.Wait()

	var errs []error
	var tables []config.Table
	for _, t := range f.tables {
		tables = append(tables, t.cfg)
		if t.err != nil {
			errs = append(errs, fmt.Errorf("table %s: %w", t.cfg.Name, t.err))
		}
	}
	if names := f.daemon.cfg.Unmatched(tables, f.refused); len(names) > 0 && f.daemon.untilCaughtUp && f.err == nil {
		errs = append(errs, fmt.Errorf("no topic in Kafka leads to table %q", names[0]))
	}
	for _, r := range f.refused {
		errs = append(errs, r)
	}
	return errors.Join(errs...)
}

// look starts the tables whose topics are new, and starts again those whose topics have changed.
func (f *follower) look(ctx context.Context, begun bool, start func(*found)) error {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	d, cfg := f.daemon, f.follow(start)
	have := map[string]bool{}
	for _, t := range f.tables {
		have[t.cfg.Origin] = true
	}
	wanted, refused, err := d.services.find(ctx, cfg, have)
	topicsOf := map[string][]string{}
	for _, t := range wanted {
		topicsOf[t.Origin] = t.Topics
	}
	fresh := slices.DeleteFunc(wanted, func(t config.Table) bool { return have[t.Origin] })
	if err == nil {
		err = f.settleByEntry(ctx, cfg, fresh, begun)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.looked, f.err = true, err; err != nil {
		return err
	}
	for _, r := range refused {
		if !slices.Contains(f.refused, r) {
			d.log.Error("topic refused", "cause", r.Error())
		}
	}
	f.refused = refused
	f.tables = slices.DeleteFunc(f.tables, func(t *found) bool {
		topics := topicsOf[t.cfg.Origin]
		if !slices.Equal(topics, t.cfg.Topics) {
			f.logChange(t.cfg.Name, slices.DeleteFunc(slices.Clone(t.cfg.Topics), cfg.Names), topics)
			t.stop()
			t.cfg.Topics = topics
			start(t)
		}
		return len(topics) == 0
	})
	for _, cfg := range fresh {
		f.logChange(cfg.Name, nil, cfg.Topics)
		t := &found{cfg: cfg, runner: d.newRunner(cfg)}
		f.tables = append(f.tables, t)
		start(t)
	}
	if !begun && len(f.tables)+len(refused) == 0 && len(cfg.Patterns) > 0 {
		d.log.Warn("no topic matches a topic_pattern yet")
	}
	return nil
}

const topicGone = "a topic was deleted; its table keeps its rows and position"

// warnOfGone names the topics that were deleted while no process followed them.
func (f *follower) warnOfGone(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	d := f.daemon
	stored, err := Stored(ctx, d.services.Catalog, d.cfg)
	var live []string
	if err == nil {
		live, err = d.services.Kafka.Topics(ctx)
	}
	if err != nil {
		if !errors.Is(err, context.Canceled) {
			d.log.Warn("cannot tell whether topics were deleted while ingest was down", "error", err)
		}
		return
	}
	for _, t := range stored {
		for _, topic := range t.Topics {
			if _, exists := slices.BinarySearch(live, topic); !exists && t.TopicPattern != nil {
				d.log.Warn(topicGone, "table", t.Name, "topic", topic)
			}
		}
	}
}

// logChange needs f.mu.
func (f *follower) logChange(table string, was, now []string) {
	for _, topic := range now {
		if !slices.Contains(was, topic) {
			f.daemon.log.Info("found a topic", "table", table, "topic", topic)
		}
	}
	for _, topic := range was {
		if !slices.Contains(now, topic) && !slices.ContainsFunc(f.refused, func(r config.Refusal) bool { return r.Topic == topic }) {
			f.daemon.log.Warn(topicGone, "table", table, "topic", topic)
		}
	}
}
