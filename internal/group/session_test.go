package group_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/checkpoint"
	"ingest/internal/group"
)

// This file is the simulation's stand-in for a pipeline. It makes the same calls of its Member, in the same order.

// machine is a process that may be started many times.
type machine struct {
	w       *world
	name    string // the highest commits
	zero    time.Time
	rate    float64       // of its clock
	upload  time.Duration // the longest that it takes to store a batch
	until   map[fault]time.Duration
	denied  error
	session *session // nil while it is down
}

func (w *world) newMachine(skew time.Duration, drift float64) *machine {
	m := &machine{
		w: w, name: fmt.Sprintf("%c%d", 'a'+w.IntN(26), len(w.machines)), upload: 100 * ms, until: map[fault]time.Duration{},
		zero: time.Unix(1e9, 0).Add(w.upTo(2*skew) - skew), rate: 1 + drift*(2*w.Float64()-1),
	}
	w.machines = append(w.machines, m)
	return m
}

func (m *machine) clock() time.Time { return m.zero.Add(time.Duration(float64(m.w.now) * m.rate)) }

func (m *machine) waitFor(t time.Time) time.Duration {
	return time.Duration(float64(t.Sub(m.clock()))/m.rate) + time.Microsecond
}

// session is one run of a consumer.
type session struct {
	*machine
	self   string
	member *group.Member[*batch]

	// What the Stream and the assembler hold in package stream.
	cursors             []*checkpoint.Range // by partition; nil unless assigned
	generation          int
	syncing, stopping   bool
	first, due, lastDue time.Time // of the open batch; zero while it is empty
	overdue, offGrid    bool
	timer               int // only the latest fires
	grid                group.Schedule
	barriers            []*barrier
	slots               int
	stored              time.Duration

	// The commit stage.
	storing, flying []*batch
	drained, final  bool // final says that no session follows
	roster          group.Roster
	link            *link
	task            *group.Task[*batch]
	looked, refused time.Time
	alarm           time.Time
	spins           int
	shortest        [2]time.Duration // interval, since the last two commits began
}

type batch struct {
	*file
	group.Batch
	barrier *barrier
}

// barrier seals a batch early.
type barrier struct {
	last      bool
	revoked   []int
	committed func()
}

type link struct {
	batches, up bool
	latest      time.Duration // arrival, which keeps the order
	joiner      group.Joiner
}

func (m *machine) start() {
	w := m.w
	s := &session{machine: m, self: m.name, cursors: make([]*checkpoint.Range, len(w.feeds)), looked: m.clock()}
	if m.session = s; !w.static {
		s.self = fmt.Sprint(m.name, "-", w.events)
	}
	s.member = group.NewMember[*batch](group.Config{
		Topics: []string{topic}, Schedule: s.wallGrid(), Heartbeat: w.beat, Recheck: w.recheck, Timeout: w.timeout, MaxAge: w.maxAge, NewID: w.Uint64,
		Room: func() int64 {
			if w.suffers(m, cramped) {
				return 100
			}
			return 1 << 30
		},
	}, w.view(), m.clock())
	w.join(s.self)
	s.step()
}

func (s *session) wallGrid() group.Schedule {
	return group.Schedule{At: time.Unix(1e9, 0), Every: s.w.interval}
}

func (s *session) tracef(format string, args ...any) {
	if s.w.trace != nil {
		role, _ := s.member.Role()
		s.w.trace("%s (%s): %s", s.self, role, fmt.Sprintf(format, args...))
	}
}

// after runs an event of the session's, and then a turn of its commit stage.
func (s *session) after(wait time.Duration, do func()) {
	s.w.after(wait, func() {
		if s.session != s {
			return
		} else if s.w.suffers(s.machine, paused) {
			s.after(s.until[paused]-s.w.now, do)
		} else if do(); s.session == s {
			s.step()
		}
	})
}

// stop asks for the last checkpoint.
func (s *session) stop() {
	if !s.stopping {
		s.stopping, s.barriers = true, append(s.barriers, &barrier{last: true})
	}
}

