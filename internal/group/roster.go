package group

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Roster is what a rebalance tells a member about its group. It travels in the member's assignment. Kafka stores all of a
// group's assignments in one record, so to stay small a roster does not list the members.
type Roster struct {
	// Self and Committer are instance IDs, or the member IDs of members that have none.
	Self      string `json:"self"`
	Committer string `json:"committer"`
	Members   int    `json:"members"`
	// Readers counts the members that get partitions.
	Readers int `json:"readers"`
	// MemberID is the member that the assignment was made for. A static member that restarts inherits the assignment under
	// a new member ID.
	MemberID string `json:"member_id"`
}

// RosterOf reads the user data of an assignment. Without a roster there, a member is on its own.
func RosterOf(userData []byte) Roster {
	var r Roster
	if json.Unmarshal(userData, &r) != nil || r.Committer == "" {
		return Roster{Members: 1, Readers: 1}
	}
	return r
}

// Balancer is Kafka's cooperative sticky assignment, with a committer named in it.
//
// The committer is chosen by rendezvous hashing of the member's and the table's names. So the committers of many tables
// spread evenly, and the role moves only to a member that joins or from one that leaves. Choosing the owner of a fixed
// partition would not spread them: sticky assignment leaves every single-partition table with the member that joined
// first.
type Balancer struct {
	kgo.GroupBalancer
	table, uuid string
	assigned    func(Roster)
}

// NewBalancer returns a table's Balancer. It calls assigned in each rebalance, before any partition moves.
func NewBalancer(table, uuid string, assigned func(Roster)) Balancer {
	return Balancer{kgo.CooperativeStickyBalancer(), table, uuid, assigned}
}

// ProtocolName includes the table's UUID, so that Kafka turns away a process that writes another table of the same name,
// in a test warehouse say. If it could join, each table would get only half of the partitions.
func (b Balancer) ProtocolName() string { return "ingest-" + b.uuid }

// ParseSyncAssignment implements kgo.GroupBalancer.
func (b Balancer) ParseSyncAssignment(raw []byte) (map[string][]int32, error) {
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(raw); err != nil {
		return nil, fmt.Errorf("read the group's assignment: %w", err)
	}
	b.assigned(RosterOf(assignment.UserData))
	return kgo.ParseConsumerSyncAssignment(raw)
}

// MemberBalancer implements kgo.GroupBalancer.
func (b Balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	group, err := kgo.NewConsumerBalancer(b, members)
	return group, group.MemberTopics(), err
}

// Balance runs on the group's leader.
func (b Balancer) Balance(group *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	names := map[string]string{} // by member ID
	var committer string
	var subscribed []string
	group.EachMember(func(m *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
		if names[m.MemberID] = m.MemberID; m.InstanceID != nil {
			names[m.MemberID] = *m.InstanceID
		}
		if committer == "" || b.rank(names[m.MemberID]) > b.rank(names[committer]) {
			committer, subscribed = m.MemberID, meta.Topics
		}
	})

	// The eager balancer gives the final plan, where the cooperative one would hide the partitions that move.
	plan := kgo.StickyBalancer().(kgo.ConsumerBalancerBalance).Balance(group, topics).(*kgo.BalancePlan)
	shares := plan.AsMemberIDMap()
	giveCommitterPartitions(shares, committer, subscribed, group.Members())
	roster := Roster{Committer: names[committer], Members: len(names)}
	for _, share := range shares {
		if hasPartitions(share) {
			roster.Readers++
		}
	}
	plan.AdjustCooperative(group)

	out := assignments(plan.IntoSyncAssignment())
	for i := range out {
		var assignment kmsg.ConsumerMemberAssignment
		_ = assignment.ReadFrom(out[i].MemberAssignment) // the library has just written it
		roster.Self, roster.MemberID = names[out[i].MemberID], out[i].MemberID
		assignment.UserData, _ = json.Marshal(roster) // strings and integers always marshal
		out[i].MemberAssignment = assignment.AppendTo(nil)
	}
	return out
}

func (b Balancer) rank(member string) uint64 {
	sum := sha256.Sum256([]byte(b.table + "\x00" + member))
	return binary.BigEndian.Uint64(sum[:])
}

// giveCommitterPartitions takes partitions from another member if the committer has none. That spreads the reading of
// small tables over the members, as their committers are.
func giveCommitterPartitions(
	shares map[string]map[string][]int32, committer string, subscribed []string, members []kmsg.JoinGroupResponseMember,
) {
	if hasPartitions(shares[committer]) {
		return
	}
	for _, m := range members {
		for _, topic := range slices.Sorted(slices.Values(subscribed)) {
			if partitions := shares[m.MemberID][topic]; len(partitions) > 0 {
				shares[committer] = map[string][]int32{topic: partitions}
				delete(shares[m.MemberID], topic)
				return
			}
		}
	}
}

func hasPartitions(share map[string][]int32) bool {
	for _, partitions := range share {
		if len(partitions) > 0 {
			return true
		}
	}
	return false
}

type assignments []kmsg.SyncGroupRequestGroupAssignment

func (a assignments) IntoSyncAssignment() []kmsg.SyncGroupRequestGroupAssignment { return a }
