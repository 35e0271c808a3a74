package source

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/checkpoint"
)

// batchHeader is what Kafka stores for a batch beside its records.
const batchHeader = 61

// Observer is told what a Consumer does, on any goroutine. It must not block.
type Observer interface {
	// Assigned is called after every rebalance, with the partitions that it added, if any.
	Assigned(partitions map[string][]int32)
	Revoked(partitions map[string][]int32)
	Fetched(took time.Duration)
	Throttled(delay time.Duration)
	// Stored reports how many bytes a batch of records takes in Kafka's log.
	Stored(records, bytes int)
	// Passed reports ranges that have been read and hold nothing for a sparse table.
	Passed(ranges []checkpoint.Range)
}

// storedSize is what some fetched records take in Kafka's log.
type storedSize struct{ records, bytes int }

// laneHooks passes what a lane's client does on to the Observers of its Consumers.
type laneHooks struct{ *lane }

var (
	_ kgo.HookBrokerE2E      = laneHooks{}
	_ kgo.HookBrokerThrottle = laneHooks{}
	_ kgo.HookFetchBatchRead = laneHooks{}
)

func (h laneHooks) each(tell func(Observer)) {
	h.reader.mu.Lock()
	defer h.reader.mu.Unlock()
	for s := range h.consumers {
		tell(s.cfg.Observer)
	}
}

func (h laneHooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.Fetch.Int16() && e2e.Err() == nil {
		h.each(func(o Observer) { o.Fetched(e2e.DurationE2E()) })
	}
}

func (h laneHooks) OnBrokerThrottle(_ kgo.BrokerMetadata, delay time.Duration, _ bool) {
	h.each(func(o Observer) { o.Throttled(delay) })
}

func (h laneHooks) OnFetchBatchRead(_ kgo.BrokerMetadata, topic string, _ int32, batch kgo.FetchBatchMetrics) {
	h.storedMu.Lock()
	defer h.storedMu.Unlock()
	was := h.stored[topic]
	h.stored[topic] = storedSize{was.records + batch.NumRecords, was.bytes + batchHeader + batch.CompressedBytes}
}

// takeStored returns the size of a topic's batches that have been fetched since the last call.
func (l *lane) takeStored(topic string) storedSize {
	l.storedMu.Lock()
	defer l.storedMu.Unlock()
	defer delete(l.stored, topic)
	return l.stored[topic]
}
