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

// Watermark is a table's progress in event time, with the per-partition state that it is computed from.
//
// All of it is stored in each snapshot and advanced from the parent's. So it survives a restart, goes back
// with a rollback, and accounts for partitions that other processes read. Idleness is not stored, since a
// partition can stop being idle without a commit: each Advance works it out again from the log end offsets.
//
// The zero value has seen nothing. Copies share their partitions.
type Watermark struct {
	// Time is zero until every partition has had an event time or was idle.
	Time   time.Time
	topics map[string][]partitionState
}

// partitionState is what a Watermark knows of one Kafka partition.
type partitionState struct {
	highest      time.Time // of the committed event times; zero if none
	lastRead     time.Time // when the partition last advanced
	excusedBelow int64     // offsets below it are never late
}

// state returns a partition's state, and creates it if need be.
func (w *Watermark) state(topic string, partition int32, now time.Time) *partitionState {
	if w.topics == nil {
		w.topics = map[string][]partitionState{}
	}
	for int(partition) >= len(w.topics[topic]) {
		fresh := partitionState{lastRead: now}
		if !w.Time.IsZero() {
			fresh.excusedBelow = unknownEnd // the watermark got here without waiting for its records
		}
		w.topics[topic] = append(w.topics[topic], fresh)
	}
	return &w.topics[topic][partition]
}

func (w Watermark) find(topic string, partition int32) (partitionState, bool) {
	if marks := w.topics[topic]; partition >= 0 && int(partition) < len(marks) {
		return marks[partition], true
	}
	return partitionState{}, false
}

// Note records that a partition advanced at the time read. highest is the highest
// plausible event time among the new records, or zero.
func (w *Watermark) Note(topic string, partition int32, highest, read time.Time) {
	m := w.state(topic, partition, read)
	if highest = highest.Truncate(time.Microsecond); highest.After(m.highest) {
		m.highest = highest
	}
	if read.After(m.lastRead) {
		m.lastRead = read
	}
}

// Excuse exempts a partition's offsets below end from counting as late, because they are being
// read again. An end of math.MaxInt64 stands for the log end offset that the next Advance sees.
func (w *Watermark) Excuse(topic string, partition int32, end int64, now time.Time) {
	m := w.state(topic, partition, now)
	m.excusedBelow = max(m.excusedBelow, end)
}

// Excused returns the offset below which a partition's records are never late.
func (w Watermark) Excused(topic string, partition int32) int64 {
	if m, known := w.find(topic, partition); known {
		return m.excusedBelow
	}
	return unknownEnd
}

// Late reports whether a record is late: its event time is before the watermark, and its offset is not excused.
func (w Watermark) Late(topic string, partition int32, offset int64, event time.Time) bool {
	return event.Before(w.Time) && !w.Time.IsZero() && offset >= w.Excused(topic, partition)
}

// Highest returns a partition's highest committed event time, or zero.
func (w Watermark) Highest(topic string, partition int32) time.Time {
	m, _ := w.find(topic, partition)
	return m.highest
}

// Idle reports whether a partition no longer holds the watermark back: the table's next offset has reached
// the log's end, and nothing has arrived for rule.IdleAfter. An open transaction keeps next below end.
func (w Watermark) Idle(rule WatermarkRule, topic string, partition int32, next, end int64, now time.Time) bool {
	m, known := w.find(topic, partition)
	return known && max(next, 0) >= end && now.Sub(m.lastRead) >= rule.IdleAfter
}

// Abandoned reports that a topic has not moved for so long that no process seems to read it.
func (w Watermark) Abandoned(rule WatermarkRule, topic string, now time.Time) bool {
	return !slices.ContainsFunc(w.topics[topic], func(m partitionState) bool { return !m.abandoned(rule, now) })
}

func (m partitionState) abandoned(rule WatermarkRule, now time.Time) bool {
	return now.Sub(m.lastRead) >= max(rule.IdleAfter, abandonedAfter)
}

// Advance raises Time as far as the partitions allow. It never lowers it.
//
// Both maps hold offsets by topic and partition. next has the table's next offsets. ends has
// the log end offsets as of now, which must be after the noted records were read. It has an
// entry for each topic that this process reads, which is empty if Kafka did not answer.
func (w *Watermark) Advance(rule WatermarkRule, next, ends map[string][]int64, now time.Time) {
	for _, offsets := range []map[string][]int64{next, ends} {
		for topic, partitions := range offsets {
			if len(partitions) > 0 {
				w.state(topic, int32(len(partitions)-1), now)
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
				m.excusedBelow = min(m.excusedBelow, logs[p])
			case len(logs) > 0 && p >= len(next[topic]), !read && m.abandoned(rule, now):
				// The topic was recreated without this partition, or nobody reads it. If it comes
				// back, its backlog is not late.
				idle, m.excusedBelow = true, unknownEnd
			}
			if at >= m.excusedBelow {
				m.excusedBelow = 0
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
