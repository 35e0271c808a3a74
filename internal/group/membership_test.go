package group

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const testGroup = "ingest.members"

// fleet is a broker, and the members of one group. It fails the test if two of them ever hold one partition of a table.
type fleet struct {
	t       *testing.T
	broker  *kfake.Cluster
	client  *kgo.Client
	session time.Duration

	mu     sync.Mutex // guards all readers too
	owners map[string]*reader
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(6, "orders"), kfake.SeedTopics(1, "single"),
		kfake.GroupMinSessionTimeout(time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &fleet{t: t, broker: broker, client: client, session: 2 * time.Minute, owners: map[string]*reader{}}
}

func (f *fleet) member(name, scope string) *Membership {
	m := NewMembership([]kgo.Opt{kgo.SeedBrokers(f.broker.ListenAddrs()...)}, f.client, MembershipConfig{
		Group: testGroup, InstanceID: name, Scope: scope, SessionTimeout: f.session,
		Log: slog.New(slog.NewTextHandler(f.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	f.t.Cleanup(func() { m.Close(context.Background(), false) })
	return m
}

// reader is a Listener.
type reader struct {
	*fleet
	uuid    string
	cancel  func(bool)
	roster  Roster
	held    map[string]bool
	assigns int
	revokes int
	flush   chan struct{} // unless it is nil, Revoke waits for it
	err     error
}

func (f *fleet) read(m *Membership, table string, change ...func(*Subscription)) *reader {
	sub := Subscription{Table: table, UUID: "uuid of " + table, Topics: []string{"orders"}}
	for _, apply := range change {
		apply(&sub)
	}
	r := &reader{fleet: f, uuid: sub.UUID, held: map[string]bool{}}
	r.cancel = m.Subscribe(sub, r)
	f.t.Cleanup(func() { r.stop(false) })
	return r
}

func followsRouter(s *Subscription) { s.Follows = "uuid of router" }

func (r *reader) stop(leave bool) {
	r.cancel(false)
	r.locked(r.dropAll)
	r.cancel(leave)
}

func (f *fleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (r *reader) dropAll() {
	maps.DeleteFunc(r.owners, func(_ string, owner *reader) bool { return owner == r })
	clear(r.held)
}

func (r *reader) SetRoster(roster Roster) { r.locked(func() { r.roster = roster }) }
func (r *reader) Fail(err error)          { r.locked(func() { r.err = err; r.dropAll() }) }

func (r *reader) Revoke(ctx context.Context, partitions map[string][]int32) {
	var flush chan struct{}
	if r.locked(func() { flush = r.flush; r.revokes++ }); flush != nil {
		select {
		case <-flush:
		case <-ctx.Done():
		}
	}
	r.each(partitions, func(partition string) {
		assert.True(r.t, r.held[partition], "%s is revoked, and was not assigned", partition)
		delete(r.held, partition)
		delete(r.owners, r.uuid+partition)
	})
}

func (r *reader) Assign(_ context.Context, partitions map[string][]int32) {
	r.each(partitions, func(partition string) {
		assert.True(r.t, r.owners[r.uuid+partition] == nil, "%s of %s has two readers", partition, r.uuid)
		r.held[partition], r.owners[r.uuid+partition] = true, r
	})
	r.locked(func() { r.assigns++ })
}

func (r *reader) each(partitions map[string][]int32, do func(string)) {
	r.locked(func() {
		for topic, numbers := range partitions {
			for _, p := range numbers {
				do(fmt.Sprint(topic, "/", p))
			}
		}
	})
}

func (f *fleet) await(what string, holds func() bool) {
	f.t.Helper()
	require.Eventually(f.t, func() (ok bool) { f.locked(func() { ok = holds() }); return ok }, time.Minute, 10*time.Millisecond, what)
}

// share waits until the readers of one table have that many partitions each, and agree on their roster.
func (f *fleet) share(each int, readers ...*reader) {
	f.t.Helper()
	f.await(fmt.Sprint(each, " partitions each"), func() bool {
		return !slices.ContainsFunc(readers, func(r *reader) bool {
			return len(r.held) != each || r.roster.Members != len(readers) || r.roster.Readers != len(readers) ||
				r.roster.Committer != readers[0].roster.Committer
		})
	})
}

// described waits until Kafka's description of a table is settled and has that many members.
func (f *fleet) described(table string, count int) (members []TableMember, committer string) {
	f.t.Helper()
	require.Eventually(f.t, func() (settled bool) {
		d, err := Describe(f.t.Context(), f.client, testGroup)
		if err == nil {
			members, committer, settled = d.Table("uuid of " + table)
		}
		return settled && len(members) == count
	}, time.Minute, 20*time.Millisecond)
	return members, committer
}

func (f *fleet) countJoins() *atomic.Int32 {
	joins := new(atomic.Int32)
	f.broker.ControlKey(kmsg.JoinGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		joins.Add(1)
		return nil, nil, false
	})
	return joins
}

func TestMembersShareATableAndTakeOver(t *testing.T) {
	f := newFleet(t)
	members := []*Membership{f.member("a", ""), f.member("b", ""), f.member("", "")}
	var readers []*reader
	for i, m := range members {
		readers = append(readers, f.read(m, "t"))
		f.share(6/(i+1), readers...)
	}
	described, committer := f.described("t", 3)
	for _, r := range readers {
		at := slices.IndexFunc(described, func(m TableMember) bool { return m.Name == r.roster.Self })
		require.Len(t, described[at].Partitions["orders"], 2)
		require.True(t, r.held[fmt.Sprint("orders/", described[at].Partitions["orders"][0])])
		require.Equal(t, r.roster.Committer, committer)
	}
	readers[0].stop(true)
	f.share(3, readers[1:]...)
	readers[2].stop(false)
	members[2].Close(t.Context(), false) // it is not static, so it leaves
	f.share(6, readers[1])
}

func TestTablesThatStartTogetherShareRebalances(t *testing.T) {
	f := newFleet(t)
	joins, a, b := f.countJoins(), f.member("a", ""), f.member("b", "")
	var pairs [][]*reader
	for i := range 200 {
		pairs = append(pairs, []*reader{f.read(a, fmt.Sprint("t", i)), f.read(b, fmt.Sprint("t", i))})
	}
	for _, pair := range pairs {
		f.share(3, pair...)
		f.locked(func() { assert.Equal(t, pairs[0][0].held, pair[0].held) })
	}
	require.Less(t, joins.Load(), int32(30))
}

func TestOnlyTheSameTableIsShared(t *testing.T) {
	f := newFleet(t)
	readers := []*reader{
		f.read(f.member("pod", "t"), "t"),
		f.read(f.member("pod", "u"), "u"),
		f.read(f.member("test", ""), "t", func(s *Subscription) { s.UUID = "uuid of another t" }),
	}
	for _, table := range []string{"t", "u", "another t"} {
		f.described(table, 1)
	}
	for _, r := range readers {
		f.share(6, r)
		f.locked(func() { assert.Equal(t, 1, r.assigns) })
	}
}

func TestSlowFlushHoldsUpOnlyItsOwnTable(t *testing.T) {
	f := newFleet(t)
	a, b, flush := f.member("a", ""), f.member("b", ""), make(chan struct{})
	slow, quick := f.read(a, "slow"), f.read(a, "quick")
	f.share(6, slow)
	f.locked(func() { slow.flush = flush })
	waiting := f.read(b, "slow")
	f.share(3, quick, f.read(b, "quick"))
	f.await("the roster", func() bool { return waiting.roster.Members == 2 })
	close(flush)
	f.share(3, slow, waiting)
}

func TestNoRebalanceIsAwaitedWhenAloneOrSubscribingAgain(t *testing.T) {
	f := newFleet(t)
	a := f.member("a", "")
	first := f.read(a, "t")
	f.share(6, first)
	second := f.read(a, "u")
	f.share(6, second)

	other := f.read(f.member("b", ""), "t")
	f.share(3, first, other)
	f.described("t", 2)
	joins := f.countJoins()
	first.stop(false)
	f.share(3, f.read(a, "t"), other)
	require.Zero(t, joins.Load())
}

func TestPlaceIsKeptForTheSessionTimeout(t *testing.T) {
	f := newFleet(t)
	f.session = 2 * time.Second
	a, b, c := f.member("a", ""), f.member("b", ""), f.member("c", "")
	halted, killed, last := f.read(a, "t"), f.read(b, "t"), f.read(c, "t")
	f.share(2, halted, killed, last)
	halted.stop(false)
	killed.stop(false)
	b.Close(t.Context(), false)
	f.share(6, last)
}

func TestDeadMemberDoesNotHoldUpATableThatItNeverRan(t *testing.T) {
	f := newFleet(t)
	dead := f.member("dead", "")
	its := f.read(dead, "its")
	f.share(6, its)
	its.stop(false)
	dead.Close(t.Context(), false)

	m := f.member("", "")
	shared := f.read(m, "its")
	f.share(6, f.read(m, "other"))
	f.share(6, f.read(m, "later"))
	f.locked(func() { assert.Zero(t, shared.assigns) })
}

func TestRestartMovesNothing(t *testing.T) {
	for name, scope := range map[string]string{"the same config": "before", "a table more": "after"} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.member("a", "before"), f.member("b", "before")
			early, late, others := f.read(a, "early"), f.read(a, "late"), []*reader{f.read(b, "early"), f.read(b, "late")}
			f.share(3, early, others[0])
			f.share(3, late, others[1])
			f.described("late", 2)
			early.stop(false)
			late.stop(false)
			a.Close(t.Context(), false)
			f.locked(func() { others[0].assigns, others[1].assigns = 0, 0 })

			a = f.member("a", scope)
			f.share(3, f.read(a, "early"), others[0])
			f.share(6, f.read(a, "new"))
			f.share(3, f.read(a, "late"), others[1])
			f.locked(func() { assert.Zero(t, others[0].assigns+others[1].assigns) })
		})
	}
}

func TestFollowersGetTheirRoutersPartitions(t *testing.T) {
	f := newFleet(t)
	a, b, flush := f.member("a", ""), f.member("b", ""), make(chan struct{})
	routerA, routedA := f.read(a, "router"), f.read(a, "routed", followsRouter)
	f.share(6, routedA)
	f.locked(func() { routedA.flush = flush })
	routerB, routedB := f.read(b, "router"), f.read(b, "routed", followsRouter)
	f.await("the router has flushed", func() bool { return len(routerA.held) == 3 && routedA.revokes == 1 && routedB.assigns > 0 })
	close(flush)
	f.share(3, routerA, routerB)
	f.share(3, routedA, routedB)
	rare := f.read(b, "rare", followsRouter)
	f.share(3, rare)
	members, _ := f.described("routed", 2)
	require.Len(t, members[0].Partitions["orders"], 3)
	f.locked(func() { assert.Equal(t, routerB.held, rare.held) })

	routerB.stop(true)
	routerA.stop(true)
	f.await("the router has stopped in the group too", func() bool { return f.absent(a) && f.absent(b) })
	f.share(3, routedA, routedB)
	routedA.stop(true)
	f.share(6, rare)
	f.share(3, f.read(f.member("c", ""), "routed", followsRouter), routedB)
}

func (f *fleet) absent(m *Membership) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.places[keyOf("uuid of router")].grant.Readers == 0
}

func TestAddedPartitionsAndTopicsAreShared(t *testing.T) {
	f := newFleet(t)
	a, b := f.member("a", ""), f.member("b", "")
	one, other := f.read(a, "t"), f.read(b, "t")
	f.share(3, one, other)
	_, err := kadm.NewClient(f.client).UpdatePartitions(t.Context(), 10, "orders")
	require.NoError(t, err)
	a.lookUp(true) // b learns of them from the rebalance
	f.share(5, one, other)

	one.stop(false)
	one = f.read(a, "t", func(s *Subscription) { s.Topics = []string{"orders", "single"} })
	f.await("the only member that names the topic reads it", func() bool { return len(one.held) == 6 && one.held["single/0"] })

	missing := f.read(a, "u", func(s *Subscription) { s.Topics = []string{"missing"} })
	f.await("an error", func() bool { return missing.err != nil })
	require.ErrorIs(t, missing.err, kerr.UnknownTopicOrPartition)
}

// readOn subscribes again after each failure, as a pipeline does, until the table has all partitions.
func (f *fleet) readOn(m *Membership, table string) {
	for {
		r, failed := f.read(m, table), false
		if f.await("an outcome", func() bool { failed = r.err != nil; return failed || len(r.held) == 6 }); !failed {
			return
		}
		r.stop(false)
		time.Sleep(50 * time.Millisecond)
	}
}

func TestRefusalIsReportedAndOvercome(t *testing.T) {
	f := newFleet(t)
	var granted atomic.Bool
	f.broker.ControlKey(kmsg.JoinGroup.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.broker.KeepControl()
		response := request.ResponseKind().(*kmsg.JoinGroupResponse)
		response.ErrorCode = kerr.GroupAuthorizationFailed.Code
		return response, nil, !granted.Load()
	})
	a := f.member("a", "")
	r := f.read(a, "t")
	f.await("an error", func() bool { return r.err != nil })
	require.ErrorContains(t, r.err, `join group "ingest.members"`)
	require.ErrorContains(t, r.err, "grant this user the ACL Read")
	r.stop(false)
	granted.Store(true)
	f.readOn(a, "t")
}

