package health

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// Thresholds, in seconds.
const (
	outageAfter = 3    // calls that fail for less are a hiccup
	hungAfter   = 60   // a call that has had no answer for so long will get none
	slowCall    = 0.25 // object stores and catalogs usually answer well within this
)

// A checkpoint stores data files, a manifest and a manifest list in turn, and calls the catalog once.
const storeCallsInTurn = 3

func tableHalted(r *Report) *Finding {
	if r.State != Halted {
		return nil
	}
	return &Finding{
		Cause: "halted", Severity: severityCritical,
		Summary:  "The table is halted: going on would lose or corrupt data.",
		Evidence: r.Error,
		Remedy:   "Do what the halt says. The other tables go on meanwhile.",
	}
}

// outage completes the finding for a service that is down, and returns nil for one that is not.
func (c CallReport) outage(f Finding) *Finding {
	switch {
	case c.Failing >= outageAfter:
		f.Evidence = fmt.Sprintf("Every call has failed for %s, the last with: %s", formatTime(c.Failing), c.Error)
	case c.Waiting >= hungAfter:
		f.Evidence = fmt.Sprintf("A call has had no answer for %s.", formatTime(c.Waiting))
	default:
		return nil
	}
	f.Severity, f.Remedy = severityCritical, f.Remedy+" ingest keeps trying, and loses nothing while Kafka retains the records."
	return &f
}

// storeDown comes before catalogDown: SQL and Glue catalogs keep their metadata in the store, and fail with it.
func storeDown(r *Report) *Finding {
	return r.Store.outage(Finding{
		Cause: "store_down", Stage: "upload",
		Summary: "The object store is down, or refuses ingest.",
		Remedy:  "Check the store, its credentials and its free space.",
	})
}

func catalogDown(r *Report) *Finding {
	return r.Catalog.outage(Finding{
		Cause: "catalog_down", Stage: "commit",
		Summary: "The catalog is down, or refuses ingest.",
		Remedy:  "Check the catalog and its credentials with `ingest check`.",
	})
}

// tableRetrying covers the failures that have no metrics of their own, such as of a schema registry or a missing topic.
func tableRetrying(r *Report) *Finding {
	lasting := r.Checkpoints.Recovery >= outageAfter || r.behindNow()
	if r.State != Retrying || !lasting || r.Source.Error != "" || r.Store.Error != "" || r.Catalog.Error != "" {
		return nil
	}
	return &Finding{
		Cause: "retrying", Severity: severityCritical,
		Summary:  "The table has failed, and is trying again.",
		Evidence: r.Error,
		Remedy:   "Mend what the error names; `ingest check` tries each service. The table then goes on by itself.",
	}
}

// indexing reports nothing for a table that keeps up while its key index catches up with a compaction.
func indexing(r *Report) *Finding {
	if r.State != Indexing && (r.Unindexed == 0 || !r.behindNow()) {
		return nil
	}
	f := &Finding{
		Cause: "indexing", Severity: severityInfo, Stage: "commit",
		Summary:  "Commits wait while the key index reads the table.",
		Evidence: "It is being compared with the table's files.",
		Remedy:   "Wait for it. If this follows each start, keep `state_dir` on a disk that outlives the process.",
	}
	if r.Unindexed > 0 {
		f.Evidence = fmt.Sprintf("It has %s rows left to read.", humanize.Comma(r.Unindexed))
	}
	if r.behindNow() {
		f.Severity, f.Evidence = r.backlogSeverity(), f.Evidence+" "+r.describeFreshness()
	}
	return f
}

// checkpointTime is how long a slow checkpoint takes from when it is due, less its usual wait for other members.
func (r *Report) checkpointTime() float64 {
	c := r.Checkpoints
	return c.StartDelay.P99 + max(c.Total.P99-min(c.Queue.P99, r.deadline()), c.Oldest-min(c.Waiting, r.deadline()))
}

// slowCheckpoints reports that checkpoints take enough of the tolerance to be why it is missed.
func (r *Report) slowCheckpoints() bool {
	return r.behindOften() && r.checkpointTime() >= r.Tolerance/2
}

func (r *Report) describeCheckpoints() string {
	return fmt.Sprintf("Checkpoints take up to %s. %s", formatTime(r.checkpointTime()), r.describeFreshness())
}

func (c CallReport) slowest() float64 { return max(c.Latency.P99, c.Waiting) }

