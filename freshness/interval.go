package freshness

import (
	"slices"
	"sync"
	"time"
)

const (
	// A slow checkpoint shortens the interval for paceRecent checkpoints, and two
	// of them for as long as both are among the last paceHistory.
	paceRecent  = 8
	paceHistory = 64
	// paceReserve is kept free, up to 30% of the target, for a slowness that has yet to show.
	paceReserve = 400 * time.Millisecond
	// catchUpInterval is the least interval while a backlog is read.
	catchUpInterval = 30 * time.Second
)

// Pacer picks the longest checkpoint interval that meets a freshness target at
// p99. A record's wait is the interval plus the time from when its checkpoint
// was due until it is committed, so the interval is the target less the highest
// of those times that is likely to come again. It is safe for concurrent use.
type Pacer struct {
	mu     sync.Mutex // guards the rest
	target time.Duration
	delays []time.Duration // from due to committed, oldest first
	// commit is how long commits take now, and lastCommit how long the last one did.
	commit, lastCommit time.Duration
	interval           time.Duration
	overdue            bool // the last checkpoint's records came too old to meet the target
}

// Pending describes the records that wait for the next checkpoint.
type Pending struct {
	// First and Last are when the first and the last of them were read.
	First, Last time.Time
	// Oldest is the lowest of their Kafka timestamps, or zero.
	Oldest time.Time
	// Backlog is the age of the oldest readable record that is still unread, or
	// zero if there is none. That of the last record read from its partition will do.
	Backlog time.Duration
}

// NewPacer returns a Pacer that knows nothing yet of what checkpoints take.
func NewPacer(target time.Duration) *Pacer {
	p := &Pacer{}
	p.SetTarget(target)
	return p
}

// SetTarget changes the target, and keeps what was learned.
func (p *Pacer) SetTarget(target time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	p.interval = p.pick()
}

// Interval returns the interval for a table that keeps up.
func (p *Pacer) Interval() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.interval
}

// Due returns when to take the next checkpoint. Until then, ask again whenever
// records are read and after each Observe. The time counts from the oldest
// record: multiples of an interval that keeps changing would fall at random.
func (p *Pacer) Due(b Pending) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	wait, age := p.interval, b.age()
	switch {
	case b.Backlog > p.target:
		// The target is lost for now, and large files end that soonest.
		wait = min(max(p.target, catchUpInterval), b.Last.Sub(b.First)+p.interval)
	case age >= p.interval && p.overdue:
		// Records keep coming old, as from a producer that sets their timestamps. Haste would not help.
		wait = min(p.interval, max(p.target/2, p.commit))
	default:
		wait = max(wait-age, p.shortest())
	}
	return b.First.Add(max(wait, b.Last.Sub(b.First)))
}

// age is how old the oldest record was when the first was read.
func (b Pending) age() time.Duration {
	if b.Oldest.IsZero() {
		return 0
	}
	return max(0, b.First.Sub(b.Oldest))
}

// Observe learns from a checkpoint of b. Delay runs from when it was due, or
// sealed if that was sooner, until it was in the table. Commit is the last part
// of that, which checkpoints go through one at a time.
func (p *Pacer) Observe(b Pending, delay, commit time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.overdue = b.age() >= p.interval
	if b.Backlog > p.target || b.Last.Sub(b.First) > 2*max(p.target, p.interval) {
		return // a backlog's large files say nothing about the usual ones
	}
	if len(p.delays) == paceHistory {
		p.delays = slices.Delete(p.delays, 0, 1)
	}
	p.delays = append(p.delays, delay)
	p.commit, p.lastCommit = min(commit, p.lastCommit, catchUpInterval), commit // one alone may be an outage
	p.interval = p.pick()
}

// shortest is the interval below which checkpoints would only queue, or flood the table.
func (p *Pacer) shortest() time.Duration { return max(p.commit, p.target/10) }

func (p *Pacer) pick() time.Duration {
	n, margin := len(p.delays), p.target/20
	if n == 0 {
		return p.target / 2
	}
	room := p.target - margin - slices.Min(p.delays[max(0, n-2):])
	if room < p.shortest() {
		return max(p.target/2, p.commit) // no interval meets the target
	}
	peak := slices.Max(p.delays[max(0, n-paceRecent):])
	if n > 1 {
		peak = max(peak, slices.Sorted(slices.Values(p.delays))[n-2])
	}
	interval := p.target - max(peak+margin, min(paceReserve, p.target*3/10))
	// Only lasting slowness, not outliers, is worth twice the snapshots.
	return max(interval, min(p.target*11/20, room-margin), p.shortest())
}
