package source

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// batchHeader is what Kafka stores for a batch beside its records.
const batchHeader = 61

// Observer hears what a Consumer does, on franz-go's goroutines. It must not block.
type Observer interface {
	// Assigned is called after every rebalance, with the partitions that it added, if any.
	Assigned(partitions map[string][]int32)
	Revoked(partitions map[string][]int32)
	Fetched(took time.Duration)
	Throttled(delay time.Duration)
	// Stored tells how much of the log some records take.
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

// lastRead is when a partition's last record was read, and how old it was then.
type lastRead struct {
	at  time.Time
	age time.Duration
}

// noteBacklog takes in a fetch that has records. The caller holds mu.
func (s *Consumer) noteBacklog(key partitionKey, p kgo.FetchPartition) {
	last := p.Records[len(p.Records)-1]
	if last.Offset+1 >= p.LastStableOffset {
		delete(s.unfinished, key)
		return
	}
	now := time.Now()
	s.unfinished[key] = lastRead{now, max(1, now.Sub(last.Timestamp))}
}

// Backlog is zero if the polls so far have left no readable record in Kafka.
// Otherwise it is about the age of the oldest one.
func (s *Consumer) Backlog() (age time.Duration) {
	// What is left of a partition may be only aborted records, which no poll shows.
	const forgetAfter = 5 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, last := range s.unfinished {
		if time.Since(last.at) > forgetAfter {
			delete(s.unfinished, key)
		} else {
			age = max(age, last.age)
		}
	}
	return age
}

// Payload returns the size of the records' keys, values and headers.
func (c *Chunk) Payload() int64 { return c.Bytes - recordOverhead*int64(len(c.Records)) }
