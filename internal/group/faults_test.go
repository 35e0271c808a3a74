package group_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"ingest/checkpoint"
	"ingest/internal/group"
)

var (
	histories = flag.Int("histories", 0, "simulate this many histories in each test, in place of its own number")
	onlySeed  = flag.Int("seed", -1, "simulate this one history, and print its trace")
)

var errInexact = errors.New("the table is not exact")

type fault string

const (
	// These befall a message, a rebalance or a task.
	lost       fault = "a message or part is lost"
	repeated   fault = "a message or part is repeated"
	reordered  fault = "a message or part is overtaken"
	lateRoster fault = "a member learns late of a rebalance"
	slowLoad   fault = "a load is slow"
	failedLoad fault = "a load fails"
	slowCommit fault = "a commit is slow"

	// These befall a machine for a while.
	paused   fault = "a member is paused"
	unlinked fault = "a link is down"
	denied   fault = "a link is denied"
	deaf     fault = "a committer hears no batches"
	refusing fault = "a committer cannot read batches"
	cramped  fault = "a committer has little room"

	// These strike once.
	killed     fault = "a member is killed"
	left       fault = "a member leaves"
	expelled   fault = "a member is expelled and does not know"
	pressed    fault = "a member seals early"
	retuned    fault = "the interval changes"
	rolledBack fault = "the table is rolled back"
	moved      fault = "the table's offsets are moved"

	// These follow from the others.
	twoCommitters fault = "two committers race"
	twoOwners     fault = "a partition has two owners"
	refusedCommit fault = "rule 1 refuses a commit"
	landedLate    fault = "a commit lands after its member's end"
	wentDirect    fault = "a member commits its own batches"
	aged          fault = "files are too old to commit"
)

var (
	chances  = []fault{lost, repeated, reordered, lateRoster, slowLoad, failedLoad, slowCommit}
	blows    = []fault{paused, unlinked, denied, deaf, refusing, cramped, killed, left, expelled, pressed, retuned, rolledBack, moved}
	outcomes = []fault{twoCommitters, twoOwners, refusedCommit, landedLate, wentDirect, aged}
)

func (w *world) happens(f fault) bool {
	if w.now >= w.calm || w.Float64() >= w.chance[f] {
		return false
	}
	w.met[f]++
	return true
}

func (w *world) delay(f fault, most time.Duration) time.Duration {
	if w.happens(f) {
		return w.upTo(most)
	}
	return 0
}

func (w *world) suffers(m *machine, f fault) bool {
	if w.now >= w.calm || w.now >= m.until[f] {
		return false
	}
	w.met[f]++
	return true
}

func (w *world) sessionTimeout() time.Duration { return 5 * w.beat }

// strike brings a fault on a machine. All that lasts is over when the calm begins.
func (w *world) strike(f fault, m *machine, lasts time.Duration) {
	s := m.session
	if s == nil {
		return
	}
	s.tracef("FAULT for %v: %s", lasts, f)
	lasts = min(lasts, w.calm-w.now)
	switch f {
	case paused, unlinked, denied, deaf, refusing, cramped:
		m.until[f] = max(m.until[f], w.now+lasts)
		if f == paused && lasts > w.sessionTimeout() {
			w.after(w.sessionTimeout(), func() { w.strike(expelled, m, lasts) })
		} else if f == unlinked || f == denied {
			s.after(0, func() {
				if s.link != nil && s.link.up {
					s.setLink(false, nil)
					s.listen(s.link.batches, 0)
				}
			})
		}
		return
	case killed:
		m.session = nil
		w.after(lasts, m.start)
		w.after(w.sessionTimeout(), func() {
			if m.session == nil || m.session.self != s.self {
				w.expel(s.self)
			}
		})
	case left:
		s.after(0, s.stop)
	case expelled:
		w.expel(s.self)
		s.after(lasts, s.stop)
		w.after(lasts/2, func() {
			for p, cursor := range s.cursors {
				if m.session == s && cursor != nil && slices.ContainsFunc(w.machines, func(o *machine) bool { return o != m && o.session != nil && o.session.cursors[p] != nil }) {
					w.met[twoOwners]++
				}
			}
		})
	case pressed:
		s.after(0, func() { s.barriers = append(s.barriers, &barrier{}) })
	case retuned:
		w.interval = 500*ms + w.upTo(2*time.Second)
	case rolledBack:
		w.audit()
		w.snapshots = w.snapshots[:max(1, len(w.snapshots)-1-w.IntN(4))] // its sequence number stays
	case moved:
		p := w.IntN(len(w.feeds))
		from, to := max(w.next(p), 0), w.Int64N(w.feeds[p].end(w.now)+1)
		// The span cancels out if it runs backwards: those records are meant to come twice.
		w.add(snapshot{w.view().Offsets.Move(topic, "id", map[int32]checkpoint.Position{int32(p): {Next: to}}), []span{{p, from, to}}})
	}
	w.met[f]++
}

// victim is the committer half of the time.
func (w *world) victim() *machine {
	for _, m := range w.machines {
		if m.session != nil && m.session.self == w.group.roster.Committer && w.IntN(2) == 0 {
			return m
		}
	}
	return w.machines[w.IntN(len(w.machines))]
}

func (w *world) feed(partitions int, until time.Duration) {
	w.group.target, w.group.holder = make([]string, partitions), make([]string, partitions)
	for range partitions {
		w.feeds = append(w.feeds, feed{20*ms + w.upTo(w.pick(100*ms, 100*ms, 3*time.Second)), until})
	}
}

