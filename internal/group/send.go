package group

import (
	"slices"
	"time"
)

// maxUnanswered is how many times a member sends without an answer before it commits by itself. It is a count and not a
// time, so that a member that was paused does not blame the committer.
const maxUnanswered = 6

// senderState is a member's state while another member is the committer.
type senderState struct {
	unanswered int
	abandoned  bool // the committer has said goodbye
	probeID    uint64
	probed     time.Time
}

func (m *Member[T]) resendAfter() time.Duration { return 2 * m.cfg.Heartbeat }

// sendAgain marks all the member's batches for resending, when the earlier copies may have reached nobody.
func (m *Member[T]) sendAgain() {
	for _, item := range m.own {
		item.markForResend()
	}
}

func (item *Item[T]) markForResend() {
	item.Urgent, item.sent = item.Urgent || !item.sent.IsZero(), time.Time{}
}

// send returns the batches that the committer may lack.
func (m *Member[T]) send(now time.Time, pack func(T) []byte) (out []Message, wake time.Time) {
	pending := m.pending()
	if slices.ContainsFunc(pending, func(item *Item[T]) bool { return !item.sent.IsZero() && now.Sub(item.sent) >= m.resendAfter() }) {
		// Reload the table, since it may be the answer that was lost. Resend all batches: a later one cannot be committed
		// without the earlier ones.
		m.unanswered, m.needsLoad, m.probed = m.unanswered+1, true, now
		m.sendAgain()
	}
	for _, item := range pending {
		if item.sent.IsZero() {
			// Without a link the batch counts as sent and lost, so that the member also gives up if the link never comes up.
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
		wake = Earlier(wake, item.sent.Add(m.resendAfter()))
	}
	return out, wake
}

// probe lets a member that has given up on the committer test, now and then, whether it answers again. The first probe
// waits too, or its answer would arrive before the member has committed anything itself.
func (m *Member[T]) probe(now time.Time) (out []Message, wake time.Time) {
	if m.linked && now.Sub(m.probed) >= maxUnanswered*m.resendAfter() {
		m.probeID, m.probed = m.cfg.NewID(), now
		out = []Message{{From: m.roster.Self, Batch: &Batch{ID: m.probeID}}}
	}
	if m.linked {
		wake = m.probed.Add(maxUnanswered * m.resendAfter())
	}
	return out, wake
}

// receiveNews handles news. Its view of the table is accepted from any member, and the rest only from the committer.
func (m *Member[T]) receiveNews(from string, news *News, now time.Time) {
	before, newer := len(m.pending()), news.Table.Sequence > m.view.Sequence
	if announced := news.Table; newer {
		if CheckForward(m.view.Offsets, announced.Offsets, m.cfg.Topics) != nil {
			m.needsLoad = true
		} else {
			m.needsLoad = m.needsLoad || announced.Layout != m.view.Layout
			m.view, m.took = announced, news.Took
			if m.task != nil {
				m.task.news = true
			}
			m.markCommitted()
		}
	}
	if from != m.roster.Committer {
		return
	}
	if news.Every > 0 {
		m.schedule, m.scheduleAnnounced = Schedule{now.Add(-news.Since), news.Every}, true
	}
	for _, item := range m.own {
		switch held := slices.Contains(news.Holds, item.ID); {
		case item.sent.IsZero():
		case held:
			item.sent = now
		case news.Hello:
			item.markForResend()
		case news.Full && newer:
			item.sent = time.Time{} // that commit has made room
		}
	}
	if m.is(Sender) && (news.Full || len(m.pending()) < before) {
		m.unanswered = 0
	} else if m.probeID != 0 && slices.Contains(news.Holds, m.probeID) {
		// The committer gets only one more try, as one that answers a probe may still refuse batches.
		m.unanswered, m.probeID = min(m.unanswered, maxUnanswered-1), 0
		m.sendAgain()
	}
	m.abandoned = news.Goodbye
}
