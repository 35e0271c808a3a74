package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// surveyTimeout is short, as the next survey follows at once.
const surveyTimeout = 5 * time.Second

var errNoOffset = errors.New("its leader gave no offset")

// Surveyed is what a survey found of one topic. With Err, Partitions may still
// hold some bounds; the others have a Stable of -1.
type Surveyed struct {
	Log
	Err error
}

// Survey lists the bounds of any number of topics in four requests to each broker. Unlike Logs, it still reports the other
// topics when one topic or broker fails. End exceeds Stable only if a transaction is open.
func (c *Cluster) Survey(ctx context.Context, topics []string) map[string]*Surveyed {
	return c.survey(ctx, topics, surveyTimeout)
}

// survey is Survey with a timeout for each request.
func (c *Cluster) survey(ctx context.Context, topics []string, timeout time.Duration) map[string]*Surveyed {
	found := make(map[string]*Surveyed, len(topics))
	describing, cancel := context.WithTimeout(ctx, timeout)
	details, err := c.admin.ListTopics(describing, topics...)
	cancel()
	for _, topic := range topics {
		detail := details[topic]
		s := &Surveyed{Log: Log{Topic: topic, ID: topicID(detail.ID)}}
		if found[topic] = s; errors.Is(detail.Err, kerr.UnknownTopicOrPartition) {
			s.Err = fmt.Errorf("%w %q: create it, or correct its name", ErrNoTopic, topic)
		} else if err := cmp.Or(err, detail.Err); err != nil {
			s.Err = kafkaError(fmt.Sprintf("describe topic %q", topic), err)
		}
		for p := range int32(len(detail.Partitions)) {
			s.Partitions = append(s.Partitions, Bounds{Start: -1, Stable: -1, End: -1, epoch: detail.Partitions[p].LeaderEpoch})
		}
	}
	const earliest, latest, uncommitted, committed = -2, -1, 0, 1
	// List the end before the stable offset, or records produced in between would look like an open transaction.
	failure := cmp.Or(
		c.list(ctx, timeout, found, earliest, uncommitted, func(b *Bounds, offset int64) { b.Start = offset }),
		c.list(ctx, timeout, found, latest, uncommitted, func(b *Bounds, offset int64) { b.End = offset }),
		c.list(ctx, timeout, found, latest, committed, func(b *Bounds, offset int64) { b.Stable = offset }),
		errNoOffset,
	)
	for topic, s := range found {
		for p, b := range s.Partitions {
			if min(b.Start, b.Stable, b.End) < 0 {
				s.Partitions[p].Stable = -1
				s.Err = kafkaError(fmt.Sprintf("list offsets of topic %q partition %d", topic, p), failure)
			}
			s.Partitions[p].End = max(b.End, b.Stable)
		}
	}
	return found
}

// list asks for one bound of all partitions, and returns some failure if there were any.
func (c *Cluster) list(
	ctx context.Context, timeout time.Duration, found map[string]*Surveyed, timestamp int64, isolation int8, set func(*Bounds, int64),
) (err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	for name, s := range found {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for p := range s.Partitions {
			partition := kmsg.NewListOffsetsRequestTopicPartition()
			partition.Partition, partition.Timestamp = int32(p), timestamp
			topic.Partitions = append(topic.Partitions, partition)
		}
		if len(topic.Partitions) > 0 {
			request.Topics = append(request.Topics, topic)
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}
	for _, shard := range c.client.RequestSharded(ctx, request) {
		if shard.Err != nil {
			err = shard.Err
			continue
		}
		for _, topic := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, p := range topic.Partitions {
				if s := found[topic.Topic]; p.ErrorCode != 0 {
					err = kerr.ErrorForCode(p.ErrorCode)
				} else if s != nil && p.Partition >= 0 && int(p.Partition) < len(s.Partitions) {
					set(&s.Partitions[p.Partition], p.Offset)
				}
			}
		}
	}
	return err
}
