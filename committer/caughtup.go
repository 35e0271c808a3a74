package committer

import (
	"time"

	"ingest/checkpoint"
)

// logEnd is where the partitions of a topic ended at one time.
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

// NoteEnds says where the partitions of a topic ended at a time. The append that
// reaches those offsets records that time in the topic's checkpoint.Tombstones.
// Later appends learn of newer ends from Config.LogEnds.
func (c *Committer) NoteEnds(topic string, ends []int64, at time.Time) {
	c.ends[topic] = logEnd{ends, at}
}

// noteCaughtUp returns the offsets with the time of the newest log ends that they have
// reached. On a busy topic, those are the ends that an earlier commit was told of.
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
