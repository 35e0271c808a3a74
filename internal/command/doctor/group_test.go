package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
)

func member(name, role string, change func(*health.Report)) Daemon {
	r := health.Report{Progress: health.Progress{Table: "t", State: "running"}, Interval: 3, Tolerance: 11, Group: health.GroupReport{Role: role, Member: name, Committer: "a", Members: 3}}
	change(&r)
	return Daemon{URL: "http://" + name, Tables: []Table{{Table: "t", Findings: health.Diagnose(r), report: &r}}}
}

// The committer's own partitions are idle, so it is not behind.
func TestASendersWaitIsExplainedByItsCommitter(t *testing.T) {
	slow := health.Quantiles{Count: 3, P99: 12}
	for evidence, fault := range map[string]func(*health.Report){
		"has slow_catalog": func(r *health.Report) { r.Catalog.Latency = slow },
		"has store_down":   func(r *health.Report) { r.Store.Failing, r.Store.Error = 20, "503" },
		"has indexing":     func(r *health.Report) { r.State = "indexing" },
		"has slow_commit":  func(r *health.Report) { r.Keyed = true },
		"shows no cause":   func(*health.Report) {},
	} {
		sender := member("b", "sender", func(r *health.Report) { r.Freshness, r.Checkpoints.Commit, r.Checkpoints.Total = 20, slow, slow })
		explainSlowCommitters([]Daemon{sender})
		require.Contains(t, sender.Tables[0].Findings[0].Remedy, "--url")
		explainSlowCommitters([]Daemon{sender, member("a", "committer", fault)})
		require.Equal(t, "slow_committer", sender.Tables[0].Findings[0].Cause)
		require.Contains(t, sender.Tables[0].Findings[0].Evidence, "The committer, at http://a, "+evidence)
	}
}

func TestGroupsHaveTheMembersThatWereNotAsked(t *testing.T) {
	listed := []health.MemberReport{{Name: "a", Partitions: 2}, {Name: "b", Partitions: 1}, {Name: "c"}}
	require.Equal(t, []Group{{Table: "t", Committer: "a", Members: []Member{{listed[0], "", ""}, {listed[1], "http://b", "sender"}, {listed[2], "http://c", "direct"}}}}, Groups([]Daemon{
		member("c", "direct", func(*health.Report) {}),
		member("b", "sender", func(r *health.Report) { r.Members, r.Source.Partitions = listed, 1 }),
		member("d", "alone", func(r *health.Report) { r.Group.Members = 1 }),
	}))
}
