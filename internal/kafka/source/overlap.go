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
	// Next holds each partition's first offset that the table lacks.
	Next map[int32]int64
	// Records counts the offsets before those.
	Records int64
	// Unknown says that a partition does not show where the table's rows end. The above are then estimates.
	Unknown bool
	// Resume is the latest time from which no record is skipped, or zero if that is not known.
	Resume time.Time
	// Group is the table's consumer group, whose offsets the mirror may have translated.
	Group string
}

// newerInARow is how many records in a row, all newer than the table, end the search for its last row.
// Without a limit, every look at a topic that was made anew would read all of it.
const newerInARow = 10_000

var errFound = errors.New("found")

// Seam is where a table's rows end in one partition of a replaced topic.
type Seam struct {
	// Next is the first offset that the table lacks, and Time its record's timestamp, or zero if the log ends there.
	Next int64
	Time time.Time
	// Unknown says that Next only follows the last record that is older than the table's last row.
	Unknown bool
}

// After finds the place that follows so many records with the timestamp last, or as many as there are.
// Timestamps may be in any order. committed is when the table last took records.
func (c *Cluster) After(ctx context.Context, log Log, partition int32, last time.Time, ties int64, committed time.Time) (Seam, error) {
	from, err := c.Resolve(ctx, []Log{log}, config.Start{Time: last})
	if err != nil {
		return Seam{}, err
	}
	bounds, first := log.Partitions[partition], from[log.Topic].Next(partition)
	seam := Seam{Next: min(first, bounds.Stable), Unknown: first > bounds.Start}
	var matched, newer int64
	err = c.Read(ctx, log.Topic, log.ID, partition, first, bounds.Stable, func(r *kgo.Record) error {
		switch {
		case matched < ties && r.Timestamp.Equal(last):
			seam, matched = Seam{Next: r.Offset + 1}, matched+1
		case matched < max(ties, 1) && r.Timestamp.Before(last):
			seam = Seam{Next: r.Offset + 1, Unknown: true}
		case seam.Time.IsZero():
			seam.Time = r.Timestamp
		}
		if newer++; !r.Timestamp.After(last) || !r.Timestamp.After(committed) {
			newer = 0
		}
		if last.IsZero() || newer == newerInARow || ties > 0 && matched == ties && !seam.Time.IsZero() {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return seam, err
}
