package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"ingest/internal/daemon/health"
	"ingest/internal/group"
)

// NewMembership prepares this process's place in the group of members. The caller must Close it. instanceID and scope are as
// in group.MembershipConfig.
func (c *Cluster) NewMembership(instanceID, scope string, log *slog.Logger) *group.Membership {
	return group.NewMembership(c.options, c.client, group.MembershipConfig{
		Group: group.MembersGroup(c.cfg.Group), InstanceID: instanceID, Scope: scope, SessionTimeout: c.cfg.SessionTimeout, Log: log,
	})
}

// Membership is a table's consumer group, as Kafka describes it.
type Membership struct {
	// Members are in the order of their names.
	Members []health.MemberReport
	// Committer is empty if the group has no members or is rebalancing. During a rebalance, Members list no partitions either.
	Committer   string
	Rebalancing bool
	Err         error
}

// Memberships describes the groups of one or more tables, in one request to each coordinator.
func (c *Cluster) Memberships(ctx context.Context, tables ...string) []Membership {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	groups := make([]string, len(tables))
	for i, table := range tables {
		groups[i] = c.Group(table)
	}
	described, failure := c.admin.DescribeGroups(ctx, groups...)
	out := make([]Membership, len(tables))
	for i, name := range groups {
		group, answered := described[name]
		if !answered {
			group.Err = cmp.Or(failure, errors.New("its coordinator gave no answer"))
		}
		if out[i] = membershipOf(group); group.Err != nil && !errors.Is(group.Err, kerr.GroupIDNotFound) {
			out[i].Err = kafkaError(fmt.Sprintf("describe group %q", name), group.Err)
		}
	}
	return out
}

func membershipOf(described kadm.DescribedGroup) Membership {
	out := Membership{Members: []health.MemberReport{}, Rebalancing: len(described.Members) > 0 && described.State != "Stable"}
	for _, m := range described.Members {
		member := health.MemberReport{Name: m.MemberID, Host: strings.TrimPrefix(m.ClientHost, "/"), Assigned: map[string][]int32{}}
		if m.InstanceID != nil {
			member.Name = *m.InstanceID
		}
		if assignment, ok := m.Assigned.AsConsumer(); ok && !out.Rebalancing {
			out.Committer = cmp.Or(out.Committer, group.RosterOf(assignment.UserData).Committer)
			for _, topic := range assignment.Topics {
				if len(topic.Partitions) > 0 {
					member.Assigned[topic.Topic] = slices.Sorted(slices.Values(topic.Partitions))
					member.Partitions += len(topic.Partitions)
				}
			}
		}
		out.Members = append(out.Members, member)
	}
	slices.SortFunc(out.Members, func(a, b health.MemberReport) int { return cmp.Compare(a.Name, b.Name) })
	return out
}

// Members counts the members of a consumer group.
func (c *Cluster) Members(ctx context.Context, group string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	classic, err := c.admin.DescribeGroups(ctx, group)
	if err == nil {
		err = classic.Error()
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return 0, kafkaError(fmt.Sprintf("describe group %q", group), err)
	}
	if err == nil && classic[group].State != "Dead" {
		return len(classic[group].Members), nil
	}
	// DescribeGroups does not see groups that use the newer consumer protocol. Older brokers lack this request, so its
	// error is ignored.
	newer, _ := c.admin.DescribeConsumerGroups(ctx, group)
	return len(newer[group].Members), ctx.Err()
}