// slowService blames whichever of store and catalog costs a checkpoint more time. If a slow store also slows down a
// catalog that keeps its metadata there, the store gets the blame.
func slowService(r *Report) *Finding {
	store, catalog := r.Store.slowest(), r.Catalog.slowest()
	evidence := fmt.Sprintf("Calls to the store take up to %s, and to the catalog up to %s.", formatTime(store), formatTime(catalog))
	slowStore := &Finding{
		Cause: "slow_store", Severity: severityWarning, Stage: "upload",
		Summary:  "The object store is slow.",
		Evidence: evidence + " " + r.describeCheckpoints(),
		Remedy: "Look for throttling, a full network link or a bucket in another region. " +
			"Fewer table partitions and a longer interval need fewer calls.",
	}
	inStore := storeCallsInTurn * store
	if r.Group.Sends() { // its checkpoints store data files, and call nothing else
		inStore, catalog = store, 0
	}
	if r.slowCheckpoints() && max(inStore, catalog) >= r.Tolerance/4 {
		switch {
		case inStore >= catalog && store >= slowCall:
			return slowStore
		case catalog >= slowCall:
			return &Finding{
				Cause: "slow_catalog", Severity: severityWarning, Stage: "commit",
				Summary:  "The catalog is slow.",
				Evidence: fmt.Sprintf("%s The table has %d snapshots. %s", evidence, r.Contents.Snapshots, r.describeCheckpoints()),
				Remedy: "Check the catalog's load and its database. " +
					"Commits cost more with each snapshot kept, so lower `retention.snapshots`; or commit less often.",
			}
		}
	}
	// With a long interval, a store that lacks bandwidth pauses reading before it delays a checkpoint.
	upload, write := r.stageNamed("upload"), r.stageNamed("write")
	if r.behindNow() && upload.Busy >= 0.5 && write.Blocked >= 0.5 {
		slowStore.Evidence = fmt.Sprintf("Uploads run %s of the time, and writing waits for them %s of it. %s",
			formatShare(upload.Busy), formatShare(write.Blocked), r.describeBacklog())
		return slowStore
	}
	return nil
}

func commitConflicts(r *Report) *Finding {
	if c := r.Checkpoints; !r.slowCheckpoints() || c.Conflicts < max(3, c.Completed) {
		return nil
	}
	return &Finding{
		Cause: "commit_conflicts", Severity: severityWarning, Stage: "commit",
		Summary: "Commits keep losing to other writers.",
		Evidence: fmt.Sprintf("In the last %s, %d commits lost and %d checkpoints were completed. %s",
			formatTime(r.Window), r.Checkpoints.Conflicts, r.Checkpoints.Completed, r.describeCheckpoints()),
		Remedy: "Have the table's other writers commit less often. Replicas commit as one if they can use `kafka.control_topic`.",
	}
}

// slowCommit blames the key index for the time that a commit's calls do not
// explain. After a failed call, that time may be the wait for the next attempt.
func slowCommit(r *Report) *Finding {
	if !r.Keyed || r.Group.Sends() || !r.slowCheckpoints() || r.Store.Failed+r.Catalog.Failed > 0 || r.mostlyBad() {
		return nil
	}
	commit, calls := r.Checkpoints.Commit.P99, storeCallsInTurn*r.Store.slowest()+r.Catalog.slowest()
	if r.stageNamed("commit").Busy >= 0.5 {
		commit = max(commit, r.Checkpoints.Oldest) // the slow one may not have ended
	}
	if commit-calls < max(calls, r.Tolerance/4, slowCall) {
		return nil
	}
	return &Finding{
		Cause: "slow_commit", Severity: r.backlogSeverity(), Stage: "commit",
		Summary: "Commits are slow with work on keys.",
		Evidence: fmt.Sprintf("A commit takes up to %s, and its calls to the store and the catalog about %s. %s",
			formatTime(commit), formatTime(calls), r.describeFreshness()),
		Remedy: "Put `state_dir` on a fast local disk, and leave the system memory to cache the key index.",
	}
}

// tightTarget is what is left when checkpoints miss the target with no service at fault.
func tightTarget(r *Report) *Finding {
	if r.Target == 0 || !r.slowCheckpoints() || r.Planned != "" || r.mostlyBad() {
		return nil
	}
	c := r.Checkpoints
	return &Finding{
		Cause: "target_too_tight", Severity: severityWarning,
		Summary: "The freshness target is shorter than checkpoints allow.",
		Evidence: fmt.Sprintf("The interval is down to %s. Closing files takes up to %s and committing up to %s. %s",
			formatTime(r.Interval), formatTime(c.Flush.P99), formatTime(c.Commit.P99), r.describeCheckpoints()),
		Remedy: fmt.Sprintf("Raise `checkpoint.freshness` to %s or more, or write fewer table partitions. `ingest tune` shows the choices.",
			formatTime(2*max(r.checkpointTime(), r.Target))),
	}
}
