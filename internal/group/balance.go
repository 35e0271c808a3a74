package group

import (
	"cmp"
	"encoding/binary"
	"math/big"
	"slices"
)

// seat is one member's place at one table, during a rebalance.
type seat struct {
	name   string
	hash   uint64 // of name
	claim  *claim
	grant  *grant
	member int
	target partitionSet // what it reads once all hand-overs are done
}

// balance runs on the group's leader, and answers each member's claims. Every member must have a Name.
//
// Who is to read a partition depends only on its topic, the topic's number of partitions, and the names of the members that
// read that topic for the table. So tables on one topic get the same partitions and can share a fetch, and a member that
// restarts gets what it had. A partition is withheld while another member owns it. That member flushes and joins again.
func balance(members []claims) []grants {
	out, tables := make([]grants, len(members)), map[tableKey][]*seat{}
	for i, m := range members {
		out[i] = grants{Serial: m.Serial, Alone: len(members) == 1, Tables: make([]grant, len(m.Tables))}
		hash := hashOf(m.Name)
		for j := range m.Tables {
			s := &seat{name: m.Name, hash: hash, claim: &m.Tables[j], grant: &out[i].Tables[j], member: i, target: partitionSet{}}
			tables[s.claim.Key] = append(tables[s.claim.Key], s)
		}
	}
	spreads := spreadCache{}
	for _, seats := range tables {
		slices.SortStableFunc(seats, func(a, b *seat) int { return cmp.Compare(a.name, b.name) })
		setTargets(seats, spreads)
		grantPartitions(seats)
	}
	for _, seats := range tables {
		grantRoles(seats, tables)
	}
	return out
}

// setTargets spreads each topic over the members that name it. Their topics differ while a new config is rolled out.
func setTargets(seats []*seat, spreads spreadCache) {
	counts, readers := map[string]int32{}, map[string][]*seat{}
	running := slices.ContainsFunc(seats, func(s *seat) bool { return !s.claim.Absent })
	for _, s := range seats {
		if s.claim.Absent && running {
			continue // routed tables read only what their router has, so they go with it to a member where it runs
		}
		for topic, count := range s.claim.Counts {
			counts[topic], readers[topic] = max(counts[topic], count), append(readers[topic], s)
		}
	}
	for topic, count := range counts {
		for i, bits := range spreads.get(topic, count, readers[topic]) {
			readers[topic][i].target.put(topic, bits)
		}
	}
}

func grantPartitions(seats []*seat) {
	var owned partitionSet
	for _, s := range seats {
		owned = owned.with(s.claim.Owned)
	}
	for _, s := range seats {
		s.grant.Partitions = s.target.without(owned.without(s.claim.Owned))
	}
}

// grantRoles names the committer, by rendezvous hashing of the table's and the members' names. So the committers of many
// tables spread evenly, and the role moves only to a member that joins or from one that leaves.
func grantRoles(seats []*seat, tables map[tableKey][]*seat) {
	committer := slices.MaxFunc(seats, func(a, b *seat) int { return cmp.Compare(a.rank(), b.rank()) })
	common, plan := grant{Committer: committer.name, Members: len(seats)}, uint64(0)
	for _, s := range seats {
		reader := s
		if routers := tables[s.claim.Follows]; len(routers) > 0 {
			if at := slices.IndexFunc(routers, func(r *seat) bool { return r.member == s.member }); at >= 0 {
				reader = routers[at]
			}
		}
		if len(reader.target) > 0 && !s.claim.Absent {
			common.Readers++
		}
		common.Moving = common.Moving || !reader.target.equal(reader.grant.Partitions)
		plan += s.hash
		for _, bits := range reader.grant.Partitions {
			sum := s.hash
			for _, word := range bits.Bits() {
				sum = mix(sum, uint64(word))
			}
			plan += sum
		}
	}
	if len(seats) > 1 {
		common.Plan = uint32(plan)
	}
	for i, s := range seats {
		common.Partitions = s.grant.Partitions
		common.Namesake = i > 0 && seats[i-1].name == s.name || i+1 < len(seats) && seats[i+1].name == s.name
		*s.grant = common
	}
}

// Rank orders the members of a table. The one with the highest is its committer.
func Rank(table, member string) uint64 { return mix(hashOf(member), uint64(seedOf(table))) }

func (s *seat) rank() uint64 {
	if s.claim.Absent {
		return 0
	}
	return mix(s.hash, uint64(s.claim.Seed))
}

// spreadCache remembers the results of spread, since many tables have the same topics and members.
type spreadCache map[string][]*big.Int

func (c spreadCache) get(topic string, count int32, readers []*seat) []*big.Int {
	key := binary.BigEndian.AppendUint32(append([]byte(topic), 0), uint32(count))
	hashes := make([]uint64, len(readers))
	for i, s := range readers {
		hashes[i], key = s.hash, binary.BigEndian.AppendUint64(key, s.hash)
	}
	if c[string(key)] == nil {
		c[string(key)] = spread(hashOf(topic), int(count), hashes)
	}
	return c[string(key)]
}

// spread returns each member's bitmap of a topic's partitions. Their sizes differ by one at most.
//
// Each pair of a partition and a member has a pseudorandom score, and pairs are matched from the highest score down while the
// member has room. Few matches change when a member comes or goes.
func spread(topic uint64, partitions int, members []uint64) []*big.Int {
	type pair struct {
		score             uint64
		partition, member int32
	}
	pairs := make([]pair, 0, partitions*len(members))
	shares := make([]*big.Int, len(members))
	for m, hash := range members {
		shares[m] = new(big.Int)
		for p := range partitions {
			pairs = append(pairs, pair{mix(mix(topic, hash), uint64(p)), int32(p), int32(m)})
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(b.score, a.score) })
	each, spare := partitions/len(members), partitions%len(members)
	taken, sizes := make([]bool, partitions), make([]int, len(members))
	for _, p := range pairs {
		size := sizes[p.member]
		if taken[p.partition] || size > each || size == each && spare == 0 {
			continue
		}
		if size == each {
			spare--
		}
		taken[p.partition], sizes[p.member] = true, size+1
		shares[p.member].SetBit(shares[p.member], int(p.partition), 1)
	}
	return shares
}

// mix hashes two numbers, with the finalizer of SplitMix64.
func mix(a, b uint64) uint64 {
	x := a + (b+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
