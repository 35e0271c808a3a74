package health

import "fmt"

const (
	// A member that joins or leaves causes up to two rebalances.
	manyRebalances = 6
	rebalanceEvery = 10 // seconds
)

// deadline is how long a checkpoint may wait for those of the other members.
func (r *Report) deadline() float64 {
	if !r.Group.CommitsAsOne() {
		return 0
	}
	return min(r.Interval/3, 5)
}

func (r *Report) severityIfBehind() string {
	if r.behindOften() {
		return r.backlogSeverity()
	}
	return severityInfo
}

// slowCommitter applies to a member that sends its batches to another. It cannot see the committer's store, catalog or
// key index, only that commits are slow.
func slowCommitter(r *Report) *Finding {
	c, usual := r.Checkpoints, r.deadline()
	if c.Late > 0 || c.Flush.P99 > r.deadline() {
		usual += r.Interval // a checkpoint that was late waits for the next commit by its own fault
	}
	wait := max(c.Queue.P99, c.Waiting)
	if !r.Group.Sends() || !r.slowCheckpoints() || max(c.Commit.P99, wait-usual) < max(r.Tolerance/4, slowCall, c.Flush.P99) {
		return nil
	}
	return &Finding{
		Cause: "slow_committer", Severity: r.backlogSeverity(), Stage: "commit",
		Summary: "The member that commits for all is slow.",
		Evidence: fmt.Sprintf("This member stores its files within %s. They then wait up to %s for %q, whose commits take up to %s. %s",
			formatTime(c.Flush.P99), formatTime(wait), r.Group.Committer, formatTime(c.Commit.P99), r.describeFreshness()),
		Remedy: "Look at the committer's store, catalog and key index: give `ingest doctor` a `--url` for each member.",
	}
}

// lateMember reports nothing if the window has a rebalance, during which checkpoints wait for a new committer.
func lateMember(r *Report) *Finding {
	c := r.Checkpoints
	if r.deadline() == 0 || c.Late < 2 || 2*c.Late < c.Completed || r.Source.Rebalances > 0 {
		return nil
	}
	f := &Finding{
		Cause: "late_member", Severity: r.severityIfBehind(), Stage: "upload",
		Summary: "This member's batches keep missing the group's commit, and wait for the next.",
		Evidence: fmt.Sprintf("In the last %s, %d of %d did. Storing its files takes up to %s, and the committer waits %s for them.",
			formatTime(r.Window), c.Late, c.Completed, formatTime(c.Flush.P99), formatTime(r.deadline())),
		Remedy: "Give it as much CPU and bandwidth to the store as the others have, or write fewer table partitions. " +
			"An interval of up to 15 s brings a longer deadline.",
	}
	if c.Flush.P99 < r.deadline() {
		f.Stage, f.Remedy = "commit", "Its files are ready in time, "+
			"so look at its path to the control topic's brokers, and at quotas on producing."
	}
	return f
}

func directCommits(r *Report) *Finding {
	if !r.Group.Fallback {
		return nil
	}
	return &Finding{
		Cause: "direct_commits", Severity: severityWarning,
		Summary:  "This member commits its own batches. The table stays exact, but gets more snapshots.",
		Evidence: fmt.Sprintf("It is one of %d members, and says: %s.", r.Group.Members, r.Group.Reason),
		Remedy: "Do what it says; `ingest check` tries the control topic. " +
			"It tries again by itself. If this is meant, set `kafka.control_topic: off`.",
	}
}

func rebalancing(r *Report) *Finding {
	if n := r.Source.Rebalances; n < manyRebalances || float64(n) < r.Window/rebalanceEvery {
		return nil
	}
	return &Finding{
		Cause: "rebalancing", Severity: r.severityIfBehind(),
		Summary:  "The table's group keeps rebalancing.",
		Evidence: fmt.Sprintf("It has done so %d times in the last %s.", r.Source.Rebalances, formatTime(r.Window)),
		Remedy: "Unless a rollout is under way, look for a member that keeps restarting or pausing, " +
			"and for a restless autoscaler. For pauses, raise `kafka.session_timeout`.",
	}
}
