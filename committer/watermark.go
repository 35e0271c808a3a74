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
)

// Watermark returns the table's progress in event time. Its error is Recover's.
func Watermark(meta table.Metadata) (freshness.Watermark, error) {
	at, err := recoverCarried(meta)
	return freshness.ParseWatermark(at.watermark, at.eventTimes), err
}

// afterRollback returns at with the records excused from lateness that the table
// has had before. A rollback leaves its properties alone, so they say how far it had read.
func (at carried) afterRollback(properties iceberg.Properties) carried {
	last, _ := parseCarried(properties) // without offsets if there is no copy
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

// advancer returns what moves a parent's offsets and watermark past ranges.
func (c *Committer) advancer(ctx context.Context, ranges []checkpoint.Range) func(carried) (carried, error) {
	now := time.Now()
	var ends map[string][]int64
	if c.cfg.LogEnds != nil {
		ends = c.cfg.LogEnds(ctx)
	}
	return func(at carried) (_ carried, err error) {
		before := at.offsets
		if at.offsets, err = before.Advance(ranges); err != nil {
			return at, err
		}
		for name, topic := range at.offsets {
			// A writer that does not track Letters, such as an older ingest, may have made the parent and stored letters for it.
			if before[name].Letters == 0 && topic.Letters > 0 {
				topic.Letters = max(topic.Letters, 1000*(orZero(c.meta.CurrentSnapshot()).TimestampMs+1))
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

// moved returns at with other offsets. The watermark stays, since it never goes
// back, so the records that are read again are excused from it.
func (at carried) moved(to checkpoint.Offsets) carried {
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
