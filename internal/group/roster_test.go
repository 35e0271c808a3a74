package group

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumer is a member as Kafka's coordinator sees it.
type consumer struct {
	id       string
	instance *string
	topics   []string
	owned    map[string][]int32
	roster   Roster
}

// coordinator runs a table's rebalances.
type coordinator struct {
	t          *testing.T
	table      string
	partitions map[string]int32
	members    []*consumer
	generation int32
}

// join adds a member, which reads all topics unless it names some.
func (c *coordinator) join(id string, topics ...string) *consumer {
	if topics == nil {
		topics = slices.Sorted(maps.Keys(c.partitions))
	}
	m := &consumer{id: id, topics: topics}
	c.members = append(c.members, m)
	slices.SortFunc(c.members, func(a, b *consumer) int { return strings.Compare(a.id, b.id) }) // as the leader does
	return m
}

func (c *coordinator) holders() map[string]string {
	holders := map[string]string{}
	for _, m := range c.members {
		for topic, partitions := range m.owned {
			for _, p := range partitions {
				key := fmt.Sprint(topic, "/", p)
				if holders[key] != "" || !slices.Contains(m.topics, topic) {
					c.t.Fatalf("%s, which reads %v, has %s, and so has %q", m.id, m.topics, key, holders[key])
				}
				holders[key] = m.id
			}
		}
	}
	return holders
}

// round is one rebalance. It reports whether a member gave something up, and so asks for another.
func (c *coordinator) round() (again bool) {
	c.t.Helper()
	var joined []kmsg.JoinGroupResponseMember
	leader := NewBalancer(c.table, "uuid", nil)
	for _, m := range c.members {
		joined = append(joined, kmsg.JoinGroupResponseMember{MemberID: m.id, InstanceID: m.instance, ProtocolMetadata: leader.JoinGroupMetadata(m.topics, m.owned, c.generation)})
	}
	group, _, err := leader.MemberBalancer(joined)
	if err != nil {
		c.t.Fatal(err)
	}
	plan, err := group.(kgo.GroupMemberBalancerOrError).BalanceOrError(c.partitions)
	if err != nil {
		c.t.Fatal(err)
	}
	c.generation++
	before := c.holders()
	for _, a := range plan.IntoSyncAssignment() {
		m := c.members[slices.IndexFunc(c.members, func(m *consumer) bool { return m.id == a.MemberID })]
		if m.owned, err = NewBalancer(c.table, "uuid", func(r Roster) { m.roster = r }).ParseSyncAssignment(a.MemberAssignment); err != nil {
			c.t.Fatal(err)
		}
	}
	after := c.holders()
	for key, was := range before {
		if again = again || after[key] == ""; after[key] != "" && after[key] != was {
			c.t.Fatalf("%s went to %s while %s had it", key, after[key], was)
		}
	}
	return again
}

// settle rebalances until all partitions are given out, and returns the committer.
func (c *coordinator) settle() *consumer {
	c.t.Helper()
	if again := c.round(); again && c.round() {
		c.t.Fatalf("table %s: two rounds are not enough for %d members and %v", c.table, len(c.members), c.partitions)
	}
	holders, readers, wanted := c.holders(), 0, map[string]bool{}
	for _, m := range c.members {
		if hasPartitions(m.owned) {
			readers++
		}
		for _, topic := range m.topics {
			for p := range c.partitions[topic] {
				wanted[fmt.Sprint(topic, "/", p)] = true
			}
		}
	}
	if c.round(); len(holders) != len(wanted) || !maps.Equal(holders, c.holders()) {
		c.t.Fatalf("of %v, members have %v, and after another round %v", c.partitions, holders, c.holders())
	}
	var committer *consumer
	for _, m := range c.members {
		want := Roster{Self: m.id, Committer: c.members[0].roster.Committer, Members: len(c.members), Readers: readers, MemberID: m.id}
		if m.instance != nil {
			want.Self = *m.instance
		}
		if m.roster != want {
			c.t.Fatalf("got %+v, want %+v", m.roster, want)
		} else if want.Self == want.Committer {
			committer = m
		}
	}
	if committer == nil || !hasPartitions(committer.owned) {
		c.t.Fatalf("the committer is %+v", committer)
	}
	return committer
}