func TestGroupThatKafkaCannotStoreStopsNoRunningTable(t *testing.T) {
	f := newFleet(t)
	running := f.read(f.member("a", ""), "t")
	f.share(6, running)
	var refused atomic.Int32
	f.broker.ControlKey(kmsg.SyncGroup.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.broker.KeepControl()
		refused.Add(1)
		response := request.ResponseKind().(*kmsg.SyncGroupResponse)
		response.ErrorCode = kerr.UnknownServerError.Code
		return response, nil, true
	})
	joiner := f.read(f.member("b", ""), "t")
	f.await("an error", func() bool { return joiner.err != nil && refused.Load() > 6 })
	require.ErrorContains(t, joiner.err, "too many members and tables")
	f.locked(func() { assert.Len(t, running.held, 6) })
}

func TestOneInstanceIDTwice(t *testing.T) {
	f := newFleet(t)
	f.session = 2 * time.Second
	a, twin := f.member("a", ""), f.member("a", "")
	r := f.read(a, "t")
	f.share(6, r)
	second := f.read(twin, "u")
	f.await("an error", func() bool { return r.err != nil })
	require.ErrorContains(t, r.err, "give each its own kafka.instance_id")
	r.stop(false)
	second.stop(true)
	twin.Close(t.Context(), true)
	f.readOn(a, "t")
}

func TestExpelledMemberLosesItsPartitions(t *testing.T) {
	f := newFleet(t)
	a := f.member("a", "")
	r := f.read(a, "t")
	f.share(6, r)
	_, err := kadm.NewClient(f.client).LeaveGroup(t.Context(), kadm.LeaveGroup(testGroup).InstanceIDs("a"))
	require.NoError(t, err)
	f.await("an error", func() bool { return r.err != nil })
	require.ErrorContains(t, r.err, "took this member's partitions away")
	r.stop(false)
	f.readOn(a, "t")
}
