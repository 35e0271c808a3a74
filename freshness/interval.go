package freshness

import (
	"slices"
	"sync"
	"time"
)

const (
	// One slow checkpoint shortens the interval for the next paceRecent checkpoints. Two
	// slow ones shorten it for as long as both are among the last paceHistory.
	paceRecent  = 8
	paceHistory = 64
	// paceReserve is headroom for a slow checkpoint that has not been seen yet. It is capped at 30% of the target.
	paceReserve = 400 * time.Millisecond
	// catchUpInterval is the least interval while a backlog is read.
	catchUpInterval = 30 * time.Second
)

// Pacer picks the longest checkpoint interval that meets a freshness target at p99. A record
// waits for the interval, and then for the delay between its checkpoint being due and being
// committed. So the interval is the target minus the longest delay that is likely to recur:
// about 8 s, for a target of 10 s and delays of up to 1.5 s. It is safe for concurrent use.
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
	// Backlog is the age of the oldest readable record that is still unread, or zero if there is
	// none. The age of the last record read from the same partition is a good enough estimate.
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

// Due returns when to take the next checkpoint. Until then, call it again whenever records are
// read and after each Observe. The interval counts from the oldest pending record and not from
// a fixed tick, because the ticks of an interval that keeps changing would fall at random.
func (p *Pacer) Due(b Pending) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	wait, age := p.interval, b.age()
	switch {
	case b.Backlog > p.target:
		// The target cannot be met until the backlog is read, and large files read it fastest.
		wait = min(max(p.target, catchUpInterval), b.Last.Sub(b.First)+p.interval)
	case age >= p.interval && p.overdue:
		// Records are already old when they arrive, as when a producer sets their timestamps.
		// Committing sooner would not help.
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

// Observe records the timing of the checkpoint that held b. delay runs from when the
// checkpoint was due, or sealed if that was sooner, until it was in the table. commit is
// the last part of delay, the commit itself, which checkpoints go through one at a time.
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
	// Halving the interval doubles the snapshots, so go that low only for lasting slowness and not for outliers.
	return max(interval, min(p.target*11/20, room-margin), p.shortest())
}
