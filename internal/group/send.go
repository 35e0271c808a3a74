package group

import (
	"slices"
	"time"
)

// mostUnanswered is how often a member sends before it commits by itself. It is
// a count and not a time, so that a member that was paused does not blame the committer.
const mostUnanswered = 6

// sending is a member's state towards another that commits.
type sending struct {
	unanswered int
	abandoned  bool // the committer has said goodbye
	probeID    uint64
	probed     time.Time
}

func (m *Member[T]) patience() time.Duration { return 2 * m.cfg.Beat }

// sendAgain is for when what was sent may have reached nobody.
func (m *Member[T]) sendAgain() {
	for _, item := range m.own {
		item.again()
	}
}

func (item *Item[T]) again() {
	item.Urgent, item.sent = item.Urgent || !item.sent.IsZero(), time.Time{}
}

// send returns the batches that the committer may lack.
func (m *Member[T]) send(now time.Time, pack func(T) []byte) (out []Message, wake time.Time) {
	pending := m.pending()
	if slices.ContainsFunc(pending, func(item *Item[T]) bool { return !item.sent.IsZero() && now.Sub(item.sent) >= m.patience() }) {
		// It may be the news that was lost. And a later batch is of no use without an earlier one.
		m.unanswered, m.doubt, m.probed = m.unanswered+1, true, now
		m.sendAgain()
	}
	for _, item := range pending {
		if item.sent.IsZero() {
			// Without a link it counts as lost, so that a link that never comes ends the wait too.
			if item.sent = now; m.linked {
				b := item.Batch
				if b.Payload = pack(item.Body); !b.Written.IsZero() {
					b.Age = now.Sub(b.Written)
				}
				out = append(out, Message{From: m.roster.Self, Batch: &b})
			}
		} else if item.hurried && m.linked {
			out = append(out, Message{From: m.roster.Self, Batch: &Batch{ID: item.ID, Urgent: true}})
		}
		item.hurried = false
		wake = Earlier(wake, item.sent.Add(m.patience()))
	}
	return out, wake
}

// probe asks now and then whether the committer hears a member that has given up on it.
// The first probe waits too, or its answer would come before the member has committed anything.
func (m *Member[T]) probe(now time.Time) (out []Message, wake time.Time) {
	if m.linked && now.Sub(m.probed) >= mostUnanswered*m.patience() {
		m.probeID, m.probed = m.cfg.NewID(), now
		out = []Message{{From: m.roster.Self, Batch: &Batch{ID: m.probeID}}}
	}
	if m.linked {
		wake = m.probed.Add(mostUnanswered * m.patience())
	}
	return out, wake
}

// hear takes in news. What it says of the table holds whoever says it.
func (m *Member[T]) hear(from string, news *News, now time.Time) {
	before, newer := len(m.pending()), news.Table.Sequence > m.view.Sequence
	if told := news.Table; newer {
		if Undone(m.view.Offsets, told.Offsets, m.cfg.Topics) != nil {
			m.doubt = true
		} else {
			m.doubt = m.doubt || told.Layout != m.view.Layout
			m.view, m.took = told, news.Took
			if m.task != nil {
				m.task.news = true
			}
			m.settle()
		}
	}
	if from != m.roster.Committer {
		return
	}
	if news.Every > 0 {
		m.grid, m.named = Grid{now.Add(-news.Since), news.Every}, true
	}
	for _, item := range m.own {
		switch held := slices.Contains(news.Holds, item.ID); {
		case item.sent.IsZero():
		case held:
			item.sent = now
		case news.Hello:
			item.again()
		case news.Full && newer:
			item.sent = time.Time{} // that commit has made room
		}
	}
	if m.is(Sender) && (news.Full || len(m.pending()) < before) {
		m.unanswered = 0
	} else if m.probeID != 0 && slices.Contains(news.Holds, m.probeID) {
		// It gets one try: a committer that hears a probe may still refuse batches.
		m.unanswered, m.probeID = min(m.unanswered, mostUnanswered-1), 0
		m.sendAgain()
	}
	m.abandoned = news.Goodbye
}
