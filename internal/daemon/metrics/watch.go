package metrics

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"ingest/internal/kafka/source"
)

const (
	// A round takes a second. The topics' retention is read every retentionRounds.
	retentionRounds = 10
	// peeksPerRound bounds the fetches that are made only to learn a timestamp.
	peeksPerRound = 16
	// A partition is peeked at once it has been behind for this long with nothing on its way to the table.
	peekAfter = 900 * time.Millisecond
)

// Watch keeps the meters that tables returns up to date until ctx ends. It asks
// Kafka about all of them at once, whatever state their pipelines are in.
func Watch(ctx context.Context, kafka *source.Cluster, tables func() []*Table) {
	var running sync.WaitGroup
	defer running.Wait()
	everySecond := func(do func(round int)) {
		running.Go(func() {
			ticks := time.Tick(time.Second)
			for round := 0; ctx.Err() == nil; round++ {
				do(round)
				select {
				case <-ctx.Done():
				case <-ticks:
				}
			}
		})
	}
	// The ticks must not wait for Kafka: the history matters most during an outage. Nor must the survey wait for a
	// group's coordinator.
	everySecond(func(int) {
		for _, t := range tables() {
			t.tick()
		}
	})
	everySecond(func(round int) {
		if round%memberRounds == 0 {
			listMembers(ctx, kafka.Memberships, tables())
		}
	})
	everySecond(func(round int) { survey(ctx, kafka, tables(), round) })
}

func survey(ctx context.Context, kafka *source.Cluster, tables []*Table, round int) {
	unique := map[string]bool{}
	for _, t := range tables {
		t.mu.Lock()
		for _, topic := range t.cfg.Topics {
			unique[topic] = true
		}
		t.mu.Unlock()
	}
	if len(unique) == 0 {
		return
	}
	topics, asked := slices.Collect(maps.Keys(unique)), time.Now()
	found := kafka.Survey(ctx, topics)
	if ctx.Err() != nil {
		return
	}
	for _, t := range tables {
		t.survey(asked, found)
	}
	if round%retentionRounds == 0 {
		retention := kafka.Retentions(ctx, topics)
		for _, t := range tables {
			t.setRetention(retention)
		}
	}
	// Each round starts at another table, so that one with many partitions cannot take all peeks.
	peeks := peeksPerRound
	for i := range tables {
		t := tables[(round+i)%len(tables)]
		for _, at := range t.toPeek(peeks) {
			peeks--
			oldest, offset, err := kafka.Peek(ctx, at.topic, at.number, at.offset, t)
			if err != nil {
				break // its age still grows, from when it was first seen
			}
			t.peeked(at, oldest, offset)
		}
	}
}

// survey records the partitions' offsets, as Kafka gave them at the time asked or a little later.
func (t *Table) survey(asked time.Time, found map[string]*source.Surveyed) {
	now := t.lock()
	defer t.mu.Unlock()
	t.kafkaError = ""
	for _, topic := range t.cfg.Topics {
		s := found[topic]
		if s == nil {
			return // the topics changed meanwhile
		}
		if s.Err != nil {
			t.kafkaError = s.Err.Error()
		} else if _, shrunk := t.find(partitionKey{topic, int32(len(s.Partitions))}); shrunk && !t.joined {
			gone := func(p *partition) bool { return p.topic == topic && int(p.number) >= len(s.Partitions) }
			t.partitions = slices.DeleteFunc(t.partitions, gone)
		}
		for number, b := range s.Partitions {
			if b.Stable >= 0 {
				t.setBounds(now, t.partition(topic, int32(number)), b)
			}
		}
	}
	if t.kafkaError == "" {
		t.surveyed = asked
	}
}

func (t *Table) setBounds(now time.Time, p *partition, b source.Bounds) {
	if grown := b.End - p.End; p.End >= 0 && grown > 0 {
		t.totals.partitions[p.index].produced += grown
		t.totals.counts[produced] += float64(grown) * oneIf(t.responsibleFor(p))
	}
	if b.End == b.Stable {
		p.stuck = time.Time{}
	} else if p.stuck.IsZero() || b.Stable != p.Stable {
		p.stuck = now
	}
	p.Bounds = b
	if b.Stable <= p.next() || t.waiting || !t.responsibleFor(p) {
		p.behind = time.Time{}
	} else if p.behind.IsZero() {
		p.behind = now
	}
}

func (t *Table) setRetention(found map[string]source.Retention) {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := map[string]source.Retention{}
	for _, topic := range t.cfg.Topics {
		retention, ok := found[topic]
		if !ok {
			retention = t.retention[topic]
		}
		kept[topic] = retention
	}
	t.retention = kept
}

type peekTarget struct {
	*partition
	offset int64
}

// toPeek returns at most limit offsets whose records are worth fetching to learn their timestamps.
func (t *Table) toPeek(limit int) (targets []peekTarget) {
	now := t.lock()
	defer t.mu.Unlock()
	for _, p := range t.partitions {
		patience := peekAfter
		if !p.head.IsZero() {
			patience *= 3 // an estimate will do while the table moves
		}
		if len(targets) < limit && t.kafkaError == "" && t.positioned[p.topic] &&
			len(p.buffered) == 0 && !p.peeked && age(now, p.behind) >= patience {
			targets = append(targets, peekTarget{p, p.next()})
		}
	}
	return targets
}

// peeked records the result of a peek: the first record at or after from is at offset and has the timestamp oldest. If
// oldest is zero, there is no record before offset.
func (t *Table) peeked(from peekTarget, oldest time.Time, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := from.partition
	if p.next() != from.offset || p.behind.IsZero() {
		return
	}
	if p.empty = offset; oldest.IsZero() {
		p.forget()
		return
	}
	if p.head, p.peeked = oldest, true; p.behind.Before(oldest) {
		p.head = p.behind
	}
}
