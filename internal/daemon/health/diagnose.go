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

const (
	severityCritical = "critical"
	severityWarning  = "warning"
	severityInfo     = "info"
)

// A diagnostic returns its finding, or nil if the report does not bear it out.
type diagnostic func(*Report) *Finding

// A slow stage holds up all before it, and makes them look slow too. So these
// go from the sink back to the source, and only the first that fits is named.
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

// stillBehind keeps a table that is behind from passing for healthy.
func stillBehind(r *Report) *Finding {
	if !r.behindNow() {
		return nil
	}
	evidence := r.sayBacklog()
	if r.State == "starting" { // its lag is not known yet
		evidence = r.sayFreshness() + " The table is still starting."
	}
	return &Finding{
		Cause: "behind", Severity: r.backlogSeverity(),
		Summary:  "The table is behind, and no stage stands out.",
		Evidence: evidence,
		Remedy:   "After a start, a rebalance or an outage, ask again in half a minute. If it lasts, read the daemon's log.",
	}
}

func (r *Report) behindNow() bool { return r.Tolerance > 0 && r.Freshness > r.Tolerance }

// behindOften also holds in the dip of freshness that follows each commit.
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

func (r *Report) sayFreshness() string {
	if r.behindNow() {
		return fmt.Sprintf("Freshness is %s, against a limit of %s.", sayTime(r.Freshness), sayTime(r.Tolerance))
	}
	return fmt.Sprintf("Freshness was beyond %s for %s of the last %s.", sayTime(r.Tolerance), sayShare(r.Missed), sayTime(r.Window))
}

func (r *Report) sayBacklog() string {
	if r.Source.Lag < 0 {
		return r.sayFreshness() + " The table has no position yet."
	}
	outlook := "it is not catching up"
	if r.Source.Drain > 0 {
		outlook = "it will catch up in " + sayTime(r.Source.Drain)
	}
	return fmt.Sprintf("%s The table lacks %s records; %s a second arrive and %s are read, so %s.",
		r.sayFreshness(), humanize.Comma(r.Source.Lag), sayRate(r.Source.ProduceRate), sayRate(r.Source.ConsumeRate), outlook)
}

func sayTime(seconds float64) string {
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

func sayShare(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func sayRate(rate float64) string {
	if rate < 10 {
		return humanize.FtoaWithDigits(rate, 1)
	}
	return humanize.Comma(int64(rate + 0.5))
}

func sayPartition(p PartitionReport) string {
	return fmt.Sprintf("partition %d of topic %q", p.Partition, p.Topic)
}
