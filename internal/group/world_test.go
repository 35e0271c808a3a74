package group_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"ingest/checkpoint"
	"ingest/internal/group"
)

// This file is what surrounds the members of a simulation: time, Kafka and the table.

const (
	ms    = time.Millisecond
	topic = "events"
	never = 1000 * time.Hour
)

// world is one history. Its times count from its start, and all its chances come from one seed.
type world struct {
	*rand.Rand
	now     time.Duration
	agenda  agenda
	events  int
	trace   func(format string, args ...any) // or nil
	failure error                            // the first

	// The config of all members.
	interval, beat, recheck, timeout, maxAge time.Duration
	inFlight                                 int
	static                                   bool          // members have instance IDs
	partBytes                                int           // zero if messages skip the wire format
	quick                                    time.Duration // the longest that a load or a commit takes, faults aside

	feeds    []feed // by partition
	machines []*machine
	group    consumerGroup

	sequence  int64
	snapshots []snapshot // the live ones
	lawless   bool       // the table does not apply rule 1
	racing    int        // commits under way by members that commit for all

	calm   time.Duration // when the faults stop
	chance map[fault]float64
	met    map[fault]int

	files []*file
	tally
}

// tally is what the promises are judged by.
type tally struct {
	commits           []commit
	messages, loads   int
	unasked, restarts int // loads by senders before Recheck, and sessions that failed
}

type commit struct {
	began    time.Duration
	due      time.Time
	interval time.Duration // the shortest since the last commit's checkpoint
}

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), met: map[fault]int{}, chance: map[fault]float64{}}
	w.interval, w.quick = time.Second, 100*ms
	w.beat, w.recheck = w.pick(200*ms, 500*ms, 2*time.Second), w.pick(3*time.Second, 30*time.Second)
	w.timeout, w.inFlight, w.static = 5*time.Second, 1+w.IntN(4), w.IntN(3) == 0
	w.snapshots = []snapshot{{offsets: checkpoint.Offsets{}.Move(topic, "id", nil)}}
	return w
}

func (w *world) pick(of ...time.Duration) time.Duration { return of[w.IntN(len(of))] }

func (w *world) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(w.Int64N(int64(most)))
}

func (w *world) failf(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf("at %v: %w", w.now, fmt.Errorf(format, args...))
	}
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

