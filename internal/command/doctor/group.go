package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"ingest/internal/daemon/health"
)

// Group is a table that several members share.
type Group struct {
	Table string `json:"table"`
	// Committer is the member that the group has chosen to commit. Each member's Role says whether it really uses that
	// committer.
	Committer string   `json:"committer"`
	Members   []Member `json:"members"`
}

// Member is one member of a Group. URL and Role are set only if its daemon was asked.
type Member struct {
	health.MemberReport
	URL  string `json:"url,omitempty"`
	Role string `json:"role,omitempty"`
}

// Groups joins what each daemon knows of its groups with what it says of itself.
func Groups(daemons []Daemon) []Group {
	groups, index := []Group{}, map[string]int{}
	for _, d := range daemons {
		for _, t := range d.Tables {
			membership := t.report.Group
			if membership.Members <= 1 {
				continue
			}
			if _, known := index[t.Table]; !known {
				index[t.Table], groups = len(groups), append(groups, Group{Table: t.Table, Committer: membership.Committer})
			}
			g := &groups[index[t.Table]]
			for _, listed := range t.report.Members {
				g.member(listed.Name).MemberReport = listed
			}
			self := g.member(membership.Member)
			self.URL, self.Role, self.Partitions = d.URL, membership.Role, t.report.Source.Partitions
		}
	}
	return groups
}

// member returns the member with that name, and adds it if needed.
func (g *Group) member(name string) *Member {
	i, found := slices.BinarySearchFunc(g.Members, name, func(m Member, name string) int { return cmp.Compare(m.Name, name) })
	if !found {
		g.Members = slices.Insert(g.Members, i, Member{MemberReport: health.MemberReport{Name: name, Assigned: map[string][]int32{}}})
	}
	return &g.Members[i]
}

// commitCauses are the findings at a committer that delay the other members' commits.
var commitCauses = []string{"store_down", "catalog_down", "indexing", "slow_store", "slow_catalog", "commit_conflicts", "slow_commit"}

// explainSlowCommitters adds the committer's own diagnosis to each sender's slow_committer finding, if the committer
// was asked too.
func explainSlowCommitters(daemons []Daemon) {
	type key struct{ table, member string }
	type committer struct {
		url    string
		report *health.Report
	}
	committers := map[key]committer{}
	for _, d := range daemons {
		for _, t := range d.Tables {
			if t.report.Group.CommitsForAll() {
				committers[key{t.Table, t.report.Group.Member}] = committer{d.URL, t.report}
			}
		}
	}
	for _, d := range daemons {
		for _, t := range d.Tables {
			i := slices.IndexFunc(t.Findings, func(f health.Finding) bool { return f.Cause == "slow_committer" })
			if c, asked := committers[key{t.Table, t.report.Group.Committer}]; asked && i >= 0 {
				explainSlowCommitter(&t.Findings[i], t.report, *c.report, c.url)
			}
		}
	}
}

// explainSlowCommitter diagnoses the committer as if it had the sender's delay. Its own report may show nothing wrong,
// since its own partitions may be idle.
func explainSlowCommitter(f *health.Finding, sender *health.Report, committer health.Report, url string) {
	committer.Freshness, committer.Tolerance, committer.Missed = sender.Freshness, sender.Tolerance, sender.Missed
	conflicts := committer.Checkpoints.Conflicts
	committer.Checkpoints = sender.Checkpoints
	committer.Checkpoints.Conflicts = conflicts
	for _, found := range health.Diagnose(committer) {
		if slices.Contains(commitCauses, found.Cause) {
			f.Evidence = fmt.Sprintf("The committer, at %s, has %s. %s %s", url, found.Cause, found.Summary, found.Evidence)
			f.Severity, f.Remedy = found.Severity, "At the committer: "+found.Remedy
			return
		}
	}
	f.Evidence += fmt.Sprintf(" The committer, at %s, shows no cause.", url)
	f.Remedy = "Look in the committer's log for refused messages, at its CPU, and at the brokers of the control topic."
}
