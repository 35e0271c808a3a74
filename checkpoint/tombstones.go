package checkpoint

import "time"

// minInitialLoad is the least time that a table is given to catch up for the first
// time, however short its topic's delete.retention.ms.
const minInitialLoad = 10 * time.Minute

// Tombstones says how long a compacted topic is sure to hold every tombstone that a
// table needs. It is zero if the table applies none, or the topic is not compacted.
//
// Kafka keeps a tombstone for delete.retention.ms after it has removed the records that the
// tombstone deletes. For example, with a retention of one day, a table that had read the whole
// log at noon is sure to find the tombstones of all its rows until noon of the next day.
type Tombstones struct {
	// CaughtUp is a time at which the table's position was at or past the end of the log.
	CaughtUp time.Time
	// Retention is the topic's delete.retention.ms, and at least a millisecond.
	Retention time.Duration
}

// Expired reports whether Kafka may by now have removed a tombstone that the table needs.
func (t Tombstones) Expired(now time.Time) bool {
	return t.Retention > 0 && now.After(t.CaughtUp.Add(t.Retention))
}

// Loading restarts the clock at now, for a table that needs no tombstone that Kafka removed
// before now: either the table is empty, or the loss of those tombstones was accepted.
func (t Tombstones) Loading(now time.Time) Tombstones {
	if t.Retention > 0 {
		t.CaughtUp = now.Add(max(0, minInitialLoad-t.Retention))
	}
	return t
}

// WithTombstones returns the offsets with the Tombstones of one topic replaced, if they have that topic.
func (o Offsets) WithTombstones(name string, t Tombstones) Offsets {
	after := o.clone()
	if topic, known := after[name]; known {
		topic.Tombstones = t
		after[name] = topic
	}
	return after
}
