// Package group lets several processes run a table, and commit as one.
//
// A [Membership] shares out each table's partitions, through one Kafka group for all tables.
//
// A rebalance names one member the committer. The others send it their sealed batches over a Kafka topic, the control
// topic, and resend them until they are in the table. The committer commits them together, once per checkpoint, and
// broadcasts the table's new state as [News].
//
// Exactly-once needs none of this. Messages may be lost, repeated, delayed
// and reordered, and any number of members may commit at once, because a commit
// is accepted only if its batches start where the table ends. So the protocol
// has no epochs and no leases. It only has to ensure progress:
//
//   - A member keeps each batch until it is in the table.
//   - It drops its batches only when a load, begun after it had them, shows that
//     they can no longer fit. News alone is never enough.
//   - When no committer answers, it commits its own batches.
//
// A [Member] is that logic alone. It does no I/O and reads no clock, so that a
// simulation can run the very code that a pipeline does.
package group

import (
	"errors"
	"time"
)

// Config configures a Member.
type Config struct {
	// Topics are those that the member reads.
	Topics []string
	// Schedule is the member's own checkpoints, which it follows until a committer announces the group's.
	Schedule Schedule
	// Heartbeat is how often a committer says which batches it holds. A batch that goes unmentioned for two heartbeats is resent.
	Heartbeat time.Duration
	// Recheck is the longest that the table goes without a load.
	Recheck time.Duration
	// Timeout is how long one commit may keep the other members waiting.
	Timeout time.Duration
	// MaxAge is the age beyond which files may no longer be committed. Zero means none.
	MaxAge time.Duration
	// Room returns how many bytes of other members' batches may be held.
	Room func() int64
	// NewID returns a number that no member has had before.
	NewID func() uint64
}

// Role says how a member's batches reach the table.
type Role string

// The roles.
const (
	Alone     Role = "alone"     // it is the only member
	Committer Role = "committer" // it commits for all
	Sender    Role = "sender"    // the committer commits them
	Direct    Role = "direct"    // it commits its own, as the control topic is unusable or the committer does not answer
)

// Item is a Batch together with Body, the caller's own representation of it.
type Item[T any] struct {
	Batch
	Body T

	own     bool
	checked bool // a load has begun since it came
	// For the member's own batches:
	inTable bool      // the table has it
	sent    time.Time // when it was sent, or last confirmed as held; zero if it is to be sent now
	hurried bool      // it has become urgent since it was sent
	// For other members' batches:
	taken bool  // the task under way commits it
	size  int64 // of its payload, which Body has replaced
}

// Task is work on the table: a commit of Items in their order or, if there are none, a load of the table.
type Task[T any] struct {
	Items []*Item[T]

	began     time.Time
	due       time.Time // of the checkpoint that it completes, if any
	news      bool      // the view has changed since it began
	needsLoad bool      // it is a load that needsLoad asked for
}

// Due returns when the group's checkpoint that the task commits was due. It is zero for any other task.
func (t *Task[T]) Due() time.Time { return t.due }

// Member is one process's part in a table's group, for one run of its consumer.
// It is not safe for concurrent use.
//
// Its owner reports each event to it, and then calls TakeCommitted, Messages and Task.
type Member[T any] struct {
	cfg               Config
	roster            Roster
	schedule          Schedule
	scheduleAnnounced bool  // a committer has announced the schedule
	linked            bool  // the link to the control topic is up
	denied            error // why the control topic cannot be used

	view      View
	lastTask  time.Time // when the last task ended
	needsLoad bool      // view may be wrong, so the table must be loaded
	holdOff   time.Time // a load has failed, and the next waits until then
	task      *Task[T]  // under way
	took      time.Duration

	own      []*Item[T] // in the order of their sealing
	stopping bool
	senderState
	committerState[T]
}

// NewMember returns a member that is alone, at a table that was loaded just now.
func NewMember[T any](cfg Config, view View, now time.Time) *Member[T] {
	return &Member[T]{cfg: cfg, roster: Roster{Members: 1, Readers: 1}, schedule: cfg.Schedule, view: view, lastTask: now}
}

// Role returns the member's role, and for Direct the reason.
func (m *Member[T]) Role() (Role, error) {
	switch {
	case m.roster.Members <= 1:
		return Alone, nil
	case m.denied != nil:
		return Direct, m.denied
	case m.roster.Committer == m.roster.Self:
		return Committer, nil
	case m.unanswered >= maxUnanswered:
		return Direct, errNoAnswer
	case m.stopping && m.abandoned:
		return Direct, errAbandoned
	}
	return Sender, nil
}

func (m *Member[T]) is(role Role) bool {
	now, _ := m.Role()
	return now == role
}

// View returns the table as it was last seen or heard of.
func (m *Member[T]) View() View { return m.view }

// Took returns the duration of the last commit, whichever member made it.
func (m *Member[T]) Took() time.Duration { return m.took }

// Schedule returns the group's schedule, or false if the member takes its checkpoints independently.
func (m *Member[T]) Schedule() (Schedule, bool) { return m.schedule, m.is(Committer) || m.is(Sender) }

// SetInterval changes the checkpoint interval, unless the member is a sender that follows the committer's. A sender that
// has not received any news yet uses its own interval until it does.
func (m *Member[T]) SetInterval(every time.Duration, now time.Time) {
	if (!m.is(Sender) || !m.scheduleAnnounced) && every != m.schedule.Every {
		m.schedule, m.announce = Schedule{m.schedule.Last(now), every}, true
	}
}

