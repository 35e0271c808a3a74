package source

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"ingest/checkpoint"
	"ingest/internal/record"
)

// An offset without a record is one that compaction has removed. Once a table's
// checkpoint.Tombstones have expired, that record may have been a tombstone.

// holeLookahead is how many offsets past a table's position Gaps looks for a hole. A Consumer finds any later one.
const holeLookahead = 1000

// errHole ends a Consumer just before a hole, an offset that compaction has removed. The next call of Gaps reports it.
var errHole = fmt.Errorf("%w: compaction has removed a record that it lacks", checkpoint.ErrStale)

// TombstoneRetentions returns the delete.retention.ms of topics, which is zero for
// one that is not compacted. It leaves out those whose settings Kafka does not give.
func (c *Cluster) TombstoneRetentions(ctx context.Context, topics []string) (map[string]time.Duration, error) {
	described, err := c.Safeguards(ctx, topics)
	found := map[string]time.Duration{}
	for _, s := range described {
		millis, unknown := strconv.ParseInt(s.Config["delete.retention.ms"], 10, 64)
		if policy, known := s.Config["cleanup.policy"]; known && !strings.Contains(policy, "compact") {
			found[s.Topic] = 0
		} else if unknown == nil {
			found[s.Topic] = time.Duration(min(max(millis, 1), century.Milliseconds())) * time.Millisecond
		}
	}
	return found, err
}

// tombstoneGap returns a gap if compaction may have removed a tombstone that the table has not read from a partition.
func (c *Cluster) tombstoneGap(ctx context.Context, log Log, at checkpoint.Topic, p int32) (Gaps, error) {
	next := max(0, at.Next(p))
	to := min(next+holeLookahead, log.Partitions[p].Stable)
	if next >= to || !at.Tombstones.Expired(time.Now()) {
		return nil, nil
	}
	hole, err := c.firstHole(ctx, partitionKey{log.Topic, p}, next, to)
	if err != nil || hole == to {
		return nil, err
	}
	return Gaps{{
		Topic: log.Topic, TopicID: log.ID, Cleaned: true,
		Resume: map[int32]checkpoint.Position{p: {Next: next, Epoch: checkpoint.NoEpoch}},
		What: fmt.Sprintf("topic %q partition %d: compaction has removed offset %d, and the table has been behind for longer than "+
			"delete.retention.ms (%s), so it may have missed tombstones and hold deleted rows",
			log.Topic, p, hole, at.Tombstones.Retention),
	}}, nil
}

// firstHole returns the first offset in [from, to) that has no record, or to if there is none. Aborted records and
// transaction markers count as records.
func (c *Cluster) firstHole(ctx context.Context, key partitionKey, from, to int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	details, detail, err := c.describe(ctx, key.topic, "", key.partition)
	for err == nil && from < to {
		var records []*record.Record
		var next int64
		records, next, err = c.fetchOnce(ctx, details, detail, from, fetchOptions{size: readBytes, markers: true, aborted: true})
		if err == nil && next <= from {
			err = errors.New("the broker sent no records")
		}
		for _, r := range records {
			if r.Offset == from {
				from++
			}
		}
		if err == nil && from < next {
			break
		}
	}
	if err != nil {
		return from, kafkaError(fmt.Sprintf("look for compacted records in topic %q partition %d", key.topic, key.partition), err)
	}
	return min(from, to), nil
}

// holeIn returns the first offset in [from, to) that compaction has removed, with errHole, or else to. It looks only at gaps,
// which may also be aborted transactions. After any other error, the offset says how far there is no hole.
func (s *Consumer) holeIn(key partitionKey, gaps [][2]int64, from, to int64) (int64, error) {
	for _, gap := range gaps {
		first, next := max(gap[0], from), min(gap[1], to)
		if first >= next {
			continue
		}
		if hole, err := s.cluster.firstHole(s.failed, key, first, next); err != nil {
			return first, err
		} else if hole < next {
			return hole, errHole
		}
	}
	return to, nil
}