// storm runs a history with a random choice of the faults.
func (w *world) storm() {
	w.calm = w.pick(6*time.Second, 10*time.Second, 20*time.Second)
	w.feed(1+w.IntN(5), w.calm+w.upTo(3*time.Second))
	for p := range w.feeds {
		if w.IntN(4) == 0 {
			w.feeds[p].until = w.upTo(w.calm)
		}
	}
	if w.IntN(8) == 0 {
		w.partBytes = 200 + w.IntN(400)
	}
	skew := time.Hour
	if w.IntN(4) == 0 {
		skew, w.maxAge = 200*ms, 8*time.Second
	}
	for range 2 + w.IntN(3) {
		m := w.newMachine(skew, 0.02)
		m.upload = w.pick(100*ms, 100*ms, 2*time.Second)
		w.after(w.upTo(w.pick(time.Second, w.calm)), m.start)
	}
	for _, f := range chances {
		w.chance[f] = []float64{0, 0, 0.05, 0.3}[w.IntN(4)]
	}
	for range w.IntN(10) {
		f := blows[w.IntN(len(blows))]
		w.after(w.upTo(w.calm), func() { w.strike(f, w.victim(), w.upTo(w.pick(time.Second, w.calm))) })
	}
	// Time for what the faults have begun, for a load, and for a member to give up and be won back.
	w.runUntil(w.calm + 4*w.timeout + 2*w.recheck + 30*w.beat)
	w.demandAll()
	w.demandRest()
}

// demandAll demands that the table has every record, once.
func (w *world) demandAll() {
	w.audit()
	for p, feed := range w.feeds {
		if max(w.next(p), 0) != feed.end(never) {
			w.failf("partition %d is stuck at %d of %d", p, w.next(p), feed.end(never))
		}
	}
}

// demandRest demands one committer, and that a group with nothing to do does nothing but recheck the table.
func (w *world) demandRest() {
	roles, members := map[group.Role]int{}, 0
	for _, m := range w.machines {
		if s := m.session; s != nil {
			role, _ := s.member.Role()
			roles[role]++
			if members++; len(s.flying) > 0 || s.member.Held() != 0 {
				w.failf("%s keeps %d batches, and %d bytes of others'", s.self, len(s.flying), s.member.Held())
			}
		}
	}
	if members != len(w.group.names) || roles[group.Committer]+roles[group.Alone] != 1 || roles[group.Sender] != members-1 {
		w.failf("the roles of %v are %v", w.group.names, roles)
	}
	before := w.tally
	w.runUntil(w.now + 2*w.recheck)
	if w.messages > before.messages || len(w.commits) > len(before.commits) || w.loads > before.loads+3*members {
		w.failf("at rest there were %d messages, %d commits and %d loads", w.messages-before.messages, len(w.commits)-len(before.commits), w.loads-before.loads)
	}
}

// simulate runs count histories, or a quarter of them with -short.
func simulate(t *testing.T, count int, history func(*world)) {
	t.Helper()
	first, failures := 0, 0
	switch {
	case *onlySeed >= 0:
		first, count = *onlySeed, 1
	case *histories > 0:
		count = *histories
	case testing.Short():
		count /= 4
	}
	for seed := first; seed < first+count && failures < 5; seed++ {
		w := newWorld(uint64(seed))
		if *onlySeed >= 0 {
			w.trace = func(format string, args ...any) {
				fmt.Printf("%9.3f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
			}
		}
		if history(w); w.failure != nil {
			failures++
			t.Errorf("-seed %d: %v", seed, w.failure)
		}
	}
}

func TestHistoriesAreExactAndMakeProgress(t *testing.T) {
	met, count := map[fault]int{}, 0
	simulate(t, 2000, func(w *world) {
		w.storm()
		count++
		for f := range w.met {
			met[f]++
		}
	})
	for _, f := range slices.Concat(chances, blows, outcomes) {
		if t.Logf("%6d of %d histories: %s", met[f], count, f); met[f] < count/200 {
			t.Errorf("too few")
		}
	}
}

func TestHistoriesFailWithoutRuleOne(t *testing.T) {
	const count = 100
	inexact := 0
	for seed := range uint64(count) {
		w := newWorld(seed)
		w.lawless = true
		if w.storm(); errors.Is(w.failure, errInexact) {
			inexact++
		}
	}
	if inexact < count/5 {
		t.Errorf("only %d of %d histories noticed", inexact, count)
	}
}

func TestMembersGoOnUnderALastingFault(t *testing.T) {
	for _, f := range []fault{unlinked, denied, deaf, refusing, cramped} {
		t.Run(string(f), func(t *testing.T) {
			simulate(t, 20, func(w *world) {
				w.calm, w.beat, w.quick = never, 500*ms, w.pick(100*ms, 500*ms)
				w.feed(4, 30*time.Second)
				for range 3 {
					w.newMachine(time.Hour, 0.02).start()
				}
				w.runUntil(3 * time.Second)
				w.strike(f, w.victim(), never)
				w.runUntil(15 * time.Second) // they have given up on the committer
				files := len(w.files)
				w.runUntil(40 * time.Second)
				w.demandAll()
				for _, f := range w.files[files:] {
					if took := f.landed - f.sealed; f.landed > 0 && took > 2*w.beat+2*w.interval+2*w.quick {
						w.failf("file %d took %v", f.id, took)
					}
				}
			})
		})
	}
}
