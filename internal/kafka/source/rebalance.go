package source

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/group"
)

// This file has what a Consumer does in a rebalance, in the order that it happens to a partition.

func (s *Consumer) setRoster(r group.Roster) {
	s.assignee.Store(r.MemberID)
	s.owner.SetRoster(r)
}

// assigned forces a rebalance if this static member has inherited its assignment from before a restart. Kafka does not
// rebalance then, although the topics may have changed, or the restart may have interrupted a hand-over and left
// partitions unowned. It waits a second first, because a rebalance would delay the start of reading.
func (s *Consumer) assigned(_ context.Context, client *kgo.Client, added map[string][]int32) {
	s.cfg.Observer.Assigned(added)
	if self, _ := client.GroupMetadata(); s.assignee.Load() != self {
		time.AfterFunc(time.Second, client.ForceRebalance)
	}
}

// seek replaces the group's offsets with the table's.
func (s *Consumer) seek(ctx context.Context, assigned map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	offsets, err := s.owner.Offsets(ctx)
	if err != nil {
		// An interrupted call is made again for the same partitions. Any other
		// error would leave them unread, so it ends the Consumer.
		if ctx.Err() == nil {
			s.fail(err)
		}
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, partitions := range assigned {
		topic := offsets[name]
		for p := range partitions {
			at, known := topic.Positions[p]
			if !known {
				at = checkpoint.Position{Next: checkpoint.None, Epoch: checkpoint.NoEpoch}
			}
			s.cursors[partitionKey{name, p}] = &checkpoint.Range{
				Topic: name, TopicID: topic.ID, Generation: topic.Generation, Partition: p, Base: at.Next, End: at,
			}
			partitions[p] = kgo.NewOffset().At(max(0, at.Next)).WithEpoch(at.Epoch)
		}
	}
	return assigned, nil
}

func (s *Consumer) revoked(ctx context.Context, _ *kgo.Client, revoked map[string][]int32) {
	if len(revoked) == 0 || s.failed.Err() != nil {
		return
	}
	s.owner.Flush(ctx)
	s.cfg.Observer.Revoked(revoked)
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, partitions := range revoked {
		for _, p := range partitions {
			delete(s.cursors, partitionKey{topic, p})
		}
	}
}

func (s *Consumer) lost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	// If no partition was lost, the group's own error follows, and is more informative.
	if len(lost) > 0 {
		s.fail(errors.New("kafka: the consumer group took this member's partitions away"))
	}
}
