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
	// Committer is the member that the group has named. Each one's Role says whether that holds.
	Committer string   `json:"committer"`
	Members   []Member `json:"members"`
}

// Member is one of a group. URL and Role are known only of one that was asked.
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
			place := t.report.Group
			if place.Members <= 1 {
				continue
			}
			if _, known := index[t.Table]; !known {
				index[t.Table], groups = len(groups), append(groups, Group{Table: t.Table, Committer: place.Committer})
			}
			g := &groups[index[t.Table]]
			for _, listed := range t.report.Members {
				g.member(listed.Name).MemberReport = listed
			}
			self := g.member(place.Member)
			self.URL, self.Role, self.Partitions = d.URL, place.Role, t.report.Source.Partitions
		}
	}
	return groups
}

// member returns one, which may be new.
func (g *Group) member(name string) *Member {
	i, found := slices.BinarySearchFunc(g.Members, name, func(m Member, name string) int { return cmp.Compare(m.Name, name) })
	if !found {
		g.Members = slices.Insert(g.Members, i, Member{MemberReport: health.MemberReport{Name: name, Assigned: map[string][]int32{}}})
	}
	return &g.Members[i]
}

// commitCauses are those that hold up a commit for other members.
var commitCauses = []string{"store_down", "catalog_down", "indexing", "slow_store", "slow_catalog", "commit_conflicts", "slow_commit"}

// blameCommitters tells each sender that waits for its committer why that one is slow, if it was asked too.
func blameCommitters(daemons []Daemon) {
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
				blame(&t.Findings[i], t.report, *c.report, c.url)
			}
		}
	}
}

// blame diagnoses the committer as if the sender's delay were its own. Its own partitions may be idle, and then it finds nothing wrong.
func blame(f *health.Finding, sender *health.Report, committer health.Report, url string) {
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
