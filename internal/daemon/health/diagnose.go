package health

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// Finding is one thing that is wrong with a table. Its texts can quote topic
// names and the report's errors, so they must be shown as plain text.
type Finding struct {
	// Cause is a stable code, such as slow_store.
	Cause string `json:"cause"`
	// Severity is critical if the table stands still or may lose records, info
	// if it is behind on purpose, and otherwise warning.
	Severity string `json:"severity"`
	// Stage names the stage that holds the table back, if one does.
	Stage    string `json:"stage,omitempty"`
	Summary  string `json:"summary"`
	Evidence string `json:"evidence"`
	Remedy   string `json:"remedy"`
}

// Status is a daemon's answer at /api/status.
type Status struct {
	Time   time.Time   `json:"time"`
	Tables []Diagnosed `json:"tables"`
}

// Diagnosed is a report with its findings.
type Diagnosed struct {
	Report
	Findings []Finding `json:"findings"`
}

const (
	severityCritical = "critical"
	severityWarning  = "warning"
	severityInfo     = "info"
)

// A diagnostic checks a report for one problem, and returns nil if the report does not show it.
type diagnostic func(*Report) *Finding

// A slow stage puts backpressure on all stages before it, which then look slow too. So bottlenecks are tried from the
// sink back to the source, and only the first that fits is reported.
var bottlenecks = []diagnostic{
	tableHalted, storeDown, catalogDown, kafkaDown, tableRetrying,
	indexing, slowCommitter, slowService, commitConflicts, slowCommit,
	rateLimited, oldTimestamps, cpuBound, kafkaThrottled, hotPartition, slowFetch,
	lateMember, tightTarget,
}

// Diagnose says what is wrong with a table: first a threat of loss, then its one
// bottleneck, then what is amiss in its group and its topics. A healthy table gets an empty list.
func Diagnose(r Report) []Finding {
	findings := []Finding{}
	first := func(diagnostics ...diagnostic) bool {
		for _, try := range diagnostics {
			if f := try(&r); f != nil {
				findings = append(findings, *f)
				return true
			}
		}
		return false
	}
	first(retentionNear)
	explained := first(bottlenecks...)
	first(directCommits)
	explained = first(rebalancing) || explained
	first(openTransaction)
	if !first(badRecords) && !explained {
		first(stillBehind)
	}
	return findings
}

// stillBehind is the fallback for a table that is behind with no other finding, which would otherwise look healthy.
func stillBehind(r *Report) *Finding {
	if !r.behindNow() {
		return nil
	}
	evidence := r.describeBacklog()
	if r.State == Starting { // its lag is not known yet
		evidence = r.describeFreshness() + " The table is still starting."
	}
	return &Finding{
		Cause: "behind", Severity: r.backlogSeverity(),
		Summary:  "The table is behind, and no stage stands out.",
		Evidence: evidence,
		Remedy:   "After a start, a rebalance or an outage, ask again in half a minute. If it lasts, read the daemon's log.",
	}
}

func (r *Report) behindNow() bool { return r.Tolerance > 0 && r.Freshness > r.Tolerance }

// behindOften also holds just after a commit, when a table that is usually behind is fresh for a moment.
func (r *Report) behindOften() bool { return r.behindNow() || r.Missed >= 0.1 }

func (r *Report) stageNamed(name string) StageReport {
	for _, stage := range r.Stages {
		if stage.Name == name {
			return stage
		}
	}
	return StageReport{}
}

func (r *Report) backlogSeverity() string {
	if r.Planned != "" {
		return severityInfo
	}
	return severityWarning
}

func (r *Report) describeFreshness() string {
	if r.behindNow() {
		return fmt.Sprintf("Freshness is %s, against a limit of %s.", formatTime(r.Freshness), formatTime(r.Tolerance))
	}
	return fmt.Sprintf("Freshness was beyond %s for %s of the last %s.",
		formatTime(r.Tolerance), formatShare(r.Missed), formatTime(r.Window))
}

func (r *Report) describeBacklog() string {
	if r.Source.Lag < 0 {
		return r.describeFreshness() + " The table has no position yet."
	}
	outlook := "it is not catching up"
	if r.Source.Drain > 0 {
		outlook = "it will catch up in " + formatTime(r.Source.Drain)
	}
	return fmt.Sprintf("%s The table lacks %s records; %s a second arrive and %s are read, so %s.",
		r.describeFreshness(), humanize.Comma(r.Source.Lag), formatRate(r.Source.ProduceRate), formatRate(r.Source.ConsumeRate), outlook)
}

func formatTime(seconds float64) string {
	switch {
	case seconds < 0.9995:
		return fmt.Sprintf("%.0f ms", seconds*1000)
	case seconds < 120:
		return fmt.Sprintf("%.3g s", seconds)
	case seconds < 2*time.Hour.Seconds():
		return fmt.Sprintf("%.0f min", seconds/60)
	case seconds < 48*time.Hour.Seconds():
		return fmt.Sprintf("%.0f h", seconds/3600)
	}
	return fmt.Sprintf("%.0f days", seconds/86400)
}

func formatShare(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func formatRate(rate float64) string {
	if rate < 10 {
		return humanize.FtoaWithDigits(rate, 1)
	}
	return humanize.Comma(int64(rate + 0.5))
}

func formatPartition(p PartitionReport) string {
	return fmt.Sprintf("partition %d of topic %q", p.Partition, p.Topic)
}
