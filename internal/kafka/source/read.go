package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/record"
)

const readBytes = 256 << 10 // of one fetch outside a group

// ErrUnreadable reports offsets that Kafka no longer has, or that an open transaction holds back.
var ErrUnreadable = errors.New("the records cannot be read")

// BatchTooLarge reports a batch, at the offsets [From, To), that decompresses to more than the limit.
type BatchTooLarge struct {
	error
	From, To int64
}

func (b *BatchTooLarge) Unwrap() error { return b.error }

// Read visits the committed records of one partition in [from, to), outside any
// group. id, unless empty, must be the topic's.
func (c *Cluster) Read(ctx context.Context, topic, id string, partition int32, from, to int64, visit func(*record.Record) error) error {
	details, detail, err := c.describe(ctx, topic, id, partition)
	if err != nil {
		return err
	}
	for from < to {
		fetched, next, err := c.fetchOnce(ctx, details, detail, from, fetchOptions{size: readBytes})
		if errors.Is(err, kerr.OffsetOutOfRange) || err == nil && next <= from {
			err = ErrUnreadable
		}
		if err != nil {
			return kafkaError(fmt.Sprintf("read topic %q partition %d", topic, partition), err)
		}
		for _, r := range fetched {
			if r.Offset < to {
				if err := visit(r); err != nil {
					return err
				}
			}
		}
		from = next
	}
	return nil
}

// Fetcher reads single records. It keeps each partition's last fetch, which the
// next record is likely to be in.
type Fetcher struct {
	cluster *Cluster
	last    map[[2]string]map[int32][]*record.Record // by topic and its ID
}

// Fetcher returns a Fetcher for one goroutine and a short while.
func (c *Cluster) Fetcher() *Fetcher {
	return &Fetcher{c, map[[2]string]map[int32][]*record.Record{}}
}

// Record returns the record at an offset, or ErrUnreadable.
func (f *Fetcher) Record(ctx context.Context, topic, id string, partition int32, offset int64) (*record.Record, error) {
	key := [2]string{topic, id}
	at := func(r *record.Record) bool { return r.Offset == offset }
	if !slices.ContainsFunc(f.last[key][partition], at) {
		details, detail, err := f.cluster.describe(ctx, topic, id, partition)
		if err != nil {
			return nil, err
		}
		records, _, err := f.cluster.fetchOnce(ctx, details, detail, offset, fetchOptions{size: readBytes})
		if err != nil && !errors.Is(err, kerr.OffsetOutOfRange) {
			return nil, kafkaError(fmt.Sprintf("read topic %q partition %d", topic, partition), err)
		}
		if f.last[key] == nil {
			f.last[key] = map[int32][]*record.Record{}
		}
		f.last[key][partition] = records
	}
	i := slices.IndexFunc(f.last[key][partition], at)
	if i < 0 {
		return nil, ErrUnreadable
	}
	return f.last[key][partition][i].Clone(), nil
}

// describe returns ErrUnreadable if the partition is gone, or is another topic's of the same name.
func (c *Cluster) describe(ctx context.Context, topic, id string, partition int32) (kadm.TopicDetail, kadm.PartitionDetail, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topics, err := c.admin.ListTopics(ctx, topic)
	detail, ok := topics[topic].Partitions[partition]
	if err = cmp.Or(err, topics[topic].Err); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = kafkaError(fmt.Sprintf("describe topic %q", topic), err)
	} else if !ok || replaced(id, topicID(topics[topic].ID)) {
		err = ErrUnreadable
	}
	return topics[topic], detail, err
}

// Peek returns the oldest timestamp among the first few readable records from offset on, and the offset of the first. If
// there are none, it returns the zero time and the offset up to which the log is known to be empty. It reports the
// records' stored size to o.
func (c *Cluster) Peek(
	ctx context.Context, topic string, partition int32, offset int64, o Observer,
) (oldest time.Time, at int64, err error) {
	const peekBytes = 16 << 10
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	details, detail, err := c.describe(ctx, topic, "", partition)
	if err != nil {
		return oldest, offset, err
	}
	stored := func(batch kgo.FetchBatchMetrics) { o.Stored(batch.NumRecords, batchHeader+batch.CompressedBytes) }
	records, at, err := c.firstRecords(ctx, details, detail, offset, math.MaxInt64, fetchOptions{size: peekBytes, onBatch: stored})
	if len(records) == 0 {
		return oldest, at, err
	}
	oldest = time.Now()
	for _, r := range records {
		if r.Timestamp.UnixMilli() > 0 && r.Timestamp.Before(oldest) {
			oldest = r.Timestamp
		}
	}
	return oldest, records[0].Offset, nil
}

// firstRecords fetches from offset on, until it gets records or reaches end or the end of the log. It also returns the
// offset up to which it found no records.
func (c *Cluster) firstRecords(
	ctx context.Context, topic kadm.TopicDetail, p kadm.PartitionDetail, offset, end int64, f fetchOptions,
) ([]*record.Record, int64, error) {
	for offset < end {
		records, next, err := c.fetchOnce(ctx, topic, p, offset, f)
		if err != nil || len(records) > 0 || next <= offset {
			return records, offset, err
		}
		offset = next
	}
	return nil, offset, nil
}

// fetchOptions configures a fetch outside a consumer group.
type fetchOptions struct {
	size    int32 // in bytes; a larger first batch is still returned whole
	markers bool  // return transaction markers too
	aborted bool  // return the records of aborted transactions too
	onBatch func(kgo.FetchBatchMetrics)
}

// fetchOnce asks a partition's leader for committed records, and returns them
// with the offset to ask for next.
func (c *Cluster) fetchOnce(
	ctx context.Context, topic kadm.TopicDetail, p kadm.PartitionDetail, offset int64, f fetchOptions,
) ([]*record.Record, int64, error) {
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel, request.MaxBytes = 1, f.size
	request.Topics = []kmsg.FetchRequestTopic{fetchRequestTopic(topic, p.Partition, offset, f.size)}
	isolation := kgo.ReadCommitted()
	if f.aborted {
		request.IsolationLevel, isolation = 0, kgo.ReadUncommitted()
	}
	response, err := request.RequestWith(ctx, c.client.Broker(int(p.Leader)))
	if err != nil {
		return nil, offset, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil, offset, errors.New("the broker's answer lacks the partition")
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		KeepControlRecords: f.markers, Offset: offset, IsolationLevel: isolation, Topic: topic.Topic, Partition: p.Partition,
	}, &response.Topics[0].Partitions[0], boundedDecompressor{decompressorOf(c.client), new(fetchGauge)}, f.onBatch)
	if errors.Is(fetched.Err, errFetchFull) { // the fetch held only aborted records
		return nil, next, nil
	}
	if batch, ok := errors.AsType[*kgo.ErrDecompressTooLarge](fetched.Err); ok {
		fetched.Err = &BatchTooLarge{batch, batch.Offset, batch.NextOffset}
	}
	records := make([]*record.Record, len(fetched.Records))
	for i, r := range fetched.Records {
		records[i] = new(recordOf(r))
	}
	return records, next, fetched.Err
}

func fetchRequestTopic(topic kadm.TopicDetail, partition int32, offset int64, size int32) kmsg.FetchRequestTopic {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, size
	t := kmsg.NewFetchRequestTopic()
	t.Topic, t.TopicID, t.Partitions = topic.Topic, topic.ID, []kmsg.FetchRequestTopicPartition{p}
	return t
}