func TestARoleMovesOnlyToAJoinerOrFromALeaver(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for table := range 60 {
		c := &coordinator{t: t, table: fmt.Sprint("t", table), partitions: map[string]int32{"a": 1 + random.Int32N(4), "b": random.Int32N(2) * random.Int32N(12)}}
		c.join("first")
		committer := c.settle()
		for step := range 15 {
			was := committer
			if i := random.IntN(len(c.members)); len(c.members) > 1 && random.IntN(3) == 0 {
				leaver := c.members[i]
				c.members = slices.Delete(c.members, i, i+1)
				if committer = c.settle(); committer != was && leaver != was {
					t.Fatalf("%s left, and the role went from %s to %s", leaver.id, was.id, committer.id)
				}
			} else {
				joiner := c.join(fmt.Sprint(random.IntN(1000), "-", step))
				if committer = c.settle(); committer != was && committer != joiner {
					t.Fatalf("%s joined, and the role went from %s to %s", joiner.id, was.id, committer.id)
				}
			}
			var shares []int
			for _, m := range c.members {
				shares = append(shares, len(m.owned["a"])+len(m.owned["b"]))
			}
			if slices.Max(shares) > slices.Min(shares)+1 {
				t.Fatalf("the shares are %v", shares)
			}
		}
	}
}

func TestSmallTablesSpreadOverTheMembers(t *testing.T) {
	const tables, members = 200, 4
	roles, partitions := map[string]int{}, map[string]int{}
	for table := range tables {
		c := &coordinator{t: t, table: fmt.Sprint("db.table_", table), partitions: map[string]int32{"a": 1}}
		for m := range members { // one by one, so that the first has had everything
			c.join(fmt.Sprint("ingest-", m))
			c.settle()
		}
		roles[c.settle().id]++
		partitions[c.holders()["a/0"]]++
	}
	for m := range members {
		id := fmt.Sprint("ingest-", m)
		if fair := tables / members; roles[id] < fair*2/3 || roles[id] > fair*4/3 || partitions[id] != roles[id] {
			t.Errorf("roles are %v, and partitions %v", roles, partitions)
		}
	}
}

// Members' topics differ while a new config is rolled out.
func TestDifferentSubscriptions(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for table := range 100 {
		c := &coordinator{t: t, table: fmt.Sprint("t", table), partitions: map[string]int32{"a": 1 + random.Int32N(4), "b": 1 + random.Int32N(4)}}
		for m := range 5 {
			c.join(fmt.Sprint(random.IntN(1000), "-", m), [][]string{{"a"}, {"b"}, {"a", "b"}}[random.IntN(3)]...)
			c.settle()
		}
	}
}

func TestAnInstanceKeepsItsRole(t *testing.T) {
	for table := range 20 {
		c := &coordinator{t: t, table: fmt.Sprint("t", table), partitions: map[string]int32{"a": 6}}
		for m := range 3 {
			c.join(fmt.Sprint("before-", m)).instance = new(fmt.Sprint("pod-", m))
		}
		committer := c.settle()
		for _, m := range c.members {
			m.id, m.owned = m.id+"-restarted", nil
			if now := c.settle(); now != committer {
				t.Fatalf("the role went from %s to %s", *committer.instance, *now.instance)
			}
		}
	}
}

func TestAnAssignmentWithoutARoster(t *testing.T) {
	for _, userData := range []string{"", "{}", "null", "\x00\x01", `{"self":1}`} {
		if got := RosterOf([]byte(userData)); got != (Roster{Members: 1, Readers: 1}) {
			t.Errorf("%q: got %+v", userData, got)
		}
	}
	if _, err := NewBalancer("t", "uuid", func(Roster) { t.Error("a roster from nothing") }).ParseSyncAssignment([]byte{0}); err == nil {
		t.Error("a damaged assignment was read")
	}
}

func TestTablesOfOneNameDoNotShareAGroup(t *testing.T) {
	a, b := NewBalancer("t", "one", nil), NewBalancer("t", "other", nil)
	if a.ProtocolName() == b.ProtocolName() || !a.IsCooperative() {
		t.Errorf("got %q and %q, cooperative: %t", a.ProtocolName(), b.ProtocolName(), a.IsCooperative())
	}
}
