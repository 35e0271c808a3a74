package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"ingest/internal/group"
)

// commitStage is the state of the commit stage, which sees sealed batches into the
// table. Its group.Member decides how: by a commit of its own, or by way of the
// member that commits for all.
//
// It never waits for the table, so that it can answer other members during a
// slow commit. That work is done on another goroutine, one task at a time.
type commitStage struct {
	*session
	member *group.Member[*batch]

	storing *batch   // taken from sealed; its files are not stored yet
	flying  []*batch // handed to member or empty, in order
	drained bool     // no more will be taken
	failure error    // why not, if they are not all taken
	// leaveAt is how long a committer that is stopped still commits for the others.
	leaveAt    time.Time
	overstayed bool // it was put off, which happens once

	outcome  chan outcome // nil unless a task is under way
	sequence int64        // of the view that was last taken in
	// lettered is when the last commit's dead letters were stored, if this member made it.
	lettered time.Time
	held     int64 // other members' batches, as counted in memory
	publish  func()
	place
}

// commit sees sealed batches into the table until there are no more. It calls
// done once the goal is in the table, or the table is idle.
func (s *session) commit(ctx, stop context.Context, view group.View, done func()) error {
	publish, finish := s.publisher(ctx)
	defer finish()
	c := &commitStage{session: s, sequence: view.Sequence, publish: func() { publish(s.offsets) }}
	c.member = group.NewMember[*batch](group.Config{
		Topics: s.cfg.Topics, Grid: wallGrid(time.Now(), s.cfg.Name, s.ownInterval()),
		// So a member gives up on its committer only well after the group would have replaced a dead one.
		Beat:    max(s.cfg.Kafka.SessionTimeout()/5, 200*time.Millisecond),
		Recheck: s.cfg.Recheck, Timeout: s.cfg.Checkpoint.Timeout, MaxAge: s.cfg.Retention.FileGrace / 2,
		Room: func() int64 { return s.cfg.Memory.Share() / 2 }, NewID: rand.Uint64,
	}, view, time.Now())

	working, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer c.free()
	defer helpers.Wait()
	defer cancel()
	defer c.sayGoodbye(ctx)

	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		c.takeReady()
		c.account()
		var lingering time.Time
		if c.drained && len(c.flying) == 0 && !c.committing() {
			if lingering = c.linger(stop); lingering.IsZero() {
				return c.failure
			}
		}
		if s.caughtUp(s.offsets) || s.idle() {
			done()
		}
		c.takeRole(working, &helpers)
		wake := group.Earlier(lingering, c.speak())
		if c.outcome == nil {
			wake = group.Earlier(wake, c.startTask(working, stop, &helpers))
		}
		if alarm.Stop(); !wake.IsZero() {
			alarm.Reset(time.Until(wake))
		}
		if err := c.await(ctx, alarm.C); errors.Is(err, errStoppedIndexing) {
			s.cfg.Log.Info("stopped while building the key index; what was buffered is read again at the next start")
			return nil
		} else if ctx.Err() != nil && !lingering.IsZero() {
			return c.failure // its own records are all committed
		} else if err != nil {
			return err
		}
	}
}

// linger returns until when to stay after a stop, or zero. When a whole group is stopped, a
// sender that finds its committer gone would have to build the key index for its last batch.
func (c *commitStage) linger(stop context.Context) time.Time {
	if c.index == nil || c.role != group.Committer || stop.Err() == nil {
		return time.Time{}
	}
	stay := min(c.pace.interval()/3, 2*time.Second)
	if c.leaveAt.IsZero() {
		c.leaveAt = time.Now().Add(stay)
	} else if time.Now().After(c.leaveAt) && c.member.Held() > 0 && !c.overstayed { // batches came during the last commit
		c.leaveAt, c.overstayed = time.Now().Add(stay), true
	}
	if time.Now().Before(c.leaveAt) {
		return c.leaveAt
	}
	return time.Time{}
}

// await takes in one event.
func (c *commitStage) await(ctx context.Context, alarm <-chan time.Time) error {
	sealed, closed := c.sources()
	select {
	case <-ctx.Done():
		if c.outcome != nil {
			return c.conclude(<-c.outcome) // its error says what was in the way
		}
		return ctx.Err()
	case b, open := <-sealed:
		c.take(b, open)
	case <-closed:
		c.handOver()
	case o := <-c.outcome:
		return c.conclude(o)
	case roster := <-c.rosters:
		c.roster, c.joined = roster, true
		c.member.SetRoster(roster)
	case signal := <-c.signals:
		c.hear(signal)
	case <-c.pace.retuned:
	case <-alarm:
	}
	return nil
}

// sources returns the channel, if any, that the next batch waits on.
func (c *commitStage) sources() (sealed <-chan *batch, closed <-chan struct{}) {
	if c.storing != nil {
		return nil, c.storing.closed
	} else if !c.drained {
		return c.sealed, nil
	}
	return nil, nil
}

// takeReady takes all batches that are ready: when commits are slow, they share a snapshot.
func (c *commitStage) takeReady() {
	for {
		sealed, closed := c.sources()
		select {
		case b, open := <-sealed:
			c.take(b, open)
		case <-closed:
			c.handOver()
		default:
			return
		}
	}
}

func (c *commitStage) take(b *batch, open bool) {
	if c.storing = b; !open {
		c.drained = true
		c.member.Hurry(true)
	}
}

// handOver gives the member a batch whose files are stored.
func (c *commitStage) handOver() {
	b := c.storing
	if c.storing = nil; b.err != nil {
		b.release()
		c.failure = fmt.Errorf("write data files: %w", b.err)
		c.take(nil, false)
		return
	}
	if c.flying = append(c.flying, b); len(b.ranges) > 0 {
		b.Assigned = c.assigned.Swap(false)
		c.member.Add(group.Batch{Ranges: b.ranges, Written: b.store.first, Urgent: b.early}, b, time.Now())
	}
	if b.early {
		c.member.Hurry(b.barrier != nil && b.barrier.last)
	}
}

// account ends the batches that the table has, and takes in the member's view of it.
func (c *commitStage) account() {
	if view := c.member.View(); view.Sequence != c.sequence {
		c.heard(view)
		c.observe(view)
	}
	shown := c.member.Shown()
	if len(shown) > 0 {
		c.measureCommit(shown)
	}
	for n := len(shown); len(c.flying) > 0 && (n > 0 || len(c.flying[0].ranges) == 0); c.flying = c.flying[1:] {
		b := c.flying[0]
		if len(b.ranges) > 0 {
			n--
			c.countOwn(b, c.role == group.Sender)
		}
		if b.release(); b.barrier != nil {
			close(b.barrier.committed)
		}
		<-c.slots
	}
	c.hold(c.member.Held())
}

func (c *commitStage) observe(view group.View) {
	for _, name := range c.cfg.Topics {
		if !maps.Equal(view.Offsets[name].Positions, c.offsets[name].Positions) {
			c.moved = time.Now()
		}
	}
	c.sequence, c.offsets = view.Sequence, view.Offsets
	c.publish()
}

func (c *commitStage) hold(bytes int64) {
	if bytes != c.held {
		c.cfg.Memory.Add(bytes - c.held)
		c.held = bytes
	}
}

// free releases what was not committed, once no task can use it.
func (c *commitStage) free() {
	c.abandoned = c.storing // its files are still being closed
	for _, b := range c.flying {
		b.release()
	}
	c.hold(0)
	c.leaveRole()
	c.heard(group.View{})
}