// SetRoster handles a rebalance.
func (m *Member[T]) SetRoster(r Roster) {
	if r.Committer != m.roster.Committer || r.Members <= 1 {
		m.needsLoad = m.needsLoad || m.is(Sender) // it may have to commit now, and knows the table only from news
		m.senderState, m.committerState = senderState{}, committerState[T]{hello: true}
		m.sendAgain()
	}
	m.roster, m.announce = r, true // a new member has yet to learn the schedule
}

// Link tells the member whether its link to the control topic is up. denied, unless nil, is why the link will stay down
// until an operator acts.
func (m *Member[T]) Link(up bool, denied error) {
	if m.linked, m.denied = up, denied; up {
		m.hello = true
		m.sendAgain()
	} else if denied != nil {
		m.committerState = committerState[T]{}
	}
}

// Add takes the member's next sealed batch, which has ranges. Its ID is set here.
func (m *Member[T]) Add(b Batch, body T, now time.Time) {
	b.ID = m.cfg.NewID()
	m.own = append(m.own, &Item[T]{Batch: b, Body: body, own: true})
	if m.is(Committer) && !b.Urgent {
		m.report(m.roster.Self, now)
	}
	m.markCommitted()
}

// Hurry asks for all the member's batches to be committed now. last says that no other follows.
func (m *Member[T]) Hurry(last bool) {
	m.stopping = m.stopping || last
	for _, item := range m.own {
		if !item.Urgent {
			item.Urgent, item.hurried = true, true
		}
	}
}

// RequestLoad asks for a load of the table.
func (m *Member[T]) RequestLoad() { m.needsLoad = true }

// TakeCommitted removes and returns, in order, the member's batches that are now in the table.
func (m *Member[T]) TakeCommitted() (bodies []T) {
	// A task under way may still be reading them.
	for len(m.own) > 0 && m.own[0].inTable && (m.task == nil || len(m.task.Items) == 0) {
		bodies, m.own = append(bodies, m.own[0].Body), m.own[1:]
	}
	return bodies
}

// Task returns what to do with the table now. Done must follow before the next call.
// With nothing to do, it says when to ask again.
func (m *Member[T]) Task(now time.Time) (_ *Task[T], wake time.Time) {
	load := m.lastTask.Add(m.cfg.Recheck)
	if m.needsLoad {
		load = now
	}
	if load.Before(m.holdOff) {
		load = m.holdOff
	}
	if !now.Before(load) {
		return m.begin(&Task[T]{}, now), time.Time{}
	}
	task, wake := m.commit(now)
	if task != nil {
		return m.begin(task, now), time.Time{}
	}
	return nil, Earlier(wake, load)
}

// commit returns the commit that is due, or else when one may be.
func (m *Member[T]) commit(now time.Time) (*Task[T], time.Time) {
	switch {
	case m.is(Sender):
		return nil, time.Time{}
	case m.is(Committer):
		return m.gather(now)
	}
	if items, _ := m.fitting(m.pending()); len(items) > 0 {
		return &Task[T]{Items: items}, time.Time{}
	}
	return nil, time.Time{}
}

func (m *Member[T]) begin(task *Task[T], now time.Time) *Task[T] {
	if task.began, m.task = now, task; len(task.Items) == 0 {
		task.needsLoad, m.needsLoad = m.needsLoad, false
		for _, items := range [][]*Item[T]{m.own, m.inbox} {
			for _, item := range items {
				item.checked = true
			}
		}
	}
	return task
}

// Done ends the task. view is the table as the task left or found it; a failed load needs none. For a commit, err must be
// nil or checkpoint.ErrStale: after any other error the Member must be discarded.
//
// An error from Done means that the member must drop its batches, and read
// again from the table's offsets.
func (m *Member[T]) Done(view View, err error, now time.Time) error {
	task := m.task
	if m.task, m.lastTask = nil, now; err != nil && len(task.Items) == 0 {
		m.needsLoad, m.holdOff = m.needsLoad || task.needsLoad, now.Add(m.cfg.Heartbeat)
		return nil
	}
	// Keep the current view only if newer news arrived during the task. Earlier news may describe a table that has since
	// been restored.
	if !task.news || view.Sequence >= m.view.Sequence {
		if err := CheckForward(m.view.Offsets, view.Offsets, m.cfg.Topics); err != nil {
			return err
		}
		m.view = view
	}
	for _, item := range task.Items {
		item.inTable = item.inTable || err == nil
	}
	m.markCommitted()
	if len(task.Items) == 0 {
		m.dropOvertaken()
		return m.misfit()
	}
	if err == nil {
		m.took = now.Sub(task.began)
	}
	return m.committed(task, err)
}

// Receive takes a message from the control topic. body is the caller's form of its batch, if it has one.
func (m *Member[T]) Receive(msg Message, body T, now time.Time) {
	switch {
	case msg.From == m.roster.Self:
	case msg.News != nil:
		m.receiveNews(msg.From, msg.News, now)
	case msg.Batch != nil && m.is(Committer):
		m.admit(msg.From, &Item[T]{Batch: *msg.Batch, Body: body}, now)
	}
}

// Messages returns what to send now, and when to ask again. pack returns a batch's Payload.
func (m *Member[T]) Messages(now time.Time, pack func(T) []byte) (_ []Message, wake time.Time) {
	switch {
	case m.roster.Members <= 1 || m.denied != nil:
		return nil, time.Time{}
	case m.is(Committer):
		return m.dueNews(now)
	case m.is(Direct):
		return m.probe(now)
	}
	return m.send(now, pack)
}

var (
	errNoAnswer = errors.New("the committer does not take this member's batches: see its log, " +
		"and check that all members have the same config and version")
	errAbandoned = errors.New("the committer has stopped, and so does this member")
)

// Earlier returns the earlier of two times. The zero time means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
