package freshness

import (
	"math"
	"slices"
	"time"
)

const (
	// abandonedAfter is the least silence after which a topic that this process
	// does not read stops counting. Until then another process may be feeding it.
	abandonedAfter = time.Hour
	// unknownEnd stands for the end of a log until Advance learns it.
	unknownEnd = math.MaxInt64
)

// WatermarkRule says how event time advances.
type WatermarkRule struct {
	// Lateness is how far out of order records may be.
	Lateness time.Duration
	// IdleAfter is the silence after which a drained partition stops counting.
	IdleAfter time.Duration
}

// Watermark is a table's progress in event time, with all that it follows from.
//
// The whole of it is stored in each snapshot and advanced from the parent's. So
// it survives a restart, goes back with a rollback, and accounts for partitions
// that other processes read. Idleness is not stored, since it ends without a
// commit: each advance judges it anew from the logs' ends.
//
// The zero value has seen nothing. Copies share their partitions.
type Watermark struct {
	// Time is zero until every partition has had an event time or was idle.
	Time   time.Time
	topics map[string][]eventMark
}

// eventMark is one partition's part in a Watermark.
type eventMark struct {
	highest time.Time // of the committed event times; zero if none
	heard   time.Time // when the partition last moved
	again   int64     // offsets below it are never late
}

// mark returns a partition's mark, which it makes if need be.
func (w *Watermark) mark(topic string, partition int32, now time.Time) *eventMark {
	if w.topics == nil {
		w.topics = map[string][]eventMark{}
	}
	for int(partition) >= len(w.topics[topic]) {
		fresh := eventMark{heard: now}
		if !w.Time.IsZero() {
			fresh.again = unknownEnd // the watermark got here without waiting for its records
		}
		w.topics[topic] = append(w.topics[topic], fresh)
	}
	return &w.topics[topic][partition]
}

func (w Watermark) find(topic string, partition int32) (eventMark, bool) {
	if marks := w.topics[topic]; partition >= 0 && int(partition) < len(marks) {
		return marks[partition], true
	}
	return eventMark{}, false
}

// Note records that a partition moved at the time read, by records whose
// highest believable event time is given, or zero.
func (w *Watermark) Note(topic string, partition int32, highest, read time.Time) {
	m := w.mark(topic, partition, read)
	if highest = highest.Truncate(time.Microsecond); highest.After(m.highest) {
		m.highest = highest
	}
	if read.After(m.heard) {
		m.heard = read
	}
}

// Excuse records that a partition's offsets below end are never late, because
// they are read again. With math.MaxInt64, it is the end that Advance sees next.
func (w *Watermark) Excuse(topic string, partition int32, end int64, now time.Time) {
	m := w.mark(topic, partition, now)
	m.again = max(m.again, end)
}

// Excused returns the offset below which a partition's records are never late.
func (w Watermark) Excused(topic string, partition int32) int64 {
	if m, known := w.find(topic, partition); known {
		return m.again
	}
	return unknownEnd
}

// Late reports whether the watermark passed a record's event time before it came.
func (w Watermark) Late(topic string, partition int32, offset int64, event time.Time) bool {
	return event.Before(w.Time) && !w.Time.IsZero() && offset >= w.Excused(topic, partition)
}

// Highest returns a partition's highest committed event time, or zero.
func (w Watermark) Highest(topic string, partition int32) time.Time {
	m, _ := w.find(topic, partition)
	return m.highest
}

// Idle reports whether a partition does not count, given the table's next offset
// and the log's end. An open transaction keeps those two apart.
func (w Watermark) Idle(rule WatermarkRule, topic string, partition int32, next, end int64, now time.Time) bool {
	m, known := w.find(topic, partition)
	return known && max(next, 0) >= end && now.Sub(m.heard) >= rule.IdleAfter
}

// Abandoned reports that a topic has not moved for so long that no process seems to read it.
func (w Watermark) Abandoned(rule WatermarkRule, topic string, now time.Time) bool {
	return !slices.ContainsFunc(w.topics[topic], func(m eventMark) bool { return !m.abandoned(rule, now) })
}

func (m eventMark) abandoned(rule WatermarkRule, now time.Time) bool {
	return now.Sub(m.heard) >= max(rule.IdleAfter, abandonedAfter)
}

// Advance raises Time as far as the partitions allow. It never lowers it.
//
// Both maps hold offsets by topic and partition: next the table's, and ends the
// logs' at now, which must be after the noted records were read. Ends has an
// entry, empty if Kafka did not answer, for each topic that this process reads.
func (w *Watermark) Advance(rule WatermarkRule, next, ends map[string][]int64, now time.Time) {
	for _, offsets := range []map[string][]int64{next, ends} {
		for topic, partitions := range offsets {
			if len(partitions) > 0 {
				w.mark(topic, int32(len(partitions)-1), now)
			}
		}
	}
	var lowest, highest time.Time
	counting := false
	for topic, marks := range w.topics {
		logs, read := ends[topic]
		for p := range marks {
			m, at := &marks[p], int64(0)
			if p < len(next[topic]) {
				at = max(0, next[topic][p])
			}
			var idle bool
			switch {
			case p < len(logs):
				idle = w.Idle(rule, topic, int32(p), at, logs[p], now)
				m.again = min(m.again, logs[p])
			case len(logs) > 0 && p >= len(next[topic]), !read && m.abandoned(rule, now):
				// The topic was made anew without it, or nobody reads it. If it comes back, it has a backlog.
				idle, m.again = true, unknownEnd
			}
			if at >= m.again {
				m.again = 0
			}
			if m.highest.After(highest) {
				highest = m.highest
			}
			if !idle && (!counting || m.highest.Before(lowest)) {
				lowest, counting = m.highest, true
			}
		}
	}
	if !counting {
		lowest = highest // as if they had gone idle one by one
	}
	if to := lowest.Add(-rule.Lateness); to.After(w.Time) {
		w.Time = to.UTC()
	}
}
