package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"ingest/internal/config"
	"ingest/internal/daemon/health"
)

// Kafka's topics are listed every findPeriod, and one refresh may take up to refreshTimeout.
const findPeriod, refreshTimeout = 10 * time.Second, 2 * time.Minute

// patternWatcher runs the tables of the config's patterns, as their topics come and go.
type patternWatcher struct {
	daemon   *Daemon
	period   time.Duration
	reloaded chan struct{} // asks for a refresh
	// entries holds the patterns as of the last successful refresh. Only the goroutine of run uses it.
	entries []string

	mu        sync.Mutex
	cfg       *config.Config   // guarded by mu
	tables    []*runner        // guarded by mu, in the order found
	refused   []config.Refusal // guarded by mu
	refreshed bool             // guarded by mu: Kafka has been asked
	err       error            // guarded by mu: why the last refresh failed
}

// tableless returns a line of progress for each refused topic and each pattern with no table.
func (f *patternWatcher) tableless() (out []health.Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	busy := map[string]bool{}
	for _, t := range f.tables {
		busy[t.cfg.Entry()] = true
	}
	for _, r := range f.refused {
		out = append(out, health.Progress{Table: r.Table, State: health.Halted, Error: r.Error()})
	}
	for _, pattern := range f.cfg.Patterns {
		switch line := (health.Progress{Table: pattern.Name, State: health.Waiting}); {
		case f.err != nil:
			line.State, line.Error = health.Retrying, f.err.Error()
			out = append(out, line)
		case !f.refreshed:
			line.State = health.Starting
			out = append(out, line)
		case !busy[pattern.Entry()] && f.cfg.Selects(pattern.Name):
			out = append(out, line)
		}
	}
	return out
}

// run keeps the tables in step with Kafka's topics until stop ends. With --until-caught-up it lists the topics only
// once. It calls start for each table that is new or whose topics have changed.
func (f *patternWatcher) run(ctx, stop context.Context, start func(*runner)) error {
	for begun := false; stop.Err() == nil && ctx.Err() == nil; {
		err := f.refresh(stop, begun, start)
		if !begun && err == nil && len(f.daemon.cfg.Patterns) > 0 {
			f.warnOfDeletedTopics(stop)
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

	var errs []error
	var tables []config.Table
	for _, t := range f.tables {
		tables = append(tables, t.cfg)
	}
	if names := f.daemon.cfg.Unmatched(tables, f.refused); len(names) > 0 && f.daemon.untilCaughtUp && f.err == nil {
		errs = append(errs, fmt.Errorf("no topic in Kafka leads to table %q", names[0]))
	}
	for _, r := range f.refused {
		errs = append(errs, r)
	}
	return errors.Join(errs...)
}

// refresh lists Kafka's topics, starts the tables whose topics are new, and restarts those whose topics have changed.
func (f *patternWatcher) refresh(ctx context.Context, begun bool, start func(*runner)) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	d, cfg := f.daemon, f.applyConfig(start)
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
	if f.refreshed, f.err = true, err; err != nil {
		return err
	}
	for _, r := range refused {
		if !slices.Contains(f.refused, r) {
			d.log.Error("topic refused", "cause", r.Error())
		}
	}
	f.refused = refused
	f.tables = slices.DeleteFunc(f.tables, func(t *runner) bool {
		topics := topicsOf[t.cfg.Origin]
		if !slices.Equal(topics, t.cfg.Topics) {
			f.logChange(t.cfg.Name, slices.DeleteFunc(slices.Clone(t.cfg.Topics), cfg.Names), topics)
			t.cfg.Topics = topics
			start(t)
		}
		return len(topics) == 0
	})
	for _, cfg := range fresh {
		f.logChange(cfg.Name, nil, cfg.Topics)
		t := d.newRunner(cfg, nil)
		f.tables = append(f.tables, t)
		start(t)
	}
	if !begun && len(f.tables)+len(refused) == 0 && len(cfg.Patterns) > 0 {
		d.log.Warn("no topic matches a topic_pattern yet")
	}
	return nil
}

const topicGone = "a topic was deleted; its table keeps its rows and position"

// warnOfDeletedTopics logs the topics that were deleted while ingest was down.
func (f *patternWatcher) warnOfDeletedTopics(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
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

// logChange logs the topics that a table has gained or lost. f.mu must be held.
func (f *patternWatcher) logChange(table string, was, now []string) {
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
