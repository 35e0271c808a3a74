package committer

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/freshness"
	ice "ingest/internal/iceberg"
)

// Watermark returns the table's progress in event time. Its error is Recover's.
func Watermark(meta table.Metadata) (freshness.Watermark, error) {
	at, err := recoverState(ice.HeadOf(meta))
	return freshness.ParseWatermark(at.watermark, at.eventTimes), err
}

// afterRollback exempts the records that a rollback makes the table read again from counting as
// late. A rollback leaves the table's properties alone, so they still say how far it had read.
func (at streamState) afterRollback(properties iceberg.Properties) streamState {
	last, _ := parseState(properties) // without offsets if there is no copy
	w, was := freshness.ParseWatermark(at.watermark, at.eventTimes), freshness.ParseWatermark(last.watermark, last.eventTimes)
	now := time.Now()
	for name, topic := range last.offsets {
		if current, known := at.offsets[name]; known && current.ID != topic.ID {
			continue
		}
		for partition, p := range topic.Positions {
			end := p.Next
			if last.eventTimes != "" {
				end = max(end, was.Excused(name, partition))
			}
			if end > at.offsets[name].Next(partition) {
				w.Excuse(name, partition, end, now)
			}
		}
	}
	_, at.eventTimes = w.Stored()
	return at
}

// advancer returns a function that advances a parent snapshot's offsets and watermark
// past ranges. It fetches the log end offsets once, for all attempts.
func (c *Committer) advancer(ctx context.Context, ranges []checkpoint.Range) transition {
	now := time.Now()
	var ends map[string][]int64
	if c.cfg.LogEnds != nil {
		ends = c.cfg.LogEnds(ctx)
	}
	return func(at streamState) (_ streamState, err error) {
		before := at.offsets
		if at.offsets, err = before.Advance(ranges); err != nil {
			return at, err
		}
		for name, topic := range at.offsets {
			// The parent may come from a writer that does not track Letters, such as an older
			// ingest. Count the dead letters that were stored before that snapshot as accounted for.
			if before[name].Letters == 0 && topic.Letters > 0 {
				topic.Letters = max(topic.Letters, 1000*(orZero(c.head.Snapshot).TimestampMs+1))
				at.offsets[name] = topic // Advance has made a copy
			}
		}
		if c.cfg.LogEnds == nil {
			return at, nil
		}
		at.offsets = c.noteCaughtUp(at.offsets, ends, now)
		w := freshness.ParseWatermark(at.watermark, at.eventTimes)
		for _, r := range ranges {
			w.Note(r.Topic, r.Partition, r.EventTime, cmp.Or(r.Read, now))
		}
		w.Advance(c.cfg.Watermark, nextOffsets(at.offsets), ends, now)
		at.watermark, at.eventTimes = w.Stored()
		return at, nil
	}
}

// moved returns the state with its offsets set to to. The watermark never goes back,
// so the records that will be read again are exempted from counting as late.
func (at streamState) moved(to checkpoint.Offsets) streamState {
	now := time.Now()
	w := freshness.ParseWatermark(at.watermark, at.eventTimes)
	for name, topic := range to {
		was, known := at.offsets[name]
		if known && was.Generation == topic.Generation {
			continue
		}
		for partition, p := range topic.Positions {
			w.Note(name, partition, time.Time{}, now)
			if known && was.ID != topic.ID {
				w.Excuse(name, partition, math.MaxInt64, now)
			} else if p.Next < was.Next(partition) {
				w.Excuse(name, partition, was.Next(partition), now)
			}
		}
	}
	at.offsets = to
	_, at.eventTimes = w.Stored()
	return at
}

func nextOffsets(offsets checkpoint.Offsets) map[string][]int64 {
	out := make(map[string][]int64, len(offsets))
	for name, topic := range offsets {
		var count int32
		for partition := range topic.Positions {
			count = max(count, partition+1)
		}
		next := make([]int64, count)
		for partition, p := range topic.Positions {
			next[partition] = p.Next
		}
		out[name] = next
	}
	return out
}
