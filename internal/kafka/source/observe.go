package source

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// batchHeader is what Kafka stores for a batch beside its records.
const batchHeader = 61

// Observer is told what a Consumer does, on franz-go's goroutines. It must not block.
type Observer interface {
	// Assigned is called after every rebalance, with the partitions that it added, if any.
	Assigned(partitions map[string][]int32)
	Revoked(partitions map[string][]int32)
	Fetched(took time.Duration)
	Throttled(delay time.Duration)
	// Stored reports how many bytes a batch of records takes in Kafka's log.
	Stored(records, bytes int)
}

type observerHooks struct{ Observer }

var (
	_ kgo.HookBrokerE2E      = observerHooks{}
	_ kgo.HookBrokerThrottle = observerHooks{}
	_ kgo.HookFetchBatchRead = observerHooks{}
)

func (h observerHooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.Fetch.Int16() && e2e.Err() == nil {
		h.Fetched(e2e.DurationE2E())
	}
}

func (h observerHooks) OnBrokerThrottle(_ kgo.BrokerMetadata, delay time.Duration, _ bool) {
	h.Throttled(delay)
}

func (h observerHooks) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	h.Stored(batch.NumRecords, batchHeader+batch.CompressedBytes)
}