// end is the way out of a session that was not killed.
func (s *session) end(err error) {
	s.tracef("ends: %v", err)
	for _, msg := range s.member.Goodbye(s.clock()) {
		s.w.broadcast(msg)
	}
	if s.session = nil; s.final || !s.w.static {
		s.w.expel(s.self)
	}
	if err != nil {
		s.w.restarts++
	}
	if !s.final {
		s.w.after(s.w.upTo(500*ms), s.start)
	}
}

// sync takes in the group's latest rebalance.
func (s *session) sync() {
	w, g := s.w, &s.w.group
	if s.syncing || s.generation == g.generation || !slices.Contains(g.names, s.self) {
		return
	}
	s.generation, s.roster, s.syncing = g.generation, g.roster, true
	s.roster.Self = s.self
	s.member.SetRoster(s.roster)
	s.tracef("roster %+v", s.roster)

	var revoked, gained []int
	for p, target := range g.target {
		if target != s.self && g.holder[p] == s.self {
			revoked = append(revoked, p)
		} else if target == s.self && s.cursors[p] == nil && (g.holder[p] == "" || g.holder[p] == s.self) {
			gained, g.holder[p] = append(gained, p), s.self
		}
	}
	seek := func() {
		for _, p := range revoked {
			if g.holder[p] == s.self {
				g.holder[p] = ""
			}
		}
		if len(revoked) > 0 {
			w.rebalance()
		}
		s.seek(gained)
	}
	if len(revoked) == 0 {
		seek()
		return
	}
	flushed := false
	flush := &barrier{revoked: revoked, committed: func() {
		if !flushed {
			flushed = true
			seek()
		}
	}}
	s.barriers = append(s.barriers, flush)
	s.after(w.timeout, func() {
		if !flushed {
			s.revoke(flush)
			flush.committed()
		}
	})
}

func (s *session) revoke(b *barrier) {
	for _, p := range b.revoked {
		s.cursors[p] = nil
	}
	b.revoked = nil
}

func (s *session) seek(gained []int) {
	view, wait := s.w.view(), time.Duration(0)
	if len(gained) > 0 {
		wait = s.w.upTo(s.w.quick)
	}
	s.after(wait, func() {
		for _, p := range gained {
			at := view.Offsets[topic]
			s.cursors[p] = &checkpoint.Range{Topic: topic, TopicID: at.ID, Generation: at.Generation, Partition: int32(p), Base: at.Next(int32(p))}
			s.tracef("reads %d from %d", p, s.cursors[p].Base)
		}
		s.syncing = false
		s.schedule()
		s.sync()
	})
}

// schedule waits for the open batch's first record, and then for its checkpoint.
func (s *session) schedule() {
	if s.overdue || s.stopping {
		return
	}
	s.timer++
	timer, wait := s.timer, never
	if s.first.IsZero() {
		for p, cursor := range s.cursors {
			if feed := s.w.feeds[p]; cursor != nil && max(cursor.Base, 0) < feed.end(never) {
				wait = min(wait, feed.written(max(cursor.Base, 0))-s.w.now)
			}
		}
	} else {
		grid, from := s.grid, s.first
		if grid.Every == 0 {
			grid = s.wallGrid()
		} else if soonest := s.lastDue.Add(grid.Every / 2); soonest.After(from) {
			from = soonest
		}
		s.due = grid.Next(from)
		if s.offGrid = !s.due.After(s.clock()); s.offGrid {
			s.due = s.clock().Add(100 * ms)
		}
		wait = s.waitFor(s.due)
	}
	if wait == never {
		return
	}
	s.w.after(wait, func() {
		if s.timer != timer {
			return
		}
		s.after(0, func() {
			if s.overdue = !s.first.IsZero(); !s.overdue {
				s.first = s.clock()
				s.schedule()
			}
		})
	})
}

