package freshness

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// paceWorld simulates a table that is sent 20,000 records a second, in a chunk
// every 5 ms. Files close in parallel, commits run one at a time, and two
// checkpoints may be unfinished.
type paceWorld struct {
	target, length time.Duration
	// commit returns how long a commit that begins at a time takes.
	commit func(at time.Duration) time.Duration
	// transit is how old records are when they can be read.
	transit time.Duration
	// backlog is how much is waiting at the start. It is read at five times the rate.
	backlog time.Duration
}

type paceOutcome struct {
	p99       time.Duration
	intervals []time.Duration // one per snapshot
}

func (w paceWorld) run(seed uint64) (out paceOutcome) {
	const step = 5 * time.Millisecond
	type batch struct {
		Pending
		stamps   []time.Time
		due, end time.Time
		commit   time.Duration
	}
	r, p, zero := rand.New(rand.NewPCG(seed, 0)), NewPacer(w.target), time.Unix(1e9, 0)
	unread, free := zero.Add(-w.backlog-w.transit), zero
	var open batch
	var flying []batch
	var waits []time.Duration
	for now := zero; now.Before(zero.Add(w.length)); now = now.Add(step) {
		if len(flying) > 0 && !flying[0].end.After(now) {
			b := flying[0]
			flying = flying[1:]
			p.Observe(b.Pending, b.end.Sub(b.due), b.commit)
			for _, stamp := range b.stamps {
				waits = append(waits, b.end.Sub(stamp))
			}
		}
		if len(open.stamps) == 0 {
			open.First, open.Oldest = now, unread
		}
		for i := 0; i < 5 && !unread.After(now.Add(-w.transit)); i++ {
			open.stamps, unread = append(open.stamps, unread), unread.Add(step)
		}
		if open.Last, open.Backlog = now, 0; !unread.After(now.Add(-w.transit)) {
			open.Backlog = now.Sub(unread)
		}
		if open.due.IsZero() || open.due.After(now) {
			open.due = p.Due(open.Pending)
		}
		if open.due.After(now) || len(flying) == 2 {
			continue
		}
		span := now.Sub(open.First)
		closed := now.Add(5*time.Millisecond + span/100)
		if closed.After(free) {
			free = closed
		}
		open.commit = w.commit(now.Sub(zero)) + time.Duration(r.ExpFloat64()*float64(10*time.Millisecond))
		free = free.Add(open.commit)
		open.end, out.intervals = free, append(out.intervals, span)
		flying, open = append(flying, open), batch{}
	}
	slices.Sort(waits)
	out.p99 = waits[len(waits)*99/100]
	return out
}

// commitsTake returns commits of 20 ms that are slower by so much between two times.
func commitsTake(more, from, to time.Duration) func(time.Duration) time.Duration {
	return func(at time.Duration) time.Duration {
		if at >= from && at < to {
			return 20*time.Millisecond + more
		}
		return 20 * time.Millisecond
	}
}

func TestPacerMeetsTargetsWithFewSnapshots(t *testing.T) {
	const slower = 300 * time.Millisecond
	for _, target := range []time.Duration{time.Second, 10 * time.Second} {
		length := 40 * target
		for name, w := range map[string]paceWorld{
			"steady":          {commit: commitsTake(0, 0, 0)},
			"slow":            {commit: commitsTake(slower, 0, length)},
			"suddenly slow":   {commit: commitsTake(slower, length/2, length)},
			"slow for a time": {commit: commitsTake(slower, length/4, length/2)},
			"late records":    {commit: commitsTake(0, 0, 0), transit: target / 10},
			"slow now and then": {commit: func(at time.Duration) time.Duration {
				return commitsTake(slower, 0, target)(at % (12 * target))
			}},
		} {
			w.target, w.length = target, length
			for seed := range uint64(3) {
				got := w.run(seed)
				require.LessOrEqual(t, got.p99, target, "%s, seed %d", name, seed)
				require.LessOrEqual(t, len(got.intervals), 2*int(length/target), "%s, target %s, seed %d", name, target, seed)
			}
		}
	}
}

func TestPacerReactsAtOnceAndRelaxesSlowly(t *testing.T) {
	p := NewPacer(10 * time.Second)
	observe := func(n int, delay time.Duration) time.Duration {
		for range n {
			p.Observe(Pending{}, delay, delay)
		}
		return p.Interval()
	}
	require.Equal(t, 9400*time.Millisecond, observe(3, 100*time.Millisecond))
	require.Equal(t, 7500*time.Millisecond, observe(1, 2*time.Second))
	observe(1, 2*time.Second)
	require.Equal(t, 7500*time.Millisecond, observe(paceHistory/2, 100*time.Millisecond))
	require.Equal(t, 9400*time.Millisecond, observe(paceHistory/2, 100*time.Millisecond))

	require.Equal(t, 5500*time.Millisecond, observe(1, time.Hour), "one outage is no reason to flood the table")
	require.Equal(t, 9400*time.Millisecond, observe(paceRecent, 100*time.Millisecond))
	p.SetTarget(time.Minute)
	require.Equal(t, 56900*time.Millisecond, p.Interval())
}

func TestPacerMakesLargeFilesOfABacklog(t *testing.T) {
	got := paceWorld{target: time.Second, length: 120 * time.Second, backlog: 400 * time.Second, commit: commitsTake(0, 0, 0)}.run(1)
	require.Equal(t, []time.Duration{catchUpInterval, catchUpInterval, catchUpInterval}, got.intervals[:3])
	require.InDelta(t, 10, got.intervals[3].Seconds(), 0.5, "the backlog's end is committed at once")
	for _, interval := range got.intervals[6:] {
		require.InDelta(t, 0.7, interval.Seconds(), 0.1)
	}

	began := time.Unix(1e9, 0)
	stalled := Pending{First: began, Last: began.Add(time.Second), Backlog: time.Hour}
	require.Equal(t, began.Add(1500*time.Millisecond), NewPacer(time.Second).Due(stalled), "a backlog that is not being read holds nothing back")
}

func TestPacerStaysCalmWhenTheTargetCannotBeMet(t *testing.T) {
	const length = time.Minute
	slow := paceWorld{target: time.Second, length: length, commit: commitsTake(2*time.Second, 0, length)}.run(1)
	require.Less(t, slow.p99, 7*time.Second)
	require.InDelta(t, 2, slow.intervals[len(slow.intervals)-1].Seconds(), 0.2)

	old := paceWorld{target: time.Second, length: length, transit: time.Hour, commit: commitsTake(0, 0, 0)}.run(1)
	require.InDelta(t, 120, len(old.intervals), 3)
}
