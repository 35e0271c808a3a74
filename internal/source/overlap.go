package source

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
)

// Overlap is how much of a replaced topic a table has already, as when the topic is a
// mirror of the one that it read. A mirror has other offsets, so this goes by timestamps.
type Overlap struct {
	// Next holds each partition's first offset that is newer than what the table has.
	Next map[int32]int64
	// Records counts the offsets before those.
	Records int64
	// Resume is the latest time from which no record is skipped, or zero if that is not known.
	Resume time.Time
	// Group is the table's consumer group, whose offsets the mirror may have translated.
	Group string
}

var errFound = errors.New("found")

// After returns the first offset of a partition that follows so many records with the timestamp last,
// and the timestamp of its record. That is zero if the log ends there.
func (c *Cluster) After(ctx context.Context, log Log, partition int32, last time.Time, ties int64) (next int64, at time.Time, err error) {
	from, err := c.Resolve(ctx, []Log{log}, config.Start{Time: last})
	if err != nil {
		return 0, at, err
	}
	next = log.Partitions[partition].Stable
	err = c.Read(ctx, log.Topic, log.ID, partition, from[log.Topic].Next(partition), next, func(r *kgo.Record) error {
		if ties--; ties >= 0 && r.Timestamp.Equal(last) {
			return nil
		}
		next, at = r.Offset, r.Timestamp
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return next, at, err
}
