package group

import (
	"slices"
	"time"
)

// committerState is a member's state while it is the committer.
//
// The committer commits once per scheduled checkpoint: when a batch has arrived from every member that has partitions, or
// at a deadline after the first one arrived. A batch that arrives later joins the next commit. Only an urgent batch causes
// a commit in between.
type committerState[T any] struct {
	inbox []*Item[T]
	held  int64 // the size of their payload

	lastCheckpoint time.Time // the scheduled time of the last checkpoint that was committed
	// The checkpoint being gathered: its scheduled time, when its first batch arrived, and the members whose batches have.
	point, first time.Time
	reported     map[string]bool

	// What the next news says, and whether there is any.
	probes                []uint64
	full, hello, announce bool
	lastNews              time.Time
}

// Held returns the size of the other members' batches that the member holds.
func (m *Member[T]) Held() int64 { return m.held }

func (m *Member[T]) admit(from string, item *Item[T], now time.Time) {
	item.size, item.Payload = int64(len(item.Payload)), nil
	// Use the older of the two estimates: the sender's clock may be ahead, and the message may have been delayed.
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

// tooOld reports whether a batch's files are close to MaxAge. The margin keeps another member's batch from expiring during
// a commit, which would fail the other batches too.
func (m *Member[T]) tooOld(item *Item[T], now time.Time) bool {
	return m.cfg.MaxAge > 0 && !item.Written.IsZero() && now.Sub(item.Written) > m.cfg.MaxAge*9/10
}

// nextUncommitted returns the time of the latest scheduled checkpoint, or of the next if that one has been committed.
func (m *Member[T]) nextUncommitted(now time.Time) time.Time {
	point := m.schedule.Last(now)
	// Compare with a tolerance, because a new interval shifts the schedule.
	if !m.lastCheckpoint.IsZero() && point.Sub(m.lastCheckpoint) < m.schedule.Every/2 {
		return point.Add(m.schedule.Every)
	}
	return point
}

// report notes that a member's batch for a checkpoint has come.
func (m *Member[T]) report(from string, now time.Time) {
	if m.reported == nil {
		point := m.nextUncommitted(now)
		if point.After(now) {
			return // too late for the last checkpoint, so the batch joins the next
		}
		m.point, m.first, m.reported = point, now, map[string]bool{}
	}
	m.reported[from] = true
}

// due returns when to commit the next checkpoint, and that checkpoint's scheduled time.
func (m *Member[T]) due(now time.Time) (at, point time.Time) {
	switch {
	case m.reported == nil:
		// There are only late batches. They wait longer, or they would keep taking the turn of punctual ones.
		point = m.nextUncommitted(now)
		return point.Add(2 * m.schedule.deadline()), point
	case len(m.reported) >= m.roster.Readers:
		return now, m.point
	}
	return m.first.Add(m.schedule.deadline()), m.point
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
	// A batch may not fit only because another member has committed its predecessor, so load the table first.
	mayFit := func(item *Item[T]) bool { return !item.checked && !m.view.passed(item.Batch) }
	if now.After(m.holdOff) && slices.ContainsFunc(misfits, mayFit) {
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
		task.due, m.lastCheckpoint, m.reported = point, point, nil
	}
	return task, time.Time{}
}

// dropOvertaken drops, after a load, the batches that someone else has committed or overtaken.
func (m *Member[T]) dropOvertaken() {
	m.discard(func(item *Item[T]) bool { return m.view.passed(item.Batch) })
}

// discard drops other members' batches. The next news gives their senders the table's offsets.
func (m *Member[T]) discard(drop func(*Item[T]) bool) {
	m.inbox = slices.DeleteFunc(m.inbox, func(item *Item[T]) bool {
		if !drop(item) {
			return false
		}
		m.held, m.announce = m.held-item.size, true
		return true
	})
}

// committed handles the end of a commit, in any role. stale is its error, if it was refused.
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
		m.Hurry(false) // Retry with only this member's batches, to learn whether one of them is the stale one.
	}
	m.discard(func(item *Item[T]) bool { return item.taken })
	return nil
}

// dueNews returns the news to send: when something has changed, and once per heartbeat while batches are held.
func (m *Member[T]) dueNews(now time.Time) (out []Message, wake time.Time) {
	// A committer that is stuck falls silent, and the others go on without it.
	if !m.linked || m.task != nil && now.Sub(m.task.began) > m.cfg.Timeout {
		return nil, time.Time{}
	}
	if m.announce || m.hello || (len(m.inbox) > 0 || m.full) && now.Sub(m.lastNews) >= m.cfg.Heartbeat {
		out = []Message{m.news(now)}
		m.probes, m.full, m.hello, m.announce, m.lastNews = nil, m.full && !m.announce && len(m.inbox) > 0, false, false, now
	}
	if len(m.inbox) > 0 || m.full {
		wake = m.lastNews.Add(m.cfg.Heartbeat)
	}
	return out, wake
}

func (m *Member[T]) news(now time.Time) Message {
	news := &News{
		Table: m.view, Took: m.took, Every: m.schedule.Every, Since: now.Sub(m.schedule.Last(now)),
		Holds: slices.Clone(m.probes), Full: m.full, Hello: m.hello,
	}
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
