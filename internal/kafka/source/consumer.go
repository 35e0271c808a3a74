package source

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/checkpoint"
	"ingest/internal/group"
)

// maxBatchBytes is the most that one Kafka batch may decompress to.
const maxBatchBytes = 128 << 20

// ErrGroupTaken reports a group whose members write another table of the same name.
var ErrGroupTaken = errors.New("kafka: the table's consumer group is in use for another table of the same name: " +
	"if this lasts, give this deployment its own kafka.group")

// Owner is whom a Consumer reads for. It decides where reading starts.
type Owner interface {
	// Offsets returns where to read from, fresh, when partitions are assigned.
	Offsets(context.Context) (checkpoint.Offsets, error)
	// TombstonesExpired reports whether a record that compaction has removed from a topic may be a loss.
	TombstonesExpired(topic string) bool
	// SetRoster is called in each rebalance, before Flush. It must not block.
	SetRoster(group.Roster)
	// Flush commits all that was delivered, before partitions are given up.
	Flush(context.Context)
}

// ConsumerConfig says what a Consumer reads, and in which group.
type ConsumerConfig struct {
	Table      string
	TableUUID  string
	Topics     []string
	InstanceID string
	// Interval is the checkpoint interval. Heartbeats and fetch waits are tuned to handle a rebalance within a fraction of it.
	Interval time.Duration
	// Memory returns the bytes that the owner may hold. Polls and chunks are sized to a fraction of it.
	Memory   func() int64
	Observer Observer
	Log      *slog.Logger
}

func (cfg ConsumerConfig) pollBytes() int64  { return min(cfg.Memory()/8, 16<<20) }
func (cfg ConsumerConfig) chunkBytes() int64 { return min(max(cfg.Memory()/64, 32<<10), 1<<20) }

// Consumer reads a table's topics as a member of its consumer group. The group
// only shares out partitions: reading always starts at the table's offsets.
//
// Its first error is final. By default franz-go would rewind or skip and carry on. Here the owner closes the Consumer
// instead, and Cluster.Gaps decides whether anything was lost.
type Consumer struct {
	cfg     ConsumerConfig
	owner   Owner
	cluster *Cluster
	client  *kgo.Client
	memory  *fetchMemory
	failed  context.Context
	fail    context.CancelCauseFunc
	// assignee is the member ID that the last assignment was made for.
	assignee atomic.Value

	mu sync.Mutex
	// cursors, guarded by mu, hold for each assigned partition the empty range
	// that its next records extend.
	cursors map[partitionKey]*checkpoint.Range
	// lastSeen, guarded by mu, holds the cursors as SkipEmpty last saw them.
	lastSeen map[partitionKey]checkpoint.Range
	// unfinished, guarded by mu, holds the partitions whose last fetch left readable records in Kafka.
	unfinished map[partitionKey]lastRead
}

type partitionKey struct {
	topic     string
	partition int32
}

func put[V any](m map[string]map[int32]V, key partitionKey, value V) {
	if m[key.topic] == nil {
		m[key.topic] = map[int32]V{}
	}
	m[key.topic][key.partition] = value
}

// Join joins the table's group. The caller must Close the Consumer.
func (c *Cluster) Join(cfg ConsumerConfig, owner Owner) (*Consumer, error) {
	s := &Consumer{
		cfg: cfg, owner: owner, cluster: c, memory: newFetchMemory(&c.pools),
		cursors:    map[partitionKey]*checkpoint.Range{},
		lastSeen:   map[partitionKey]checkpoint.Range{},
		unfinished: map[partitionKey]lastRead{},
	}
	s.failed, s.fail = context.WithCancelCause(context.Background())
	decompressor, err := newDecompressor(s.memory)
	if err != nil {
		return nil, err
	}
	limit := s.memory.fetchLimit(cfg.pollBytes() / 4) // the number of brokers is not known yet
	options := append(slices.Clip(c.options),
		kgo.ConsumerGroup(c.Group(cfg.Table)),
		kgo.ConsumeTopics(cfg.Topics...),
		kgo.Balancers(group.NewBalancer(cfg.Table, cfg.TableUUID, s.setRoster)),
		kgo.SessionTimeout(c.cfg.SessionTimeout),
		kgo.HeartbeatInterval(min(max(cfg.Interval/4, 100*time.Millisecond), c.cfg.SessionTimeout/3, 3*time.Second)),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.AdjustFetchOffsetsFn(s.seek),
		kgo.OnPartitionsAssigned(s.assigned),
		kgo.OnPartitionsRevoked(s.revoked),
		kgo.OnPartitionsLost(s.lost),

		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Markers move the position past aborted records, so that lag reaches zero.
		kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.MetadataMaxAge(30*time.Second), // how soon added partitions are seen
		kgo.MetadataMinAge(time.Second),
		// A partition assigned later waits for the fetch that is under way.
		kgo.FetchMaxWait(min(max(cfg.Interval/2, 500*time.Millisecond), 2*time.Second)),

		kgo.FetchMaxBytes(limit),
		kgo.FetchMaxPartitionBytes(limit),
		kgo.WithDecompressor(decompressor),
		kgo.WithPools(s.memory),
		kgo.WithHooks(s.memory, &outageLog{log: cfg.Log}, observerHooks{cfg.Observer}),
	)
	if cfg.InstanceID != "" {
		options = append(options, kgo.InstanceID(cfg.InstanceID))
	}
	s.client, err = kgo.NewClient(options...)
	return s, err
}

