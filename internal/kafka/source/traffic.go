package source

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/record"
)

// OldestAfter returns the lowest timestamp among each partition's next committed
// record after from. It is zero if there is no such record.
func (c *Cluster) OldestAfter(ctx context.Context, logs []Log, from checkpoint.Offsets) (oldest time.Time, err error) {
	err = c.eachNext(ctx, logs, from, func(records []*record.Record) {
		if first := records[0].Timestamp; oldest.IsZero() || first.Before(oldest) {
			oldest = first
		}
	})
	return oldest, err
}

// eachNext calls visit, for one partition at a time, with the first few committed records after from.
func (c *Cluster) eachNext(ctx context.Context, logs []Log, from checkpoint.Offsets, visit func([]*record.Record)) error {
	const probeBytes = 32 << 10
	var topics []string
	for _, log := range logs {
		if Lag([]Log{log}, from) > 0 {
			topics = append(topics, log.Topic)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	details, err := c.admin.ListTopics(ctx, topics...)
	if err != nil {
		return kafkaError("describe topics", err)
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, log := range logs {
		for i, b := range log.Partitions {
			key, topic := partitionKey{log.Topic, int32(i)}, details[log.Topic]
			group.Go(func() error {
				offset := max(from[key.topic].Next(key.partition), b.Start)
				options := fetchOptions{size: probeBytes}
				records, _, err := c.firstRecords(ctx, topic, topic.Partitions[key.partition], offset, b.Stable, options)
				if err != nil {
					return fetchError(key, err)
				}
				if len(records) > 0 {
					mu.Lock()
					defer mu.Unlock()
					visit(records)
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// lastOffsets returns, for every partition, the position that is each offsets before its last stable offset.
func lastOffsets(logs []Log, each int64) (from checkpoint.Offsets) {
	for _, log := range logs {
		positions := map[int32]checkpoint.Position{}
		for p, b := range log.Partitions {
			positions[int32(p)] = checkpoint.Position{Next: max(b.Start, b.Stable-each), Epoch: checkpoint.NoEpoch}
		}
		from = from.Move(log.Topic, log.ID, positions)
	}
	return from
}

// Traffic is how many offsets were produced between two Kafka timestamps.
type Traffic struct {
	Offsets  int64
	From, To time.Time
}

// Traffic measures the hour up to the logs' newest record, or a longer time if
// that has few. Offsets is zero if the logs are empty.
func (c *Cluster) Traffic(ctx context.Context, logs []Log) (t Traffic, err error) {
	const enough = 100
	// The very last offset may be a transaction's marker.
	err = c.eachNext(ctx, logs, lastOffsets(logs, 2), func(records []*record.Record) {
		if last := records[len(records)-1].Timestamp; last.After(t.To) {
			t.To = last
		}
	})
	if err != nil || t.To.IsZero() {
		return t, err
	}
	if now := time.Now(); t.To.After(now) {
		t.To = now // one producer's clock must not hide the others' records
	}
	for _, window := range []time.Duration{time.Hour, 24 * time.Hour, 30 * 24 * time.Hour} {
		start := t.To.Add(-window)
		from, err := c.Resolve(ctx, logs, config.Start{Time: start})
		if err != nil {
			return t, err
		}
		if t.Offsets = Lag(logs, from); t.Offsets == Lag(logs, nil) || t.Offsets >= enough {
			// If the log began or resumed within the window, measure from its first record there.
			t.From, err = c.OldestAfter(ctx, logs, from)
			return t, err
		}
		t.From = start
	}
	return t, nil
}