// seal takes the checkpoints that are due and have a slot.
func (s *session) seal() {
	for w := s.w; s.slots < w.inFlight && (s.overdue || len(s.barriers) > 0); {
		b := &batch{file: &file{id: len(w.files), author: s.machine, sealed: w.now, offGrid: s.offGrid}}
		w.files = append(w.files, b.file)
		for p, cursor := range s.cursors {
			if end := w.feeds[p].end(w.now); cursor != nil && end > max(cursor.Base, 0) {
				cursor.End.Next = end
				b.spans, b.Ranges = append(b.spans, span{p, max(cursor.Base, 0), end}), append(b.Ranges, *cursor)
				cursor.Base = end
			}
		}
		if len(s.barriers) > 0 {
			b.barrier, s.barriers = s.barriers[0], s.barriers[1:]
			if s.revoke(b.barrier); b.barrier.last {
				clear(s.cursors)
			}
		} else {
			s.lastDue = s.due
		}
		b.Written, b.Urgent = s.clock(), b.barrier != nil
		s.slots, s.overdue, s.first, s.timer = s.slots+1, false, time.Time{}, s.timer+1
		s.stored = max(s.stored, w.now+w.upTo(s.upload))
		s.schedule()
		s.storing = append(s.storing, b)
		s.after(s.stored-w.now, s.handOver)
	}
}

func (s *session) handOver() {
	b := s.storing[0]
	s.storing = s.storing[1:]
	s.tracef("stored file %d %v, early %t", b.id, b.spans, b.Urgent)
	if s.flying = append(s.flying, b); len(b.Ranges) > 0 {
		b.arrived = s.w.now
		s.member.Add(b.Batch, b, s.clock())
	}
	if b.barrier != nil {
		s.member.Hurry(b.barrier.last)
		s.drained = s.drained || b.barrier.last
	}
}

// step is one turn of the commit stage's loop.
func (s *session) step() {
	s.account()
	if s.drained && len(s.flying) == 0 && (s.task == nil || len(s.task.Items) == 0) {
		s.end(nil)
		return
	}
	s.takeRole()
	s.seal()
	wake := s.speak()
	if s.task == nil {
		if next := s.startTask(); !next.IsZero() && (wake.IsZero() || next.Before(wake)) {
			wake = next
		}
	}
	if s.spins++; wake.IsZero() || wake.After(s.clock()) {
		s.spins = 0
	} else if s.spins > 10 {
		s.w.failf("%s spins", s.self)
	}
	if !wake.IsZero() && (s.alarm.IsZero() || wake.Before(s.alarm)) {
		s.alarm = wake
		s.after(s.waitFor(wake), func() {
			if s.alarm.Equal(wake) {
				s.alarm = time.Time{}
			}
		})
	}
}

func (s *session) account() {
	for shown := s.member.TakeCommitted(); len(s.flying) > 0 && (len(shown) > 0 || len(s.flying[0].Ranges) == 0); s.flying = s.flying[1:] {
		b := s.flying[0]
		if len(b.Ranges) > 0 {
			if shown[0] != b {
				s.w.failf("%s was shown file %d before file %d", s.self, shown[0].id, b.id)
			}
			shown = shown[1:]
		}
		if s.slots--; b.barrier != nil && b.barrier.committed != nil {
			b.barrier.committed()
		}
	}
}

func (s *session) takeRole() {
	s.member.SetInterval(s.w.interval, s.clock())
	grid, shared := s.member.Schedule()
	s.shortest = [2]time.Duration{min(s.shortest[0], grid.Every), min(s.shortest[1], grid.Every)}
	if !shared {
		grid = group.Schedule{}
	}
	if grid != s.grid {
		s.grid = grid
		s.schedule()
	}
	wanted, batches := s.roster.Members > 1, s.roster.Committer == s.self
	if s.link != nil && (!wanted || s.link.batches != batches) {
		s.link = nil
		s.member.Link(false, s.denied)
	}
	if s.link == nil && wanted {
		s.member.Link(false, s.denied)
		s.listen(batches, 0)
	}
}

var errDenied = errors.New("denied")

func (s *session) listen(batches bool, wait time.Duration) {
	l := &link{batches: batches}
	s.link = l
	s.after(wait+s.w.upTo(100*ms), func() {
		switch {
		case s.link != l:
		case s.w.suffers(s.machine, denied):
			s.setLink(false, errDenied)
			s.listen(batches, s.w.recheck)
		case s.w.suffers(s.machine, unlinked):
			s.listen(batches, s.w.beat)
		default:
			s.setLink(true, nil)
		}
	})
}

func (s *session) setLink(up bool, denied error) {
	s.tracef("link %t, %v", up, denied)
	s.link.up, s.denied = up, denied
	s.member.Link(up, denied)
}

