package group_test

import (
	"slices"
	"testing"
	"time"

	"ingest/internal/group"
)

// These histories have no faults.

// gather starts members, lets them find each other, and forgets what that took.
func (w *world) gather(members, partitions int, until time.Duration) (began time.Duration) {
	w.beat, w.timeout = w.pick(200*ms, 9*time.Second), 30*time.Second
	w.feed(partitions, until)
	for range members {
		w.newMachine(time.Hour, 0.0005).start()
	}
	w.runUntil(5 * time.Second)
	w.tally = tally{}
	return w.now
}

// retune has the interval change as a freshness target would: mostly a little, and now and then a lot.
func (w *world) retune(until time.Duration) {
	w.after(w.upTo(2*w.interval), func() {
		if w.now > until {
			return
		}
		if w.interval += w.upTo(w.interval/5) - w.interval/10; w.IntN(5) == 0 {
			w.interval = w.upTo(3 * time.Second)
		}
		w.interval = min(max(w.interval, 600*ms), 3*time.Second)
		for _, m := range w.machines {
			if m.session != nil {
				m.session.after(0, func() {})
			}
		}
		w.retune(until)
	})
}

// finish demands all records, each read once.
func (w *world) finish() {
	w.runUntil(w.feeds[0].until + 30*time.Second)
	w.demandAll()
	w.demandRest()
	for _, f := range w.files {
		if len(f.spans) > 0 && f.landed == 0 {
			w.failf("file %d was dropped, so %v were read twice", f.id, f.spans)
		}
	}
	if w.restarts > 0 {
		w.failf("%d sessions failed", w.restarts)
	}
}

func (w *world) demandThrift(files []*file) {
	for _, f := range files {
		if f.sent > 1 {
			w.failf("file %d was sent %d times", f.id, f.sent)
		}
	}
}

func eachPace(t *testing.T, count int, history func(w *world, changing bool)) {
	t.Run("fixed interval", func(t *testing.T) { simulate(t, count, func(w *world) { history(w, false) }) })
	t.Run("changing interval", func(t *testing.T) { simulate(t, count, func(w *world) { history(w, true) }) })
}

func TestOneSnapshotPerInterval(t *testing.T) {
	eachPace(t, 60, func(w *world, changing bool) {
		const until = 25 * time.Second
		members := []int{2, 2, 3, 3, 4, 5, 8, 20}[w.IntN(8)]
		began := w.gather(members, 1+w.IntN(2*members), until)
		files := len(w.files)
		for _, m := range w.machines {
			// Its clock goes on from where it is, at another rate.
			now := m.clock()
			m.rate, m.upload = 0.98+0.04*w.Float64(), w.pick(10*ms, 300*ms, time.Second, 4*time.Second)
			m.zero = m.zero.Add(now.Sub(m.clock()))
		}
		if w.quick = w.pick(10*ms, 100*ms, 2*time.Second); changing {
			w.retune(until)
		}
		w.finish()
		w.demandThrift(w.files[files:])
		if w.unasked > 0 {
			w.failf("senders loaded the table %d times before Recheck", w.unasked)
		}
		for i, c := range w.commits {
			if c.due.IsZero() {
				w.failf("the commit at %v is for no checkpoint", c.began)
			} else if i > 0 && c.due.Sub(w.commits[i-1].due) < c.interval {
				w.failf("the commit at %v is for a checkpoint only %v after the last", c.began, c.due.Sub(w.commits[i-1].due))
			}
		}
		if last := len(w.commits) - 1; last < 0 || !changing && last > 2+int((w.commits[last].began-began)/w.interval) {
			w.failf("%d snapshots", len(w.commits))
		}
	})
}

func TestACommitWaitsNoLongerThanTheDeadline(t *testing.T) {
	eachPace(t, 60, func(w *world, changing bool) {
		const until = 25 * time.Second
		w.inFlight = 4
		members := 3 + w.IntN(3)
		w.gather(members, 2*members, until)
		files, slow, longest := len(w.files), w.victim(), w.interval
		if slow.upload = w.pick(time.Second, 10*time.Second); changing {
			// One change, so that it is plain which deadline applies.
			w.interval = w.pick(700*ms, 1100*ms, 3*time.Second)
			w.runUntil(w.now + 6*time.Second)
			files, longest = len(w.files), w.interval
		}
		w.finish()
		for _, f := range w.files[files:] {
			// A load may be in the way.
			if f.author != slow && !f.offGrid && f.waited > longest/3+w.quick {
				w.failf("file %d waited %v for its commit", f.id, f.waited)
			}
		}
	})
}

// A sender that runs out of memory asks for a commit. What it has sent by then need not go again.
func TestHurryingSendsNothingTwice(t *testing.T) {
	simulate(t, 40, func(w *world) {
		w.gather(3, 4, 15*time.Second)
		files := len(w.files)
		for range 10 {
			w.after(w.upTo(10*time.Second), func() { w.strike(pressed, w.victim(), 0) })
		}
		w.finish()
		w.demandThrift(w.files[files:])
	})
}

func TestCleanHandOver(t *testing.T) {
	eachPace(t, 200, func(w *world, changing bool) {
		const until = 12 * time.Second
		members := 1 + w.IntN(4)
		began := w.gather(members, 1+w.IntN(8), until)
		if changing {
			w.retune(until)
		}
		files, committer := len(w.files), w.group.roster.Committer
		longest := w.interval
		for wait := time.Duration(0); wait < until; wait += 100 * ms {
			w.after(wait, func() { longest = max(longest, w.interval) })
		}
		w.runUntil(began + w.upTo(2*time.Second))
		if s := w.victim().session; members > 1 && w.IntN(2) == 0 {
			s.final = true
			s.after(0, s.stop)
		} else {
			w.newMachine(time.Hour, 0.0005).start()
		}
		w.finish()

		if w.group.roster.Committer == committer && members > 1 {
			w.demandThrift(w.files[files:])
		}
		// What the old committer held, or the new one did not yet listen for, has to go again.
		if i := slices.IndexFunc(w.files[files:], func(f *file) bool { return f.sent > 3 }); i >= 0 {
			w.failf("file %d was sent %d times", files+i, w.files[files+i].sent)
		}
		// Without a hand-over: the wait for a checkpoint, the upload, the deadline and the commit.
		usual := longest + 100*ms + longest/3 + w.quick
		for _, f := range w.files[files:] {
			for _, s := range f.spans {
				if took := f.landed - w.feeds[s.partition].written(s.from); took > usual+2*longest {
					w.failf("offset %d of partition %d took %v, at an interval of %v", s.from, s.partition, took, longest)
				}
			}
		}
	})
}

func TestASenderKeepsItsOwnIntervalUntilItHearsOne(t *testing.T) {
	now := time.Unix(0, 0)
	m := group.NewMember[int](group.Config{Schedule: group.Schedule{At: now, Every: time.Second}}, group.View{}, now)
	m.SetRoster(group.Roster{Self: "a", Committer: "b", Members: 2})
	m.SetInterval(time.Minute, now)
	if grid, _ := m.Schedule(); grid.Every != time.Minute {
		t.Fatalf("before any news, the interval is %v", grid.Every)
	}
	m.Receive(group.Message{From: "b", News: &group.News{Every: time.Hour}}, 0, now)
	m.SetInterval(time.Minute, now)
	if grid, _ := m.Schedule(); grid.Every != time.Hour {
		t.Fatalf("after news, the interval is %v", grid.Every)
	}
}
