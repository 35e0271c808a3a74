package doctor

import (
	"cmp"
	"slices"
)

// Complaint is one cause and remedy, with every table that it was found in:
// an outage strikes them all alike.
type Complaint struct {
	Cause, Severity, Summary, Remedy string
	Cases                            []Case
}

// Case is where a complaint was found.
type Case struct{ URL, Table, Evidence string }

// Complaints groups the daemons' findings, the gravest first.
func Complaints(daemons []Daemon) []Complaint {
	var all []Complaint
	for _, d := range daemons {
		for _, t := range d.Tables {
			for _, f := range t.Findings {
				i := slices.IndexFunc(all, func(c Complaint) bool { return c.Cause == f.Cause && c.Severity == f.Severity && c.Remedy == f.Remedy })
				if i < 0 {
					i, all = len(all), append(all, Complaint{Cause: f.Cause, Severity: f.Severity, Summary: f.Summary, Remedy: f.Remedy})
				}
				all[i].Cases = append(all[i].Cases, Case{d.URL, t.Table, f.Evidence})
			}
		}
	}
	gravity := map[string]int{"critical": 2, "warning": 1}
	slices.SortStableFunc(all, func(a, b Complaint) int { return cmp.Compare(gravity[b.Severity], gravity[a.Severity]) })
	return all
}
