package source

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"ingest/checkpoint"
)

// Log is what Kafka holds of one topic.
type Log struct {
	Topic      string
	ID         string // empty if the brokers have no topic IDs
	Partitions []Bounds
}

// Bounds are the offsets that delimit one partition.
type Bounds struct {
	Start int64
	// Stable is the last stable offset, up to which a read-committed consumer can read. An open transaction holds it below End.
	Stable int64
	End    int64
	// epoch is the leader epoch, or negative if the brokers have none.
	epoch int32
}

// Logs describes topics, in their order.
func (c *Cluster) Logs(ctx context.Context, topics []string) ([]Log, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found := c.survey(ctx, topics, requestTimeout)
	logs := make([]Log, len(topics))
	for i, topic := range topics {
		if logs[i] = found[topic].Log; found[topic].Err != nil {
			return nil, found[topic].Err
		}
	}
	return logs, nil
}

// Lag counts the offsets of one partition that are readable and not in the table.
func (l Log) Lag(at checkpoint.Topic, partition int32) int64 {
	return l.Partitions[partition].after(at.Next(partition))
}

// after counts the readable offsets from next on.
func (b Bounds) after(next int64) int64 { return max(0, b.Stable-max(next, b.Start)) }

// Lag counts the offsets of all logs that are readable and not in the table.
func Lag(logs []Log, at checkpoint.Offsets) (total int64) {
	for _, log := range logs {
		for p := range log.Partitions {
			total += log.Lag(at[log.Topic], int32(p))
		}
	}
	return total
}

// Covered counts the offsets of ranges that were readable in logs.
func Covered(logs []Log, ranges []checkpoint.Range) (total int64) {
	for _, log := range logs {
		for _, r := range ranges {
			if r.Topic == log.Topic && int(r.Partition) < len(log.Partitions) {
				total += max(0, min(r.End.Next, log.Partitions[r.Partition].Stable)-max(r.Base, 0))
			}
		}
	}
	return total
}

// topicID spells an ID as Kafka's own tools do.
func topicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// replaced reports whether two IDs prove that a topic was re-created.
func replaced(recorded, current string) bool {
	return recorded != "" && current != "" && recorded != current
}

// Replaces reports whether the log is of another topic than the one in which a table has its position.
func (l Log) Replaces(at checkpoint.Topic) bool { return replaced(at.ID, l.ID) }

// endsTimeout is short because a commit waits for the answer, and can do without.
const endsTimeout = time.Second

// Ends returns the end offsets of topics by partition, past any open
// transaction. Every topic has an entry, which is empty if Kafka did not say.
func (c *Cluster) Ends(ctx context.Context, topics []string) map[string][]int64 {
	ctx, cancel := context.WithTimeout(ctx, endsTimeout)
	defer cancel()
	listed, _ := c.admin.ListEndOffsets(ctx, topics...) // the polls report an outage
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

func listedOffset(listed kadm.ListedOffsets, topic string, partition int) (int64, error) {
	got, ok := listed.Lookup(topic, int32(partition))
	if got.Err == nil && (!ok || got.Offset < 0) {
		got.Err = errNoOffset
	}
	if got.Err != nil {
		return 0, kafkaError(fmt.Sprintf("list offsets of topic %q partition %d", topic, partition), got.Err)
	}
	return got.Offset, nil
}