type agenda []*event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(*event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (w *world) after(wait time.Duration, do func()) {
	w.events++
	heap.Push(&w.agenda, &event{w.now + max(wait, 0), w.events, do})
}

func (w *world) runUntil(end time.Duration) {
	for w.failure == nil && len(w.agenda) > 0 && w.agenda[0].at <= end {
		e := heap.Pop(&w.agenda).(*event)
		w.now = e.at
		if e.do(); w.events > 500_000 {
			w.failf("the history does not end")
		}
	}
	w.now = end
}

// feed is a partition that gains a record every so often, until it falls idle.
type feed struct{ every, until time.Duration }

func (f feed) end(now time.Duration) int64 { return int64(min(now, f.until) / f.every) }

func (f feed) written(offset int64) time.Duration { return time.Duration(offset+1) * f.every }

// span is a run of records of one partition.
type span struct {
	partition int
	from, to  int64
}

// file is a batch's rows. What it holds is noted apart from the ranges that the protocol sees.
type file struct {
	id      int
	spans   []span
	author  *machine
	sent    int  // how often
	offGrid bool // it made up for a checkpoint that had passed
	sealed  time.Duration
	arrived time.Duration // at a committer
	waited  time.Duration // from then until its commit began
	landed  time.Duration
}

type snapshot struct {
	offsets checkpoint.Offsets
	spans   []span
}

func (w *world) view() group.View {
	return group.View{Sequence: w.sequence, Offsets: w.snapshots[len(w.snapshots)-1].offsets}
}

func (w *world) next(partition int) int64 { return w.view().Offsets[topic].Next(int32(partition)) }

func (w *world) add(s snapshot) {
	w.sequence, w.snapshots = w.sequence+1, append(w.snapshots, s)
	if w.trace != nil {
		w.trace("table: snapshot %d %v", w.sequence, s.spans)
	}
}

// append is the catalog's swap.
func (w *world) append(ranges []checkpoint.Range, files []*file) error {
	offsets, err := w.view().Offsets.Advance(ranges)
	if err != nil && w.lawless {
		offsets, err = w.view().Offsets, nil
		for _, r := range ranges {
			r.Generation, r.Base = offsets[topic].Generation, offsets[topic].Next(r.Partition)
			if further, err := offsets.Advance([]checkpoint.Range{r}); err == nil {
				offsets = further
			}
		}
	}
	if err != nil {
		return err
	}
	s := snapshot{offsets: offsets}
	for _, f := range files {
		s.spans, f.landed = append(s.spans, f.spans...), w.now
	}
	w.add(s)
	return nil
}

// audit demands that the live files hold each record below the table's offsets once, and no other.
func (w *world) audit() {
	for p, feed := range w.feeds {
		steps := make([]int, feed.end(w.now)+1)
		for _, snapshot := range w.snapshots {
			for _, s := range snapshot.spans {
				if s.partition == p {
					steps[s.from]++
					steps[s.to]--
				}
			}
		}
		copies, next := 0, w.next(p)
		for offset, step := range steps {
			if copies += step; int64(offset) < next && copies != 1 || int64(offset) >= next && copies != 0 {
				w.failf("%w: partition %d stands at %d and has offset %d in %d files", errInexact, p, next, offset, copies)
				return
			}
		}
	}
}

// consumerGroup is Kafka's coordinator. A partition goes to its target only once its holder has let go, or was expelled.
type consumerGroup struct {
	names          []string
	target, holder []string // by partition
	roster         group.Roster
	generation     int
}

func (w *world) join(name string) {
	if !slices.Contains(w.group.names, name) {
		w.group.names = append(w.group.names, name)
	}
	w.rebalance()
}

func (w *world) expel(name string) {
	w.group.names = slices.DeleteFunc(w.group.names, func(other string) bool { return other == name })
	for p, holder := range w.group.holder {
		if holder == name {
			w.group.holder[p] = ""
		}
	}
	w.rebalance()
}

// rebalance takes a heartbeat, which is a quarter of the interval.
func (w *world) rebalance() {
	w.after(w.upTo(w.interval/4), func() {
		g := &w.group
		if len(g.names) == 0 {
			return
		}
		g.generation++
		g.roster = group.Roster{Committer: slices.Max(g.names), Members: len(g.names), Readers: min(len(g.names), len(w.feeds))}
		for p := range g.target {
			g.target[p] = g.names[p%len(g.names)]
		}
		for _, m := range w.machines {
			if s := m.session; s != nil {
				s.after(w.upTo(20*ms)+w.delay(lateRoster, 5*w.interval), s.sync)
			}
		}
	})
}

// broadcast is the control topic.
func (w *world) broadcast(msg group.Message) {
	w.messages++
	parts := [][]byte{nil}
	if w.partBytes > 0 {
		var err error
		if parts, err = group.Split(msg, w.Uint64(), w.partBytes); err != nil {
			w.failf("split: %w", err)
		}
	}
	for _, m := range w.machines {
		s := m.session
		if s == nil || s.link == nil || !s.link.up || msg.Batch != nil && (!s.link.batches || w.suffers(m, deaf)) {
			continue
		}
		link := s.link
		link.latest = max(link.latest, w.now+ms+w.upTo(10*ms))
		for _, part := range parts {
			if w.IntN(len(parts)) == 0 && w.happens(lost) {
				continue
			}
			for again := true; again; again = w.happens(repeated) {
				s.after(link.latest-w.now+w.delay(reordered, w.pick(50*ms, time.Second, 8*time.Second)), func() { s.receive(link, msg, part) })
			}
		}
	}
}
