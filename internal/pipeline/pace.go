package pipeline

import (
	"context"
	"sync"
	"time"

	"ingest/freshness"
	"ingest/internal/metrics"
)

// pace says when checkpoints are due: at a fixed interval, or as a target needs.
type pace struct {
	// changed tells assemble to work its next checkpoint out again.
	changed chan struct{}

	mu            sync.Mutex // guards the rest
	fixed, target time.Duration
	pacer         *freshness.Pacer   // nil without a target
	rouse         context.CancelFunc // ends a rest, if there has been one
}

// SetPace changes checkpoint.interval and checkpoint.freshness, of which the
// latter counts unless it is zero. It may be called at any time, and applies to
// the records that are buffered already.
func (p *Pipeline) SetPace(interval, target time.Duration) {
	p.pace.mu.Lock()
	defer p.pace.mu.Unlock()
	if p.pace.fixed == interval && p.pace.target == target {
		return
	}
	p.pace.fixed, p.pace.target = interval, target
	switch {
	case target == 0:
		p.pace.pacer = nil
	case p.pace.pacer == nil:
		p.pace.pacer = freshness.NewPacer(target)
	default:
		p.pace.pacer.SetTarget(target)
	}
	if p.pace.rouse != nil {
		p.pace.rouse()
	}
	p.pace.announce(p.meter)
}

// announce is called with mu held, and so is current.
func (p *pace) announce(meter *metrics.Table) {
	meter.SetPace(p.current(), p.target)
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *pace) current() time.Duration {
	if p.pacer != nil {
		return p.pacer.Interval()
	}
	return p.fixed
}

func (p *pace) interval() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current()
}

// due returns when a checkpoint of pending is due, or false if the interval is fixed.
func (p *pace) due(pending freshness.Pending) (time.Time, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pacer == nil {
		return time.Time{}, false
	}
	return p.pacer.Due(pending), true
}

// learn takes in a commit that has just ended. b is its oldest batch.
func (p *pace) learn(meter *metrics.Table, b *batch, began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pacer != nil {
		p.pacer.Observe(b.pending, time.Since(b.due), time.Since(began))
		p.announce(meter)
	}
}

// onChange has the next SetPace call rouse.
func (p *pace) onChange(rouse context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rouse = rouse
}

// schedule sets the timer for the open batch's checkpoint. A target's moves
// with each chunk, and a fixed interval's only if it has changed.
func (a *assembler) schedule(changed bool) {
	b := a.open
	if a.due || b.pending.First.IsZero() {
		return
	}
	due, paced := a.pace.due(b.pending)
	if grace := a.cfg.Retention.FileGrace; paced && grace > 0 && due.Sub(b.pending.First) > grace/4 {
		due = b.pending.First.Add(grace / 4) // or its first files would be too old to commit
	}
	if !paced {
		if !changed && !b.due.IsZero() {
			return
		}
		due = time.Now().Add(a.untilDue())
	}
	a.begun = true
	// A checkpoint that is due stays so, however fast chunks follow each other.
	if now := time.Now(); !b.due.IsZero() && !b.due.After(now) || !due.After(now) {
		if b.due.IsZero() || due.Before(b.due) {
			b.due = due
		}
		a.fallDue()
	} else if !due.Equal(b.due) {
		b.due = due
		a.timer.Reset(due.Sub(now))
	}
}

func (a *assembler) fallDue() {
	a.timer.Stop()
	a.due = true
	a.meter.Begin(metrics.Overdue)
}

// clearDue is for when the open batch is sealed or dropped.
func (a *assembler) clearDue() {
	a.timer.Stop()
	if a.due {
		a.due = false
		a.meter.End(metrics.Overdue)
	}
}
