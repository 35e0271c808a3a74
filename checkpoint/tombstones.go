package checkpoint

import "time"

// leastLoadTime is how long a table may take to catch up for the first time, however short its topic's retention.
const leastLoadTime = 10 * time.Minute

// Tombstones says how long a compacted topic is sure to hold every tombstone that a
// table needs. It is zero if the table applies none, or the topic is not compacted.
//
// Kafka keeps a tombstone for delete.retention.ms after it has removed the records
// that the tombstone deletes. So a table that had read the whole log at some time
// finds the tombstones of all its rows for that long after.
type Tombstones struct {
	// CaughtUp is a time at which the log ended at or before the table's position.
	CaughtUp time.Time
	// Retention is the topic's delete.retention.ms, and at least a millisecond.
	Retention time.Duration
}

// Expired reports whether Kafka may by now have removed a tombstone that the table needs.
func (t Tombstones) Expired(now time.Time) bool {
	return t.Retention > 0 && now.After(t.CaughtUp.Add(t.Retention))
}

// Loading returns t for a table that owes nothing to the records that were compacted
// away before now: it was empty then, or their loss was accepted.
func (t Tombstones) Loading(now time.Time) Tombstones {
	if t.Retention > 0 {
		t.CaughtUp = now.Add(max(0, leastLoadTime-t.Retention))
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
