package daemon

import (
	"fmt"

	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
)

// Meters returns a meter for each entry of Progress. Their names are made unique, as Prometheus requires.
func (d *Daemon) Meters() []*metrics.Table {
	var out []*metrics.Table
	seen := map[string]int{}
	for _, r := range d.runners() {
		// After a reload, a pattern may have yet to give a table up.
		if seen[r.name] == 0 {
			out, seen[r.name] = append(out, r.Meter()), 1
		}
	}
	for _, line := range d.patterns.tableless() {
		if seen[line.Table]++; seen[line.Table] > 1 {
			line.Table = fmt.Sprintf("%s (%d)", line.Table, seen[line.Table])
		}
		out = append(out, metrics.NewTable(metrics.Config{Name: line.Table, Describe: func(r *health.Report) { r.Progress = line }}))
	}
	return out
}
