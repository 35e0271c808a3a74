package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// surveyTimeout is short, as the next survey follows at once.
const surveyTimeout = 5 * time.Second

// Surveyed is what a survey found of one topic. With Err, Partitions may still
// hold some bounds; the others have a Stable of -1.
type Surveyed struct {
	Partitions []Bounds
	Err        error
}

// Survey lists the bounds of any number of topics in four requests to each
// broker. Unlike Logs, it lets no topic's or broker's trouble hide the others.
// End exceeds Stable only for an open transaction.
func (c *Cluster) Survey(ctx context.Context, topics []string) map[string]*Surveyed {
	found := make(map[string]*Surveyed, len(topics))
	describing, cancel := context.WithTimeout(ctx, surveyTimeout)
	details, err := c.admin.ListTopics(describing, topics...)
	cancel()
	for _, topic := range topics {
		found[topic] = &Surveyed{Partitions: make([]Bounds, len(details[topic].Partitions))}
		if err := cmp.Or(err, details[topic].Err); err != nil {
			found[topic].Err = kafkaError(fmt.Sprintf("describe topic %q", topic), err)
		}
		for p := range found[topic].Partitions {
			found[topic].Partitions[p] = Bounds{Start: -1, Stable: -1, End: -1}
		}
	}
	if err != nil {
		return found
	}
	const earliest, latest, uncommitted, committed = -2, -1, 0, 1
	// The end comes before the stable offset, or records produced between the two would look held back.
	failure := cmp.Or(
		c.list(ctx, found, earliest, uncommitted, func(b *Bounds, offset int64) { b.Start = offset }),
		c.list(ctx, found, latest, uncommitted, func(b *Bounds, offset int64) { b.End = offset }),
		c.list(ctx, found, latest, committed, func(b *Bounds, offset int64) { b.Stable = offset }),
		errors.New("its leader gave no offset"),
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
func (c *Cluster) list(ctx context.Context, found map[string]*Surveyed, timestamp int64, isolation int8, set func(*Bounds, int64)) (err error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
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

// Retention is when Kafka may delete a topic's records. Zero is no limit.
type Retention struct {
	Age   time.Duration
	Bytes int64 // per partition
}

// Retentions describes topics in one request. It leaves out those that it cannot.
func (c *Cluster) Retentions(ctx context.Context, topics []string) map[string]Retention {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"cleanup.policy", "retention.ms", "retention.bytes"},
		})
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil
	}
	found := map[string]Retention{}
	for _, resource := range response.Resources {
		settings := map[string]string{}
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				settings[setting.Name] = *setting.Value
			}
		}
		if resource.ErrorCode == 0 {
			found[resource.ResourceName] = parseRetention(settings)
		}
	}
	return found
}

func parseRetention(settings map[string]string) (r Retention) {
	if policy, ok := settings["cleanup.policy"]; ok && !strings.Contains(policy, "delete") {
		return r
	}
	const century = 100 * 365 * 24 * time.Hour // "for ever" is often spelled as the largest number
	if millis, err := strconv.ParseInt(settings["retention.ms"], 10, 64); err == nil && millis >= 0 && millis < century.Milliseconds() {
		r.Age = time.Duration(max(millis, 1)) * time.Millisecond
	}
	if bytes, err := strconv.ParseInt(settings["retention.bytes"], 10, 64); err == nil && bytes >= 0 {
		r.Bytes = max(bytes, 1)
	}
	return r
}

// Peek returns the oldest timestamp of the first few readable records from
// offset on, and the offset of the first. If there are none, it returns the zero
// time and how far that holds. It tells o what the records take in the log.
func (c *Cluster) Peek(ctx context.Context, topic string, partition int32, offset int64, o Observer) (oldest time.Time, at int64, err error) {
	const peekBytes = 16 << 10 // a broker sends the first batch whole in any case
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	var topics kadm.TopicDetails
	if topics, err = c.admin.ListTopics(ctx, topic); err != nil {
		return oldest, offset, err
	}
	detail, ok := topics[topic].Partitions[partition]
	if !ok {
		return oldest, offset, ErrNoTopic
	}
	stored := func(batch kgo.FetchBatchMetrics) { o.Stored(batch.NumRecords, batchHeader+batch.CompressedBytes) }
	for {
		records, next, err := c.fetchOnce(ctx, topics[topic], detail, offset, peekBytes, false, stored)
		if len(records) == 0 {
			if err != nil || next <= offset {
				return oldest, offset, err
			}
			offset = next
			continue
		}
		oldest = time.Now()
		for _, r := range records {
			if r.Timestamp.UnixMilli() > 0 && r.Timestamp.Before(oldest) {
				oldest = r.Timestamp
			}
		}
		return oldest, records[0].Offset, nil
	}
}
