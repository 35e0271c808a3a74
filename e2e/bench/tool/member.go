package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/apache/iceberg-go"

	"ingest/internal/group"
	"ingest/internal/group/payload"
	"ingest/internal/kafka/source"
)

// simulated is a member that takes its part in the group and the protocol, but fetches and writes nothing.
// At each checkpoint it claims one record of each of its partitions, and one file.
type simulated struct {
	*crowd
	name   string
	member *group.Member[sealed]
	link   *group.Link
	events chan func() // from other goroutines, to be run on the member's

	led     bool            // the daemon is the committer
	next    map[int32]int64 // by partition
	unknown []int32         // partitions that wait for a load to say where they stand
	flying  int
	flushed chan struct{} // to be closed once nothing is flying
	due     time.Time
}

type sealed struct {
	at      time.Time
	payload []byte
}

// simulate runs one member. A witness also prints the news.
func (c *crowd) simulate(ctx context.Context, name string, witness bool) {
	table, kafka := c.cfg.Tables[0], must(source.Connect(c.cfg.Kafka))
	s := &simulated{crowd: c, name: name, events: make(chan func(), 16), next: map[int32]int64{}}
	s.member = group.NewMember[sealed](group.Config{
		Topics: table.Topics, Schedule: group.Schedule{At: time.Now(), Every: table.Checkpoint.Interval},
		Heartbeat: kafka.SessionTimeout() / 5, Recheck: time.Hour, Timeout: table.Checkpoint.Timeout, NewID: rand.Uint64,
	}, c.start, time.Now())

	address := fmt.Sprint(c.meta.TableUUID(), " ", kafka.Group(table.Name))
	for attempt := 1; s.link == nil; attempt++ { // the topic may be too new for the first ones
		var err error
		if s.link, err = kafka.Control().Open(ctx, address, false); attempt == 100 {
			check(err)
		} else if err != nil {
			time.Sleep(200 * time.Millisecond)
		}
	}
	s.member.Link(true, nil)
	go s.listen(ctx, witness)

	kafka.NewMembership(name, "", nil).Subscribe(group.Subscription{
		Table: table.Name, UUID: c.meta.TableUUID().String(), Topics: table.Topics, Interval: table.Checkpoint.Interval,
	}, s)

	for {
		wake := time.Hour
		if s.led {
			wake = time.Until(s.work(ctx))
		}
		select {
		case event := <-s.events:
			event()
		case <-time.After(wake):
		}
	}
}

func size(msg group.Message) int { return len(must(group.Split(msg, 0, math.MaxInt32))[0]) }

func (s *simulated) listen(ctx context.Context, witness bool) {
	for {
		msg := must(s.link.Receive(ctx))
		if witness {
			note("news", s.name, map[string]any{"bytes": size(*msg), "sequence": msg.News.Table.Sequence, "took": msg.News.Took.Seconds()})
		}
		msg.News.Table.Layout = "" // as in its loads: it writes no files
		s.events <- func() { s.member.Receive(*msg, sealed{}, time.Now()) }
	}
}

// SetRoster implements group.Listener.
func (s *simulated) SetRoster(r group.Roster) {
	s.events <- func() {
		s.member.SetRoster(r)
		s.led = r.Committer == s.cfg.Kafka.InstanceID
		note("roster", s.name, map[string]any{"members": r.Members})
	}
}

// Fail implements group.Listener.
func (s *simulated) Fail(err error) { log.Fatal(s.name, ": ", err) }

// Assign implements group.Listener.
func (s *simulated) Assign(_ context.Context, added map[string][]int32) {
	s.events <- func() {
		for _, p := range added[s.topic()] {
			s.held[p].Store(true)
			s.unknown = append(s.unknown, p)
			s.member.RequestLoad()
		}
		note("assigned", s.name, map[string]any{"partitions": len(s.next) + len(s.unknown)})
	}
}

// Revoke implements group.Listener. It returns once the table has the member's batches.
func (s *simulated) Revoke(_ context.Context, taken map[string][]int32) {
	flushed := make(chan struct{})
	s.events <- func() {
		for _, p := range taken[s.topic()] {
			s.held[p].Store(false)
			delete(s.next, p)
			s.unknown = slices.DeleteFunc(s.unknown, func(other int32) bool { return other == p })
		}
		if s.member.Hurry(false); s.flying == 0 {
			close(flushed)
		} else {
			s.flushed = flushed
		}
	}
	<-flushed
}

// work does what is due, and returns when more may be.
func (s *simulated) work(ctx context.Context) time.Time {
	if task, _ := s.member.Task(time.Now()); task != nil {
		if len(task.Items) > 0 {
			_, why := s.member.Role()
			check(errors.Join(errors.New(s.name+" would commit its own batches"), why))
		}
		note("load", s.name, nil)
		check(s.member.Done(s.load(ctx), nil, time.Now()))
		for _, p := range s.unknown {
			s.next[p] = s.member.View().Offsets[s.topic()].Next(p)
		}
		s.unknown = nil
	}
	for _, b := range s.member.TakeCommitted() {
		note("shown", s.name, map[string]any{"after": time.Since(b.at).Seconds()})
		if s.flying--; s.flying == 0 && s.flushed != nil {
			close(s.flushed)
			s.flushed = nil
		}
	}
	grid, _ := s.member.Schedule()
	// News moves the grid a little, which must not bring the last checkpoint round again.
	due := grid.Next(s.due.Add(grid.Every / 2))
	if now := time.Now(); s.due.IsZero() || !now.Before(due) && s.flying < s.cfg.Tables[0].Checkpoint.MaxInFlight && s.flushed == nil {
		s.seal(now)
		s.due = grid.Last(now)
	}
	messages, wake := s.member.Messages(time.Now(), func(b sealed) []byte { return b.payload })
	for _, msg := range messages {
		note("batch", s.name, map[string]any{"bytes": size(msg)})
		must(s.link.Send(msg))
	}
	if next := grid.Next(time.Now()); wake.IsZero() || next.Before(wake) {
		return next
	}
	return wake
}

func (s *simulated) seal(now time.Time) {
	b := group.Batch{Written: now}
	for p, next := range s.next {
		if next < s.ends[p].Load() {
			b.Ranges = append(b.Ranges, step(s.topic(), s.member.View().Offsets[s.topic()], p, next))
			s.next[p]++
		}
	}
	if len(b.Ranges) > 0 {
		packed := must(payload.Payload{Files: []iceberg.DataFile{s.file()}}.Pack(s.cfg.Tables[0].Mode))
		s.member.Add(b, sealed{now, s.key.Encrypt(packed)}, now)
		s.flying++
	}
}
