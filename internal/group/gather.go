package group

import (
	"slices"
	"time"
)

// gathering is the committer's state.
//
// It commits once for each point of the grid: when every reader's batch has
// come, or at a deadline after the first one did. A batch that comes later joins
// the next commit. Only an urgent batch causes a commit in between.
type gathering[T any] struct {
	inbox []*Item[T]
	held  int64 // the size of their payload

	served time.Time // the point that was last committed for
	// The checkpoint that is being gathered: its point, its first batch's arrival, and whose have come.
	point, first time.Time
	reported     map[string]bool

	// What the next news says, and whether there is any.
	probes                []uint64
	full, hello, announce bool
	told                  time.Time
}

// Held returns the size of the other members' batches that the member holds.
func (m *Member[T]) Held() int64 { return m.held }

func (m *Member[T]) admit(from string, item *Item[T], now time.Time) {
	item.size, item.Payload = int64(len(item.Payload)), nil
	// Whichever is older: the sender's clock may be ahead, and the message may have been long on its way.
	if byAge := now.Add(-item.Age); !item.Written.IsZero() && byAge.Before(item.Written) {
		item.Written = byAge
	}
	switch i := slices.IndexFunc(m.inbox, func(have *Item[T]) bool { return have.ID == item.ID }); {
	case i >= 0:
		m.inbox[i].Urgent = m.inbox[i].Urgent || item.Urgent
	case len(item.Ranges) == 0 && !item.Urgent:
		m.probes, m.announce = append(m.probes, item.ID), true
	case len(item.Ranges) == 0, m.tooOld(item, now):
	case m.held > 0 && m.held+item.size > m.cfg.Room():
		m.full = true
	default:
		m.inbox, m.held = append(m.inbox, item), m.held+item.size
		if !item.Urgent {
			m.report(from, now)
		}
	}
}

// tooOld leaves a margin, so that another's batch does not age during a commit and take the rest with it.
func (m *Member[T]) tooOld(item *Item[T], now time.Time) bool {
	return m.cfg.MaxAge > 0 && !item.Written.IsZero() && now.Sub(item.Written) > m.cfg.MaxAge*9/10
}

// unserved returns the first point of the grid, from the latest on, that has had no commit.
func (m *Member[T]) unserved(now time.Time) time.Time {
	point := m.grid.Last(now)
	// A new interval moves the points.
	if !m.served.IsZero() && point.Sub(m.served) < m.grid.Every/2 {
		return point.Add(m.grid.Every)
	}
	return point
}

// report notes that a member's batch for a checkpoint has come.
func (m *Member[T]) report(from string, now time.Time) {
	if m.reported == nil {
		point := m.unserved(now)
		if point.After(now) {
			return // too late for the last one
		}
		m.point, m.first, m.reported = point, now, map[string]bool{}
	}
	m.reported[from] = true
}

// due returns when the next checkpoint's commit is, and that checkpoint's point.
func (m *Member[T]) due(now time.Time) (at, point time.Time) {
	switch {
	case m.reported == nil:
		// There are only late batches. They wait longer, or they would keep taking the turn of punctual ones.
		point = m.unserved(now)
		return point.Add(2 * m.grid.deadline()), point
	case len(m.reported) >= m.roster.Readers:
		return now, m.point
	}
	return m.first.Add(m.grid.deadline()), m.point
}

// gather returns the commit that is due, or else when one may be.
func (m *Member[T]) gather(now time.Time) (*Task[T], time.Time) {
	items := append(m.pending(), m.inbox...)
	if len(items) == 0 {
		m.reported = nil
		return nil, time.Time{}
	}
	at, point := m.due(now)
	urgent := m.full || m.held > m.cfg.Room()/2 || slices.ContainsFunc(items, func(item *Item[T]) bool { return item.Urgent })
	if now.Before(at) && !urgent {
		return nil, at
	}
	fit, misfits := m.fitting(slices.DeleteFunc(items, func(item *Item[T]) bool { return !item.own && m.tooOld(item, now) }))
	// Another member may have committed what a batch builds on.
	if now.After(m.holdOff) && slices.ContainsFunc(misfits, func(item *Item[T]) bool { return !item.checked && !m.view.passed(item.Batch) }) {
		return &Task[T]{}, time.Time{}
	}
	task := &Task[T]{Items: fit}
	for _, item := range fit {
		item.taken = true
	}
	others := len(m.inbox)
	m.discard(func(item *Item[T]) bool { return !item.taken })
	if len(fit) == 0 {
		if m.full = false; others > 0 {
			return nil, now // their senders wait for the news
		}
		return nil, time.Time{}
	}
	if !now.Before(at) {
		task.due, m.served, m.reported = point, point, nil
	}
	return task, time.Time{}
}

// sift drops, after a load, the batches that someone else has committed or overtaken.
func (m *Member[T]) sift() {
	m.discard(func(item *Item[T]) bool { return m.view.passed(item.Batch) })
}

// discard drops other members' batches. The news tells their senders how the table stands.
func (m *Member[T]) discard(drop func(*Item[T]) bool) {
	m.inbox = slices.DeleteFunc(m.inbox, func(item *Item[T]) bool {
		if !drop(item) {
			return false
		}
		m.held, m.announce = m.held-item.size, true
		return true
	})
}

// committed ends a commit, in any role.
func (m *Member[T]) committed(task *Task[T], stale error) error {
	m.announce = true
	if stale != nil {
		if _, misfits := m.fitting(task.Items); len(misfits) > 0 {
			// Someone else committed first. Those that still fit go again at once.
			for _, item := range task.Items {
				item.taken, item.Urgent = false, true
			}
			return nil
		}
		if !slices.ContainsFunc(task.Items, func(item *Item[T]) bool { return !item.own }) {
			return stale
		}
		m.Hurry(false) // its own go again without the others, which shows whose fault it was
	}
	m.discard(func(item *Item[T]) bool { return item.taken })
	return nil
}

// tell returns the news, if there is any or a beat has passed with batches held.
func (m *Member[T]) tell(now time.Time) (out []Message, wake time.Time) {
	// A committer that is stuck falls silent, and the others go on without it.
	if !m.linked || m.task != nil && now.Sub(m.task.began) > m.cfg.Timeout {
		return nil, time.Time{}
	}
	if m.announce || m.hello || (len(m.inbox) > 0 || m.full) && now.Sub(m.told) >= m.cfg.Beat {
		out = []Message{m.news(now)}
		m.probes, m.full, m.hello, m.announce, m.told = nil, m.full && !m.announce && len(m.inbox) > 0, false, false, now
	}
	if len(m.inbox) > 0 || m.full {
		wake = m.told.Add(m.cfg.Beat)
	}
	return out, wake
}

func (m *Member[T]) news(now time.Time) Message {
	news := &News{Table: m.view, Took: m.took, Every: m.grid.Every, Since: now.Sub(m.grid.Last(now)), Holds: slices.Clone(m.probes), Full: m.full, Hello: m.hello}
	for _, item := range m.inbox {
		news.Holds = append(news.Holds, item.ID)
	}
	return Message{From: m.roster.Self, News: news}
}

// Goodbye returns what to send when the member stops.
func (m *Member[T]) Goodbye(now time.Time) []Message {
	if !m.is(Committer) || !m.linked {
		return nil
	}
	last := m.news(now)
	last.News.Holds, last.News.Goodbye = nil, true
	return []Message{last}
}
