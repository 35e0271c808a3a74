package stream

import (
	"cmp"
	"context"
	"hash/fnv"
	"sync"
	"time"

	"ingest/freshness"
	"ingest/internal/daemon/metrics"
	"ingest/internal/group"
)

// pace says when checkpoints are due: at a fixed interval, as a target needs, or with the rest of a group.
type pace struct {
	// changed tells assemble to work its next checkpoint out again, and retuned tells the commit stage.
	changed, retuned chan struct{}

	mu            sync.Mutex // guards the rest
	fixed, target time.Duration
	pacer         *freshness.Pacer   // nil without a target
	shared        group.Grid         // zero unless one member commits for several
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
	nudge(p.pace.retuned)
}

func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// share makes checkpoints fall on a group's grid, or no longer.
func (p *pace) share(meter *metrics.Table, grid group.Grid, shared bool) {
	if !shared {
		grid = group.Grid{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if grid != p.shared {
		p.shared = grid
		p.announce(meter)
	}
}

func (p *pace) grid() (group.Grid, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shared, p.shared.Every > 0
}

// announce is called with mu held, and so is own.
func (p *pace) announce(meter *metrics.Table) {
	meter.SetPace(cmp.Or(p.shared.Every, p.own()), p.target)
	nudge(p.changed)
}

func (p *pace) own() time.Duration {
	if p.pacer != nil {
		return p.pacer.Interval()
	}
	return p.fixed
}

// interval returns the one in use.
func (p *pace) interval() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.shared.Every, p.own())
}

// wanted returns the interval that the config calls for.
func (p *pace) wanted() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.own()
}

// due returns when a checkpoint of pending is due, or false if checkpoints fall on a grid.
func (p *pace) due(pending freshness.Pending) (time.Time, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pacer == nil || p.shared.Every > 0 {
		return time.Time{}, false
	}
	return p.pacer.Due(pending), true
}

// learn takes in a commit that has just ended. b is its oldest batch.
func (p *pace) learn(meter *metrics.Table, b *batch, began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pacer != nil && p.shared.Every == 0 {
		p.pacer.Observe(b.pending, time.Since(b.due), time.Since(began))
		p.announce(meter)
	}
}

// learnFromGroup takes in a commit for all members, which ended so long after their checkpoint.
func (p *pace) learnFromGroup(meter *metrics.Table, delay, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pacer != nil {
		p.pacer.Observe(freshness.Pending{}, delay, took)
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

// untilDue returns the wait for the checkpoint of a batch that begins now. The
// first records were waiting while the session joined its group, so a checkpoint
// that passed meanwhile is made up for, after a moment to gather them.
func (a *assembler) untilDue() time.Duration {
	const gather = 100 * time.Millisecond
	from := time.Now()
	if !a.begun {
		from = a.began
	} else if !a.open.due.IsZero() {
		from = a.open.pending.First // the grid has changed under the batch
	}
	grid, shared := a.pace.grid()
	if !shared {
		grid = wallGrid(from, a.cfg.Name, a.ownInterval())
	} else if soonest := a.lastDue.Add(grid.Every / 2); soonest.After(from) {
		from = soonest // news moves the grid a little, which must not bring the last checkpoint round again
	}
	if wait := time.Until(grid.Next(from)); wait > 0 {
		return wait
	}
	return gather
}

// wallGrid returns the wall-clock multiples of the interval. A hash of the name
// shifts those, so that tables do not commit at once.
func wallGrid(now time.Time, name string, interval time.Duration) group.Grid {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	shift := time.Duration(hash.Sum64() % uint64(interval))
	return group.Grid{At: now.Add(-(time.Duration(now.UnixNano()) - shift) % interval), Every: interval}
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
