package committer

import (
	"time"

	"ingest/checkpoint"
)

// logEnd holds the end offsets of a topic's partitions, and when they were fetched.
type logEnd struct {
	offsets []int64
	at      time.Time
}

func (e logEnd) reachedBy(topic checkpoint.Topic) bool {
	for partition, end := range e.offsets {
		if max(0, topic.Next(int32(partition))) < end {
			return false
		}
	}
	return len(e.offsets) > 0
}

// NoteEnds records the end offsets that a topic's partitions had at the given time.
// The append that reaches those offsets stores that time as CaughtUp in the topic's
// checkpoint.Tombstones. Later appends get newer end offsets from Config.LogEnds.
func (c *Committer) NoteEnds(topic string, ends []int64, at time.Time) {
	c.ends[topic] = logEnd{ends, at}
}

// noteCaughtUp returns offsets with each topic's CaughtUp set to the time of the newest end offsets that it has
// reached. A busy topic never reaches the current ones, so it is compared with those that an earlier commit fetched.
func (c *Committer) noteCaughtUp(offsets checkpoint.Offsets, ends map[string][]int64, now time.Time) checkpoint.Offsets {
	for name, topic := range offsets {
		t, newest := topic.Tombstones, logEnd{ends[name], now}
		switch earlier := c.ends[name]; {
		case t.Retention == 0:
			continue
		case newest.reachedBy(topic):
			t.CaughtUp = now
		case !earlier.reachedBy(topic):
			continue
		case earlier.at.After(t.CaughtUp):
			t.CaughtUp = earlier.at
		}
		if offsets = offsets.WithTombstones(name, t); len(newest.offsets) > 0 {
			c.ends[name] = newest
		}
	}
	return offsets
}
