package metrics

import (
	"time"

	"ingest/internal/kafka/source"
)

var _ source.Observer = (*Table)(nil)

// Assigned notes a rebalance, and the partitions that it brought.
func (t *Table) Assigned(partitions map[string][]int32) {
	now := t.lock()
	defer t.mu.Unlock()
	t.totals.counts[rebalances] += oneIf(t.joined)
	t.joined, t.regrouped = true, true
	t.recovered(now)
	for topic, numbers := range partitions {
		for _, number := range numbers {
			t.partition(topic, number).ours = true
		}
	}
}

// Revoked notes partitions that another member takes over.
func (t *Table) Revoked(partitions map[string][]int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for topic, numbers := range partitions {
		for _, number := range numbers {
			p := t.partition(topic, number)
			p.ours, p.buffered, p.reached = false, nil, -1
			p.forget()
		}
	}
}

// Fetched times a fetch.
func (t *Table) Fetched(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observe(fetchTime, took.Seconds(), 1)
}

// Throttled counts a broker's delay.
func (t *Table) Throttled(delay time.Duration) { t.add(throttledSeconds, delay.Seconds()) }

// Stored notes how many bytes some fetched records take in Kafka's log.
func (t *Table) Stored(records, bytes int) {
	t.storedRecords.Add(int64(records))
	t.storedBytes.Add(int64(bytes))
}
