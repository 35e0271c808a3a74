package doctor

import (
	"cmp"
	"slices"
)

// Problem is one cause and remedy, with every table that has it. An outage, for example, affects all tables alike.
type Problem struct {
	Cause, Severity, Summary, Remedy string
	Cases                            []Case
}

// Case is one table, in one daemon, that has a Problem.
type Case struct{ URL, Table, Evidence string }

// Problems groups the daemons' findings, the most severe first.
func Problems(daemons []Daemon) []Problem {
	var all []Problem
	for _, d := range daemons {
		for _, t := range d.Tables {
			for _, f := range t.Findings {
				i := slices.IndexFunc(all, func(p Problem) bool {
					return p.Cause == f.Cause && p.Severity == f.Severity && p.Remedy == f.Remedy
				})
				if i < 0 {
					i, all = len(all), append(all, Problem{Cause: f.Cause, Severity: f.Severity, Summary: f.Summary, Remedy: f.Remedy})
				}
				all[i].Cases = append(all[i].Cases, Case{d.URL, t.Table, f.Evidence})
			}
		}
	}
	rank := map[string]int{"critical": 2, "warning": 1}
	slices.SortStableFunc(all, func(a, b Problem) int { return cmp.Compare(rank[b.Severity], rank[a.Severity]) })
	return all
}
