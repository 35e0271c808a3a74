package group

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Description is a group of members, as Kafka describes it.
type Description struct {
	// Rebalancing says that Kafka does not tell now which member runs which table.
	Rebalancing bool
	members     []describedMember // in the order of their names
}

type describedMember struct {
	claims
	grants     []grant // nil while the group rebalances
	host       string
	instanceID *string
}

// TableMember is a member that runs a table.
type TableMember struct {
	Name, Host string
	Partitions map[string][]int32
}

// Describe asks Kafka about a group of members. A group that does not exist has none.
func Describe(ctx context.Context, admin kmsg.Requestor, name string) (*Description, error) {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{name}
	response, err := request.RequestWith(ctx, admin)
	if err != nil {
		return nil, err
	} else if len(response.Groups) != 1 {
		return nil, errors.New("its coordinator gave no answer")
	}
	group, d := response.Groups[0], &Description{}
	if err := kerr.ErrorForCode(group.ErrorCode); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	} else if group.ProtocolType != protocolType {
		return d, nil
	}
	for _, m := range group.Members {
		member := describedMember{host: strings.TrimPrefix(m.ClientHost, "/"), instanceID: m.InstanceID}
		member.claims, _ = decodeClaims(m.ProtocolMetadata) // Kafka leaves it out during a rebalance
		member.Name = cmp.Or(member.Name, m.MemberID)
		if answer, ok := decodeGrants(m.MemberAssignment, member.claims); ok && group.State == "Stable" {
			member.grants = answer.Tables
		} else {
			d.Rebalancing = true
		}
		d.members = append(d.members, member)
	}
	slices.SortFunc(d.members, func(a, b describedMember) int { return cmp.Compare(a.Name, b.Name) })
	return d, nil
}

// Table returns the members that run a table, in the order of their names. While the group rebalances or the table's
// partitions are handed over, settled is false, and neither partitions nor a committer are given.
func (d *Description) Table(uuid string) (members []TableMember, committer string, settled bool) {
	key, grants := keyOf(uuid), []grant{}
	for _, m := range d.members {
		if c, g, runs := m.find(key); runs {
			if _, router, follows := m.find(c.Follows); follows {
				g.Partitions = router.Partitions
			}
			members, grants = append(members, TableMember{m.Name, m.host, map[string][]int32{}}), append(grants, g)
		}
	}
	if d.Rebalancing || slices.ContainsFunc(grants, func(g grant) bool { return g.Moving }) {
		return members, "", false
	}
	for i, g := range grants {
		members[i].Partitions, committer = g.Partitions.lists(), g.Committer
	}
	return members, committer, true
}

func (m *describedMember) find(key tableKey) (c claim, g grant, runs bool) {
	at, runs := slices.BinarySearchFunc(m.Tables, key, func(c claim, key tableKey) int { return cmp.Compare(c.Key, key) })
	if runs {
		if c = m.Tables[at]; m.grants != nil {
			g = m.grants[at]
		}
	}
	return c, g, runs
}
