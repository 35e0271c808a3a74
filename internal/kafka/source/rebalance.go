package source

import (
	"context"

	"ingest/checkpoint"
	"ingest/internal/group"
)

// listener is what a Consumer does in a rebalance. It implements group.Listener.
type listener struct{ *Consumer }

func (s listener) SetRoster(r group.Roster) { s.owner.SetRoster(r) }

func (s listener) Fail(err error) { s.fail(err) }

// Assign starts reading partitions at the table's offsets.
func (s listener) Assign(ctx context.Context, added map[string][]int32) {
	defer s.cfg.Assigned()
	defer s.assigned.Store(true)
	if s.cfg.Observer.Assigned(added); len(added) == 0 {
		return
	}
	own, from, err := s.owner.Offsets(ctx)
	if err != nil {
		s.fail(err)
		return
	}
	s.changeCursors(added, func(key partitionKey) {
		topic := own[key.topic]
		at, known := from[key.topic].Positions[key.partition]
		if !known {
			at = checkpoint.Position{Next: checkpoint.None, Epoch: checkpoint.NoEpoch}
		}
		s.cursors[key] = &cursor{Range: checkpoint.Range{
			Topic: key.topic, TopicID: topic.ID, Generation: topic.Generation, Partition: key.partition,
			Base: topic.Next(key.partition), End: at,
		}}
	})
}

// Revoke stops reading partitions, and has what was read of them committed.
func (s listener) Revoke(ctx context.Context, revoked map[string][]int32) {
	if len(revoked) == 0 || s.failed.Err() != nil {
		return
	}
	s.changeCursors(revoked, func(key partitionKey) { delete(s.cursors, key) })
	s.owner.Flush(ctx)
	s.cfg.Observer.Revoked(revoked)
}

// changeCursors calls change for each partition between two polls, and has the Consumer's lane follow.
func (s *Consumer) changeCursors(partitions map[string][]int32, change func(partitionKey)) {
	s.polling.Lock()
	defer s.polling.Unlock()
	s.reader.mu.Lock()
	defer s.reader.mu.Unlock()
	s.mu.Lock()
	for topic, numbers := range partitions {
		for _, p := range numbers {
			change(partitionKey{topic, p})
			delete(s.fed, partitionKey{topic, p})
		}
	}
	s.mu.Unlock()
	s.reportPassed()
	if s.lane == nil {
		s.fed = nil
	}
	// One that has dropped out first empties its inbox.
	if s.lane != nil || len(s.inbox) == 0 {
		s.joinLane()
	}
}
