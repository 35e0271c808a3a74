package source

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"ingest/checkpoint"
	"ingest/internal/retry"
)

// watchPeriod is how often the topics of idle tables are looked at.
const watchPeriod = 500 * time.Millisecond

// watcher lets any number of idle tables wait for records with one request to
// each broker per period, on the shared connection.
type watcher struct {
	mu     sync.Mutex
	topics map[string]int // guarded by mu: how many tables wait for each

	// listMu guards the rest. Whoever finds the listing out of date renews it for all.
	listMu sync.Mutex
	listed time.Time
	stable kadm.ListedOffsets
	err    error
}

// AwaitRecords returns when a partition of topics no longer ends at offsets,
// when Kafka fails to say, or when ctx ends.
func (c *Cluster) AwaitRecords(ctx context.Context, topics []string, offsets checkpoint.Offsets) {
	c.watch.count(topics, 1)
	defer c.watch.count(topics, -1)
	for {
		// All waiters wake at the same moments.
		round := time.Now().Truncate(watchPeriod).Add(watchPeriod)
		if !retry.Sleep(ctx, time.Until(round)) {
			return
		}
		stable, err := c.watch.list(ctx, c.admin, round)
		if err != nil {
			return
		}
		for _, topic := range topics {
			for partition, end := range stable[topic] {
				if end.Err != nil || end.Offset != max(0, offsets[topic].Next(partition)) {
					return
				}
			}
		}
	}
}

func (w *watcher) count(topics []string, delta int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.topics == nil {
		w.topics = map[string]int{}
	}
	for _, topic := range topics {
		if w.topics[topic] += delta; w.topics[topic] == 0 {
			delete(w.topics, topic)
		}
	}
}

func (w *watcher) list(ctx context.Context, admin *kadm.Client, round time.Time) (kadm.ListedOffsets, error) {
	w.listMu.Lock()
	defer w.listMu.Unlock()
	if w.listed.Equal(round) {
		return w.stable, w.err
	}
	w.mu.Lock()
	topics := slices.Collect(maps.Keys(w.topics))
	w.mu.Unlock()
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	w.stable, w.err = admin.ListCommittedOffsets(bounded, topics...)
	if ctx.Err() == nil { // do not share an error that only this waiter's cancellation caused
		w.listed = round
	}
	return w.stable, w.err
}
