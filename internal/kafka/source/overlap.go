package source

import (
	"context"
	"errors"
	"time"

	"ingest/internal/config"
	"ingest/internal/record"
)

// Overlap is how much of a replaced topic the table already has, as after a failover to a mirror of the topic that it
// read. A mirror has different offsets, so the overlap is found by timestamps.
type Overlap struct {
	// Next holds each partition's first offset that the table lacks.
	Next map[int32]int64
	// Records counts the offsets before those.
	Records int64
	// Unknown says that in some partition the end of the table's rows could not be found. Next and Records are then estimates.
	Unknown bool
	// Resume is the latest time from which no record is skipped, or zero if that is not known.
	Resume time.Time
	// Group is the table's consumer group, whose offsets the mirror may have translated.
	Group string
}

// newerInARow ends the search for the table's last row: it stops after this many consecutive records that are newer than
// the table. Without a limit, every check of a recreated topic would read all of it.
const newerInARow = 10_000

var errFound = errors.New("found")

// Boundary is where a table's rows end in one partition of a replaced topic.
type Boundary struct {
	// Next is the first offset that the table lacks, and Time its record's timestamp, or zero if the log ends there.
	Next int64
	Time time.Time
	// Unknown says that Next is only an estimate: the offset after the last record that is older than the table's last row.
	Unknown bool
}

// After finds where the table's rows end in a partition. last is the timestamp of the table's last row, and ties the
// number of its rows with that timestamp. The boundary follows that many records with the timestamp, or as many as there
// are. Timestamps may be in any order. committed is when the table last committed records.
func (c *Cluster) After(ctx context.Context, log Log, partition int32, last time.Time, ties int64, committed time.Time) (Boundary, error) {
	from, err := c.Resolve(ctx, []Log{log}, config.Start{Time: last})
	if err != nil {
		return Boundary{}, err
	}
	bounds, first := log.Partitions[partition], from[log.Topic].Next(partition)
	boundary := Boundary{Next: min(first, bounds.Stable), Unknown: first > bounds.Start}
	var matched, newer int64
	err = c.Read(ctx, log.Topic, log.ID, partition, first, bounds.Stable, func(r *record.Record) error {
		switch {
		case matched < ties && r.Timestamp.Equal(last):
			boundary, matched = Boundary{Next: r.Offset + 1}, matched+1
		case matched < max(ties, 1) && r.Timestamp.Before(last):
			boundary = Boundary{Next: r.Offset + 1, Unknown: true}
		case boundary.Time.IsZero():
			boundary.Time = r.Timestamp
		}
		if newer++; !r.Timestamp.After(last) || !r.Timestamp.After(committed) {
			newer = 0
		}
		if last.IsZero() || newer == newerInARow || ties > 0 && matched == ties && !boundary.Time.IsZero() {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return boundary, err
}
