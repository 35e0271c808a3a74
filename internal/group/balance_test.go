package group

import (
	"crypto/rand"
	"fmt"
	"maps"
	"math/bits"
	mathrand "math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// rebalances runs those of one table, as Kafka's coordinator would.
type rebalances struct {
	t       *testing.T
	table   string
	members []claims
	grants  []grants
}

func (r *rebalances) join(name string, counts map[string]int32) {
	r.members = append(r.members, claims{Name: name, Tables: []claim{{Key: keyOf(r.table), Seed: seedOf(r.table), Counts: counts}}})
}

func (r *rebalances) owners() map[string]string {
	owners := map[string]string{}
	for _, m := range r.members {
		for topic, partitions := range m.Tables[0].Owned.lists() {
			require.Contains(r.t, m.Tables[0].Counts, topic)
			for _, p := range partitions {
				require.Empty(r.t, owners[fmt.Sprint(topic, "/", p)], "a partition has two owners")
				owners[fmt.Sprint(topic, "/", p)] = m.Name
			}
		}
	}
	return owners
}

func (r *rebalances) round() {
	before := r.owners()
	r.grants = balance(r.members)
	for i, g := range r.grants {
		r.members[i].Tables[0].Owned = g.Tables[0].Partitions
	}
	for partition, owner := range r.owners() {
		require.Contains(r.t, []string{"", owner}, before[partition], "a partition was given away while it had an owner")
	}
}

// settle checks that two rounds give out every partition, and returns the committer.
func (r *rebalances) settle() string {
	r.round()
	r.round()
	var all partitionSet
	readers := 0
	for _, m := range r.members {
		all, readers = all.with(allPartitions(m.Tables[0].Counts)), readers+min(len(m.Tables[0].Owned), 1)
	}
	first := r.grants[0].Tables[0]
	for _, g := range r.grants {
		got := g.Tables[0]
		all = all.without(got.Partitions)
		require.Equal(r.t, grant{got.Partitions, first.Committer, len(r.members), readers, first.Plan, false, false}, got)
	}
	require.Empty(r.t, all)
	return first.Committer
}

func (r *rebalances) shares(topic string) (shares []int) {
	for _, m := range r.members {
		shares = append(shares, len(m.Tables[0].Owned.lists()[topic]))
	}
	return shares
}

func TestRoleMovesOnlyToAJoinerOrFromALeaver(t *testing.T) {
	random := mathrand.New(mathrand.NewPCG(1, 1))
	for table := range 60 {
		counts := map[string]int32{"a": 1 + random.Int32N(4), "b": 1 + random.Int32N(12)}
		r := &rebalances{t: t, table: fmt.Sprint("t", table)}
		r.join("first", counts)
		committer := r.settle()
		for step := range 15 {
			was := committer
			if i := random.IntN(len(r.members)); len(r.members) > 1 && random.IntN(3) == 0 {
				leaver := r.members[i].Name
				r.members = slices.Delete(r.members, i, i+1)
				committer = r.settle()
				require.Contains(t, []string{committer, leaver}, was)
			} else {
				joiner := fmt.Sprint(random.IntN(1000), "-", step)
				r.join(joiner, counts)
				committer = r.settle()
				require.Contains(t, []string{was, joiner}, committer)
			}
			for topic := range counts {
				require.LessOrEqual(t, slices.Max(r.shares(topic)), slices.Min(r.shares(topic))+1)
			}
		}
	}
}

func TestFewPartitionsMoveWhenAMemberJoins(t *testing.T) {
	for _, size := range []struct{ members, partitions int }{{2, 12}, {5, 60}, {30, 600}} {
		moved, topics := 0, 10
		for topic := range topics {
			hashes := make([]uint64, size.members+1)
			for m := range hashes {
				hashes[m] = hashOf(fmt.Sprint("ingest-", m))
			}
			after := spread(uint64(topic), size.partitions, hashes)
			for m, before := range spread(uint64(topic), size.partitions, hashes[:size.members]) {
				for _, word := range before.AndNot(before, after[m]).Bits() {
					moved += bits.OnesCount(uint(word))
				}
			}
		}
		times := float64(moved*(size.members+1)) / float64(topics*size.partitions)
		t.Logf("%+v: %.2f times the joiner's share", size, times)
		require.Less(t, times, 2.5)
	}
}

func TestSmallTablesSpreadOverTheMembers(t *testing.T) {
	const tables, members = 400, 4
	roles, partitions := map[string]int{}, map[string]int{}
	for table := range tables {
		r, topic := &rebalances{t: t, table: fmt.Sprint("db.table_", table)}, fmt.Sprint("topic_", table)
		for m := range members { // one by one, so that the first has had everything
			r.join(fmt.Sprint("ingest-", m), map[string]int32{topic: 1})
			r.settle()
		}
		roles[r.settle()]++
		partitions[r.owners()[topic+"/0"]]++
	}
	for m := range members {
		require.InEpsilon(t, tables/members, roles[fmt.Sprint("ingest-", m)], 1.0/3)
		require.InEpsilon(t, tables/members, partitions[fmt.Sprint("ingest-", m)], 1.0/3)
	}
}

// Members' topics differ while a new config is rolled out, and their counts just after partitions are added.
func TestDifferentSubscriptions(t *testing.T) {
	random := mathrand.New(mathrand.NewPCG(2, 2))
	for table := range 100 {
		r := &rebalances{t: t, table: fmt.Sprint("t", table)}
		for m := range 5 {
			counts := map[string]int32{"a": 1 + random.Int32N(4), "b": 1 + random.Int32N(4), "c": 1}
			delete(counts, []string{"a", "b", "c"}[random.IntN(3)])
			r.join(fmt.Sprint(random.IntN(1000), "-", m), counts)
			r.settle()
		}
	}
}

func TestRestartedInstanceGetsWhatItHad(t *testing.T) {
	for table := range 20 {
		r := &rebalances{t: t, table: fmt.Sprint("t", table)}
		for m := range 3 {
			r.join(fmt.Sprint("pod-", m), map[string]int32{"a": 6})
		}
		committer, owners := r.settle(), r.owners()
		r.members[0].Tables[0].Owned = nil
		slices.Reverse(r.members)
		require.Equal(t, committer, r.settle())
		require.True(t, maps.Equal(owners, r.owners()))
	}
}

func TestNamesakesAtOneTableAreTold(t *testing.T) {
	r := &rebalances{t: t, table: "t"}
	for _, name := range []string{"a", "b", "a"} {
		r.join(name, map[string]int32{"a": 6})
	}
	for i, g := range balance(r.members) {
		require.Equal(t, i != 1, g.Tables[0].Namesake)
	}
}

// docs/cluster.md states these sizes.
func TestGroupFitsKafkasRecord(t *testing.T) {
	for _, c := range []struct{ members, tables, topics, partitions int }{{40, 1000, 1, 120}, {20, 1000, 1000, 12}, {400, 1, 1, 2000}} {
		members := make([]claims, c.members)
		for i := range members {
			members[i].Name = fmt.Sprint("ingest-ingest-", i, "-", rand.Text())
			for table := range c.tables {
				name, topic := fmt.Sprint("shop.table_", table), fmt.Sprintf("production.shop.%x", keyOf(fmt.Sprint(table%c.topics)))
				members[i].Tables = append(members[i].Tables,
					claim{Key: keyOf(name), Seed: seedOf(name), Counts: map[string]int32{topic: int32(c.partitions)}})
			}
			slices.SortFunc(members[i].Tables, func(a, b claim) int { return int(a.Key) - int(b.Key) })
		}
		var encoder deflater
		answer, last := balance(members)[c.members-1], members[c.members-1]
		for j, g := range answer.Tables {
			last.Tables[j].Owned = g.Partitions
		}
		const kafkasFields = 200 // a member's IDs, host and timeouts
		size := c.members * (len(encoder.encode(last)) + len(encoder.encode(answer)) + kafkasFields)
		t.Logf("%+v: %d KiB", c, size>>10)
		require.Less(t, size, 1<<20)
	}
}

func TestDamagedClaimsAndStaleGrantsAreNotUsed(t *testing.T) {
	var encoder deflater
	for _, raw := range [][]byte{nil, {0}, encoder.encode("text"), encoder.encode(claims{Tables: []claim{{Counts: map[string]int32{"a": -1}}}})} {
		_, err := decodeClaims(raw)
		require.Error(t, err)
	}
	_, ok := decodeGrants(encoder.encode(grants{Serial: 1}), claims{Serial: 2})
	require.False(t, ok)
}
