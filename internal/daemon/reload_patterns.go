package daemon

import (
	"context"
	"errors"
	"slices"

	"ingest/internal/config"
)

// follow returns the newest config, and brings the running tables in line with
// it. That needs no Kafka. A table that it ends is found anew by the look that follows.
func (f *follower) follow(start func(*found)) *config.Config {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tables = slices.DeleteFunc(f.tables, func(t *found) bool {
		if i := slices.IndexFunc(f.cfg.Patterns, func(p config.Table) bool { return p.Entry() == t.cfg.Entry() }); i >= 0 {
			now := f.cfg.Patterns[i]
			now.Name, now.Origin, now.Topics, now.Start = t.cfg.Name, t.cfg.Origin, t.cfg.Topics, t.cfg.Start
			if t.cfg.SameButPace(now) {
				f.daemon.repace(t.runner, &t.cfg, now)
				return false
			}
		}
		f.daemon.log.Info(retiring, "table", t.cfg.Name)
		t.stop()
		t.cfg.Topics = nil
		start(t)
		return true
	})
	return f.cfg
}

// settleByEntry is settleStarts for tables of which some may be the first of
// an entry that a reload has brought: its `start` holds for those.
func (f *follower) settleByEntry(ctx context.Context, cfg *config.Config, tables []config.Table, begun bool) error {
	isNew := func(t config.Table) bool { return f.entries != nil && !slices.Contains(f.entries, t.Entry()) }
	old := slices.DeleteFunc(slices.Clone(tables), isNew)
	first := slices.DeleteFunc(slices.Clone(tables), func(t config.Table) bool { return !isNew(t) })
	if err := errors.Join(f.settleStarts(ctx, cfg, old, begun), f.settleStarts(ctx, cfg, first, false)); err != nil {
		return err
	}
	copy(tables, slices.Concat(old, first))
	f.entries = []string{}
	for _, pattern := range cfg.Patterns {
		f.entries = append(f.entries, pattern.Entry())
	}
	return nil
}