// Close stops reading. A static member keeps its place in the group.
func (s *Consumer) Close() {
	s.fail(kgo.ErrClientClosed)
	s.client.CloseAllowingRebalance()
}

// Poll waits for records, at most limit of them unless that is 0, and hands
// them to deliver in chunks. No partition is revoked
// meanwhile. Records that precede an error are delivered before it is returned.
func (s *Consumer) Poll(ctx context.Context, limit int, deliver func([]Chunk) error) error {
	if s.failed.Err() != nil {
		return context.Cause(s.failed)
	}
	polling, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.failed, cancel)()
	fetches := s.client.PollRecords(polling, limit)
	defer s.client.AllowRebalance()

	size := s.memory.fetchLimit(s.cfg.pollBytes() / int64(max(1, len(s.client.DiscoveredBrokers()))))
	s.client.UpdateFetchMaxBytes(size, size)

	if err := deliver(s.cut(fetches)); err != nil {
		return err
	}
	if s.failed.Err() != nil {
		return context.Cause(s.failed)
	}
	return ctx.Err()
}

func (s *Consumer) cut(fetches kgo.Fetches) []Chunk {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := chunker{size: s.cfg.chunkBytes()}
	// After an error franz-go may have moved the partition's position, so
	// whatever else this poll holds for it does not continue its range.
	broken := map[partitionKey]bool{}
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, p := range topic.Partitions {
				if _, rewound := errors.AsType[*kgo.ErrDataLoss](p.Err); rewound {
					broken[partitionKey{topic.Topic, p.Partition}] = true
				}
			}
		}
	}
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, p := range topic.Partitions {
				key := partitionKey{topic.Topic, p.Partition}
				switch cursor := s.cursors[key]; {
				case len(p.Records) == 0 || broken[key]:
				case cursor == nil:
					s.fail(fmt.Errorf("kafka: records of topic %q partition %d, which is not assigned", key.topic, key.partition))
				case replaced(cursor.TopicID, topicID(topic.TopicID)):
					s.fail(fmt.Errorf("kafka: topic %q has another ID than the table recorded", key.topic))
				case p.Records[0].Offset < cursor.Base:
					s.fail(fmt.Errorf("kafka: topic %q partition %d went back from offset %d to %d",
						key.topic, key.partition, cursor.Base, p.Records[0].Offset))
				case s.owner.TombstonesExpired(key.topic):
					s.noteBacklog(key, p)
					if err := s.addUntilHole(&c, cursor, p.Records); err != nil {
						broken[key] = true
						s.fail(err)
					}
				default:
					s.noteBacklog(key, p)
					c.add(cursor, p.Records)
				}
				if p.Err != nil && !errors.Is(p.Err, context.Canceled) && !errors.Is(p.Err, context.DeadlineExceeded) {
					s.fail(fetchError(key, p.Err))
				}
			}
		}
	}
	c.cut()
	return c.chunks
}

func fetchError(key partitionKey, err error) error {
	if errors.Is(err, kerr.InconsistentGroupProtocol) {
		return ErrGroupTaken
	}
	if key.topic == "" {
		return kafkaError("consume", err)
	}
	if _, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		return &checkpoint.Halt{
			Cause: fmt.Sprintf("topic %q partition %d has a batch that decompresses to more than %d MiB: %v",
				key.topic, key.partition, maxBatchBytes>>20, err),
			Remedy: "move past it with `ingest offsets set`, and produce its records again in smaller batches",
		}
	}
	return kafkaError(fmt.Sprintf("fetch topic %q partition %d", key.topic, key.partition), err)
}

// Behind reports whether an assigned partition has yet to be read up to the
// stable offsets of logs. It is true until there is an assignment.
func (s *Consumer) Behind(logs []Log) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, log := range logs {
		for p, b := range log.Partitions {
			if cursor := s.cursors[partitionKey{log.Topic, int32(p)}]; cursor != nil && b.after(cursor.Base) > 0 {
				return true
			}
		}
	}
	return len(s.cursors) == 0
}

// Publish commits the table's offsets for the assigned partitions to the
// group. Only lag tools read them.
func (s *Consumer) Publish(ctx context.Context, offsets checkpoint.Offsets) (err error) {
	commit := map[string]map[int32]kgo.EpochOffset{}
	s.mu.Lock()
	for key := range s.cursors {
		if p, ok := offsets[key.topic].Positions[key.partition]; ok {
			put(commit, key, kgo.EpochOffset{Epoch: p.Epoch, Offset: p.Next})
		}
	}
	s.mu.Unlock()
	onDone := func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, sendErr error) {
		if err = sendErr; err != nil {
			return
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode != 0 {
					err = kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
	}
	s.client.CommitOffsetsSync(ctx, commit, onDone)
	return err
}
