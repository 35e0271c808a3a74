package source

import (
	"context"
	"math"

	"ingest/checkpoint"
)

// SkipEmpty advances assigned partitions past offsets that polls never show: batches that compaction has emptied, and
// aborted records whose marker is behind an open transaction. It delivers those ranges as a chunk without records.
// Otherwise a log that ends in such offsets would lag for ever, and their expiry would look like data loss.
//
// It is called now and then between polls, and looks only at partitions that have not moved since the last call.
func (s *Consumer) SkipEmpty(ctx context.Context, deliver func([]Chunk) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The error is ignored, since the polls report an outage.
	stable, _ := s.cluster.admin.ListCommittedOffsets(ctx, s.cfg.Topics...)

	// A revoke flushes and then takes the lock. If it overtakes the delivery,
	// the range is committed late or refused as stale; it holds no rows either way.
	var behind []checkpoint.Range
	s.mu.Lock()
	for key, cursor := range s.cursors {
		end, ok := stable.Lookup(key.topic, key.partition)
		if ok && end.Err == nil && max(cursor.Base, 0) < end.Offset && s.lastSeen[key] == *cursor {
			behind = append(behind, *cursor)
		}
		s.lastSeen[key] = *cursor
	}
	s.mu.Unlock()

	var chunk Chunk
	for _, r := range behind {
		key := partitionKey{r.Topic, r.Partition}
		next := s.cluster.afterEmpty(ctx, key, max(r.Base, 0), true)
		if next > max(r.Base, 0) && s.owner.TombstonesExpired(r.Topic) {
			hole, err := s.cluster.firstHole(ctx, key, max(r.Base, 0), next)
			if err == nil && hole < next {
				s.fail(errHole)
			}
			next = hole
		}
		s.mu.Lock()
		if cursor := s.cursors[key]; next > max(r.Base, 0) && cursor != nil && *cursor == r {
			cursor.End = checkpoint.Position{Next: next, Epoch: checkpoint.NoEpoch}
			chunk.Ranges = append(chunk.Ranges, *cursor)
			cursor.Base = next
		}
		s.mu.Unlock()
	}
	if len(chunk.Ranges) == 0 {
		return nil
	}
	return deliver([]Chunk{chunk})
}

// afterEmpty returns the end of the stretch from offset on that is proven to hold no committed record. If markers is true,
// a transaction marker ends the stretch too. If nothing can be proven, it returns offset.
func (c *Cluster) afterEmpty(ctx context.Context, key partitionKey, offset int64, markers bool) int64 {
	const probeBytes = 256 << 10
	details, detail, err := c.describe(ctx, key.topic, "", key.partition)
	if err != nil {
		return offset
	}
	_, offset, _ = c.firstRecords(ctx, details, detail, offset, math.MaxInt64, fetchOptions{size: probeBytes, markers: markers})
	return offset
}
