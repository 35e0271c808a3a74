package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/retry"
)

const (
	topicPartitions = 8
	requestTimeout  = 10 * time.Second
	// watchPeriod is how often the topic is checked for having been recreated or given more partitions.
	watchPeriod = 30 * time.Second
	// Parts start below Kafka's default limit of 1 MiB, and halve whenever the topic refuses one.
	largestPart, smallestPart = 512 << 10, 1 << 10
)

// Denied is an error that makes the control topic unusable until an operator acts.
type Denied struct{ reason string }

func (d *Denied) Error() string { return d.reason }

// ErrOff is the Denied for a config without a control topic.
var ErrOff error = &Denied{"kafka.control_topic is off"}

// Topic is the control topic, which all tables of a process share. It is not
// touched, or even created, until a table has several members.
type Topic struct {
	name    string
	admin   *kadm.Client
	options []kgo.Opt

	// opening is a lock that a context can give up on. It guards the rest, and orders the changes to a connection's partitions.
	opening chan struct{}
	conn    *connection
	// partBytes is the size of the next connection's parts.
	partBytes int
}

// connection is one client of the topic. Its first error ends it and all its links.
type connection struct {
	client     *kgo.Client
	id         kadm.TopicID
	partitions int
	partBytes  int
	ctx        context.Context
	fail       context.CancelCauseFunc
	running    sync.WaitGroup

	mu    sync.Mutex
	links map[int32][]*Link // guarded by mu; the slices are replaced, never changed
}

// NewTopic returns the topic of that name, which is empty for none.
func NewTopic(name string, admin *kadm.Client, options []kgo.Opt) *Topic {
	return &Topic{name: name, admin: admin, options: options, opening: make(chan struct{}, 1), partBytes: largestPart}
}

// Close ends all links.
func (t *Topic) Close() {
	t.opening <- struct{}{}
	defer t.unlock()
	t.disconnect()
}

func (t *Topic) unlock() { <-t.opening }

func (t *Topic) disconnect() {
	if c := t.conn; c != nil {
		c.fail(kgo.ErrClientClosed)
		c.running.Wait()
		if t.conn = nil; tooLarge(context.Cause(c.ctx)) {
			t.partBytes = max(c.partBytes/2, smallestPart)
		}
	}
}

func tooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

func (t *Topic) connect(ctx context.Context) (*connection, error) {
	if t.conn != nil && t.conn.ctx.Err() == nil {
		return t.conn, nil
	}
	t.disconnect()
	detail, err := t.describe(ctx)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		if err = t.create(ctx); err == nil {
			detail, err = t.describe(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	c := &connection{id: detail.ID, partitions: len(detail.Partitions), partBytes: t.partBytes, links: map[int32][]*Link{}}
	c.client, err = kgo.NewClient(append(slices.Clip(t.options),
		kgo.DefaultProduceTopic(t.name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// A message that is lost is sent again, and one that is doubled does no harm.
		kgo.DisableIdempotentWrite(),
		kgo.RequiredAcks(kgo.LeaderAck()),
		kgo.RecordDeliveryTimeout(requestTimeout),
		kgo.MaxBufferedRecords(maxMessageBytes/smallestPart),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(int32(c.partBytes+recordOverhead)),

		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{}),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.FetchMaxWait(250*time.Millisecond), // a partition added later waits for the fetch that is under way
		kgo.FetchMaxBytes(4<<20),
		kgo.MaxDecompressBatchBytes(16<<20),
		kgo.MetadataMinAge(250*time.Millisecond),
	)...)
	if err != nil {
		return nil, err
	}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.running.Go(c.read)
	c.running.Go(func() { t.watch(c) })
	t.conn = c
	return c, nil
}

// recordOverhead covers a part's key, and Kafka's framing.
const recordOverhead = 512

func (t *Topic) describe(ctx context.Context) (kadm.TopicDetail, error) {
	details, err := t.admin.ListTopics(ctx, t.name)
	if detail := details[t.name]; err == nil {
		if detail.Err == nil && len(detail.Partitions) == 0 {
			return detail, kerr.LeaderNotAvailable
		}
		return detail, detail.Err
	}
	return kadm.TopicDetail{}, err
}

func (t *Topic) create(ctx context.Context) error {
	brokers, err := t.admin.ListBrokers(ctx)
	if err != nil {
		return err
	}
	// Retention is short, as only the last few seconds are ever read. The replication factor is explicit, because with the
	// brokers' default of 1 the topic would fail whenever one broker does.
	settings := map[string]*string{"cleanup.policy": new("delete"), "retention.ms": new("3600000"), "segment.ms": new("600000")}
	_, err = t.admin.CreateTopic(ctx, topicPartitions, int16(min(len(brokers), 3)), settings, t.name)
	if refusal, is := errors.AsType[*kerr.Error](err); is && !refusal.Retriable && !errors.Is(err, kerr.TopicAlreadyExists) {
		return &Denied{fmt.Sprintf("cannot create the control topic %q (%s): create it, "+
			"or grant this user the ACL Create on it", t.name, refusal.Message)}
	} else if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

// classify turns an error that no retry can fix into a Denied.
func (t *Topic) classify(err error, partBytes int) error {
	refusal, is := errors.AsType[*kerr.Error](err)
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return &Denied{fmt.Sprintf("this user may not use the control topic %q: grant it the ACLs Read and Write on that topic", t.name)}
	case tooLarge(err) && partBytes > smallestPart, !is, refusal.Retriable, errors.Is(err, kerr.OffsetOutOfRange):
		return err
	}
	return &Denied{fmt.Sprintf("cannot use the control topic %q: %v", t.name, err)}
}

// watch ends a connection whose topic has changed, since members must agree on its partitions.
func (t *Topic) watch(c *connection) {
	defer c.client.Close()
	for retry.Sleep(c.ctx, watchPeriod) {
		detail, err := t.describe(c.ctx)
		if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && (detail.ID != c.id || len(detail.Partitions) != c.partitions) {
			c.fail(errors.New("the control topic has changed"))
		}
	}
}

// read hands each record to the links that listen for it.
func (c *connection) read() {
	for c.ctx.Err() == nil {
		fetches := c.client.PollFetches(c.ctx)
		fetches.EachError(func(_ string, _ int32, err error) {
			if _, lost := errors.AsType[*kgo.ErrDataLoss](err); !lost {
				c.fail(err)
			}
		})
		fetches.EachRecord(func(r *kgo.Record) {
			c.mu.Lock()
			links := c.links[r.Partition]
			c.mu.Unlock()
			for _, l := range links {
				if string(r.Key) == l.address {
					l.deliver(r.Value)
				}
			}
		})
	}
}
