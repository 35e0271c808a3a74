package source

import (
	"context"
	"time"
)

// endsTimeout is short because a commit waits for the answer, and can do without.
const endsTimeout = time.Second

// Ends returns the end offsets of topics by partition, past any open
// transaction. Every topic has an entry, which is empty if Kafka did not say.
func (c *Cluster) Ends(ctx context.Context, topics []string) map[string][]int64 {
	ctx, cancel := context.WithTimeout(ctx, endsTimeout)
	defer cancel()
	listed, _ := c.admin.ListEndOffsets(ctx, topics...) // an outage is for the polls to report
	out := make(map[string][]int64, len(topics))
	for _, topic := range topics {
		ends := make([]int64, len(listed[topic]))
		for p := range ends {
			var err error
			if ends[p], err = listedOffset(listed, topic, p); err != nil {
				ends = nil
				break
			}
		}
		out[topic] = ends
	}
	return out
}