func (s *session) speak() time.Time {
	messages, wake := s.member.Messages(s.clock(), func(b *batch) []byte {
		b.sent++
		return binary.BigEndian.AppendUint64(make([]byte, b.id%100), uint64(b.id))
	})
	for _, msg := range messages {
		if s.link == nil || !s.link.up {
			s.w.failf("%s sends without a link", s.self)
		} else if s.w.trace != nil && msg.Batch != nil {
			s.tracef("sends %x %v, urgent %t", msg.Batch.ID, msg.Batch.Ranges, msg.Batch.Urgent)
		} else if s.w.trace != nil {
			s.tracef("tells %+v", *msg.News)
		}
		s.w.broadcast(msg)
	}
	return wake
}

func (s *session) receive(l *link, msg group.Message, part []byte) {
	if s.link != l {
		return
	}
	if part != nil {
		whole, err := l.joiner.Add(part)
		if err != nil {
			s.w.failf("join: %w", err)
		}
		if whole == nil {
			return
		}
		msg = *whole
	}
	body := new(batch)
	if msg.Batch != nil && len(msg.Batch.Ranges) > 0 {
		if s.w.suffers(s.machine, refusing) {
			if s.clock().Sub(s.refused) > s.w.recheck/3 {
				s.refused = s.clock()
				s.member.RequestLoad()
			}
			return
		}
		body.file = s.w.files[binary.BigEndian.Uint64(msg.Batch.Payload[len(msg.Batch.Payload)-8:])]
		body.arrived = s.w.now
	}
	s.member.Receive(msg, body, s.clock())
}

func (s *session) startTask() (wake time.Time) {
	if s.task, wake = s.member.Task(s.clock()); s.task != nil && len(s.task.Items) > 0 {
		s.commit()
	} else if s.task != nil {
		s.load()
	}
	return wake
}

func (s *session) load() {
	w := s.w
	if role, _ := s.member.Role(); role == group.Sender && s.clock().Sub(s.looked) < w.recheck {
		w.unasked++
	}
	w.loads++
	s.tracef("loads")
	w.after(w.upTo(w.quick/2), func() {
		view, err := w.view(), error(nil)
		if w.happens(failedLoad) {
			view, err = group.View{}, errors.New("no answer")
		}
		s.after(w.upTo(w.quick/2)+w.delay(slowLoad, w.timeout), func() { s.conclude(view, err) })
	})
}

func (s *session) commit() {
	w := s.w
	var ranges []checkpoint.Range
	var files []*file
	var stale error
	for _, item := range s.task.Items {
		ranges, files = append(ranges, item.Ranges...), append(files, item.Body.file)
		item.Body.waited = w.now - item.Body.arrived
		if w.maxAge > 0 && s.clock().Sub(item.Written) > w.maxAge {
			stale = checkpoint.ErrStale
			w.met[aged]++
		}
	}
	s.tracef("commits %v", ranges)
	w.commits = append(w.commits, commit{w.now, s.task.Due(), s.shortest[0]})
	s.shortest = [2]time.Duration{s.shortest[1], never}

	role, _ := s.member.Role()
	if role == group.Direct {
		w.met[wentDirect]++
	} else if w.racing++; w.racing > 1 {
		w.met[twoCommitters]++
	}
	// It lands whatever has become of the member.
	wait := w.upTo(w.quick/2) + w.delay(slowCommit, 2*w.timeout)
	w.after(wait, func() {
		if role != group.Direct {
			w.racing--
		}
		if stale == nil {
			if stale = w.append(ranges, files); stale != nil {
				w.met[refusedCommit]++
			} else if s.session != s {
				w.met[landedLate]++
			}
		}
		view := w.view()
		s.after(w.upTo(w.quick/2), func() { s.conclude(view, stale) })
	})
	if wait > w.timeout && w.IntN(2) == 0 { // or else it is busy with a key index, which has no limit
		s.after(w.timeout-ms, func() { s.end(errors.New("the commit has timed out")) })
	}
}

func (s *session) conclude(view group.View, err error) {
	s.tracef("is done at %d: %v", view.Sequence, err)
	s.task, s.looked = nil, s.clock()
	if err := s.member.Done(view, err, s.clock()); err != nil {
		s.end(err)
	}
}
