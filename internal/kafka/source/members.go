package source

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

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

// Membership says who runs a table, as Kafka describes the group of members.
type Membership struct {
	// Members are in the order of their names.
	Members []health.MemberReport
	// Committer is empty if the table has no members or is rebalancing. During a rebalance, Members list no partitions either,
	// and may be incomplete.
	Committer   string
	Rebalancing bool
	Err         error
}

// Memberships describes the members of the tables with these UUIDs, in one request.
func (c *Cluster) Memberships(ctx context.Context, uuids ...string) []Membership {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	name, out := group.MembersGroup(c.cfg.Group), make([]Membership, len(uuids))
	described, err := group.Describe(ctx, c.client, name)
	for i, uuid := range uuids {
		if err != nil {
			out[i].Err = kafkaError(fmt.Sprintf("describe group %q", name), err)
			continue
		}
		members, committer, settled := described.Table(uuid)
		out[i] = Membership{Members: []health.MemberReport{}, Committer: committer, Rebalancing: !settled}
		for _, m := range members {
			report := health.MemberReport{Name: m.Name, Host: m.Host, Assigned: m.Partitions}
			for _, partitions := range m.Partitions {
				report.Partitions += len(partitions)
			}
			out[i].Members = append(out[i].Members, report)
		}
	}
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
