package daemon

import (
	"context"
	"slices"
	"strings"
	"sync"

	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/stream"
)

// routedTables is the runners of a router's tables.
type routedTables struct {
	mu         sync.Mutex
	runners    []*runner         // guarded by mu; in the order of their names
	checkpoint config.Checkpoint // guarded by mu: the entry's, which a reload can change
}

func (t *routedTables) list() []*runner {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.runners)
}

func (t *routedTables) setCheckpoint(now config.Checkpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkpoint = now
	for _, r := range t.runners {
		r.SetPace(now.Interval, now.Freshness)
	}
}

// runRouted runs one of a router's tables. It stays listed after its end, until the router runs it again.
func (r *runner) runRouted(ctx, stop context.Context, reader *source.Reader, table config.Table, route *stream.Route) {
	t := &r.routed
	t.mu.Lock()
	table.Checkpoint = t.checkpoint
	routed := r.daemon.newRunner(table, route)
	if i, found := slices.BinarySearchFunc(t.runners, table.Name, func(r *runner, name string) int {
		return strings.Compare(r.name, name)
	}); found {
		t.runners[i] = routed
	} else {
		t.runners = slices.Insert(t.runners, i, routed)
	}
	t.mu.Unlock()
	defer routed.memory.Close()
	routed.err = routed.run(ctx, stop, reader)
}
