package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/kafka/source"
)

type partitionKey struct {
	topic  string
	number int32
}

// partition is what is known of one. Offsets are -1 until they are.
//
// Its freshness comes from the first of these that it has: the timestamps of
// records that are on their way to the table (marks), that of the first record
// that the table lacks (head), or when Kafka was first seen to have more (behind).
type partition struct {
	partitionKey
	index int  // in totals.partitions
	ours  bool // by the group's assignment

	source.Bounds       // as last surveyed
	committed     int64 // in the table
	reached       int64 // by this session's reading
	furthest      int64 // by any session's
	empty         int64 // from committed up to here the log has no record

	marks  []mark
	head   time.Time
	peeked bool // head is from Kafka, and not an estimate
	behind time.Time
	stuck  time.Time // since when an open transaction has held Stable where it is
}

// mark is the records of one partition in one checkpoint.
type mark struct {
	seal           int
	end            int64
	oldest, newest time.Time
	more           bool // Kafka had further records before these were read
}

// Span is the records of a range. Its times are Kafka timestamps in Unix microseconds, or NoTime.
type Span struct {
	Records        int
	Oldest, Newest int64
}

// partition returns one, which may be new.
func (t *Table) partition(topic string, number int32) *partition {
	key := partitionKey{topic, number}
	p := t.byKey[key]
	if p != nil {
		return p
	}
	p = &partition{
		partitionKey: key, index: len(t.totals.partitions), Bounds: source.Bounds{Start: -1, Stable: -1, End: -1},
		committed: -1, reached: -1, furthest: -1, empty: -1,
	}
	at, _ := slices.BinarySearchFunc(t.partitions, key, func(p *partition, key partitionKey) int {
		return cmp.Or(cmp.Compare(p.topic, key.topic), cmp.Compare(p.number, key.number))
	})
	t.byKey[key], t.partitions = p, slices.Insert(t.partitions, at, p)
	t.totals.partitions = append(t.totals.partitions, partitionTotals{})
	return p
}

// answersFor reports whether the partition's lag is this process's to report.
func (t *Table) answersFor(p *partition) bool { return p.ours || !t.joined }

// next is the first offset that may be a record which the table lacks.
func (p *partition) next() int64 { return max(p.committed, p.empty, p.Start, 0) }

// oldest returns the timestamp of the oldest readable record that the table lacks, or the zero time.
func (p *partition) oldest() time.Time {
	oldest := p.head
	for _, m := range p.marks {
		if oldest.IsZero() || m.oldest.Before(oldest) {
			oldest = m.oldest
		}
	}
	if oldest.IsZero() {
		return p.behind
	}
	return oldest
}

// forget drops what was known of the records after the old position.
func (p *partition) forget() { p.head, p.peeked, p.behind = time.Time{}, false, time.Time{} }

func (t *Table) freshness(now time.Time) (worst time.Duration) {
	for _, p := range t.partitions {
		if t.answersFor(p) && !t.waiting {
			worst = max(worst, age(now, p.oldest()))
		}
	}
	return worst
}

// SetTopics changes the table's topics.
func (t *Table) SetTopics(topics []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cfg.Topics = topics
	t.dropPartitions(func(p *partition) bool { return !slices.Contains(topics, p.topic) })
}

func (t *Table) dropPartitions(gone func(*partition) bool) {
	t.partitions = slices.DeleteFunc(t.partitions, func(p *partition) bool {
		if gone(p) {
			delete(t.byKey, p.partitionKey)
		}
		return gone(p)
	})
}

// Saw takes in the table as it was just loaded or committed, with its offsets.
func (t *Table) Saw(meta table.Metadata, offsets checkpoint.Offsets) {
	now := t.lock()
	defer t.mu.Unlock()
	t.meta = meta
	if m, ok := lastMove(meta); ok {
		t.lastMove = m
	}
	t.moveTo(now, offsets)
}

func (t *Table) moveTo(now time.Time, offsets checkpoint.Offsets) {
	t.judge(now)
	t.positioned = map[string]bool{}
	for _, name := range t.cfg.Topics {
		topic, ok := offsets[name]
		t.positioned[name] = ok
		for number, at := range topic.Positions {
			t.partition(name, number).moveTo(now, at.Next)
		}
	}
}

func (p *partition) moveTo(now time.Time, committed int64) {
	if committed == p.committed {
		return
	}
	p.forget()
	if committed < p.committed {
		p.marks, p.empty, p.reached, p.furthest = nil, -1, -1, -1
	}
	for len(p.marks) > 0 && p.marks[0].end <= committed {
		// In a backlog, the next record is about as old as the last.
		if last := p.marks[0]; last.more && last.end == committed && len(p.marks) == 1 {
			p.head = last.newest
		}
		p.marks = slices.Delete(p.marks, 0, 1)
	}
	if p.committed = committed; p.Stable > p.next() {
		p.behind = now
	}
}

// Polled notes the chunks of one poll.
func (t *Table) Polled(chunks []source.Chunk) {
	t.mu.Lock()
	defer t.mu.Unlock()
	records := 0
	for i := range chunks {
		records += len(chunks[i].Records)
		t.totals.stages[readStage].pass(int64(len(chunks[i].Records)), chunks[i].Payload())
		for _, r := range chunks[i].Ranges {
			p, base := t.partition(r.Topic, r.Partition), max(r.Base, 0)
			t.totals.partitions[p.index].consumed += r.End.Next - base
			t.totals.counts[reread] += float64(max(0, min(r.End.Next, p.furthest)-base))
			p.reached, p.furthest = r.End.Next, max(p.furthest, r.End.Next)
		}
	}
	if records > 0 {
		t.observe(pollRecords, float64(records), 1)
	}
}

// Buffered notes ranges, each with its span, that have joined the open checkpoint.
func (t *Table) Buffered(ranges []checkpoint.Range, spans []Span) {
	now := t.lock()
	defer t.mu.Unlock()
	// A record with no timestamp, or one from the future, ages from now.
	timeOf := func(micros int64) time.Time {
		if micros == NoTime || micros > now.UnixMicro() {
			return now
		}
		return time.UnixMicro(micros)
	}
	for i, r := range ranges {
		p := t.partition(r.Topic, r.Partition)
		n := len(p.marks)
		if spans[i].Records == 0 {
			if n == 0 {
				p.empty = max(p.empty, r.End.Next)
				p.forget()
			}
			continue
		}
		if !p.peeked {
			p.head = time.Time{}
		}
		m := mark{seal: t.seals, end: r.End.Next, oldest: timeOf(spans[i].Oldest), newest: timeOf(spans[i].Newest), more: p.Stable > r.End.Next}
		if n > 0 && p.marks[n-1].seal == t.seals {
			if before := p.marks[n-1].oldest; before.Before(m.oldest) {
				m.oldest = before
			}
			p.marks = p.marks[:n-1]
		}
		p.marks = append(p.marks, m)
	}
}

// Left notes that a session has ended, and dropped what it had not committed.
func (t *Table) Left(failure bool) {
	now := t.lock()
	defer t.mu.Unlock()
	t.advance(now)
	t.totals.counts[failed] += float64(len(t.flying))
	t.flying, t.joined = nil, false
	if failure && t.troubled.IsZero() {
		t.troubled = now
	}
	for _, p := range t.partitions {
		if len(p.marks) > 0 {
			p.head = p.oldest()
		}
		p.Stable, p.End = max(p.Stable, p.reached), max(p.End, p.reached)
		p.marks, p.ours, p.reached = nil, false, -1
	}
}
