package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"
)

const (
	kafkaDownAfter   = 10      // seconds; several probes
	longTransaction  = 5       // seconds; shorter ones cannot be told from a series of them
	retentionHorizon = 15 * 60 // seconds; time enough for someone to act
	hotFactor        = 4       // times the mean of the other partitions
	floodShare       = 0.1
	floodRecords     = 10
)

func kafkaDown(r *Report) *Finding {
	// A table can notice an outage before a probe has given up.
	silence := r.Source.Silence
	if down := r.Source.Error != "" && silence >= kafkaDownAfter || r.State == Retrying && silence >= outageAfter; !down {
		return nil
	}
	return &Finding{
		Cause: "kafka_down", Severity: severityCritical, Stage: "read",
		Summary:  "Kafka is down, or does not serve the table's topics.",
		Evidence: fmt.Sprintf("It has not given their offsets for %s: %s", formatTime(silence), cmp.Or(r.Source.Error, r.Error)),
		Remedy:   "Check the brokers, the topics and the credentials with `ingest check`. ingest keeps trying.",
	}
}

// backlogged reports that the table is behind with records that it has yet to read.
func (r *Report) backlogged() bool { return r.behindNow() && r.Source.Unread > 0 }

func rateLimited(r *Report) *Finding {
	if !r.behindNow() || r.Limited < 0.5 {
		return nil
	}
	return &Finding{
		Cause: "rate_limit", Severity: severityInfo, Stage: "read",
		Summary: "The table's rate limit holds it back.",
		Evidence: fmt.Sprintf("Reading waits %s of the time, to stay at %s records a second. %s",
			formatShare(r.Limited), formatRate(float64(r.RateLimit)), r.describeBacklog()),
		Remedy: "Raise or remove `rate_limit`, unless this is meant.",
	}
}

// oldTimestamps finds records that are already old when they reach Kafka. It rules out a real backlog, whose lag would
// be about Tolerance's worth of traffic or more.
func oldTimestamps(r *Report) *Finding {
	age := r.Latency.KafkaToCommit.P50
	if !r.behindNow() || age <= r.Tolerance || r.slowCheckpoints() || float64(r.Source.Lag) >= r.Source.ProduceRate*r.Tolerance/2 {
		return nil
	}
	return &Finding{
		Cause: "old_timestamps", Severity: severityInfo,
		Summary: "Records are already old when they can be read.",
		Evidence: fmt.Sprintf("The table lacks only %s of traffic, yet the median record is committed %s after its Kafka timestamp.",
			formatTime(float64(r.Source.Lag)/r.Source.ProduceRate), formatTime(age)),
		Remedy: "Check the producers' clocks, buffering and transactions. " +
			"If they set past times on purpose, give the topic `message.timestamp.type=LogAppendTime`.",
	}
}

// mostlyBad explains a busy decoder and slow checkpoints: a bad record costs far more than a good one.
func (r *Report) mostlyBad() bool {
	return r.Records.Bad >= floodRecords && 2*r.Records.Bad >= r.Records.Decoded
}

func cpuBound(r *Report) *Finding {
	if r.mostlyBad() {
		return nil
	}
	decode, write := r.stageNamed("decode"), r.stageNamed("write")
	// Chunks queue behind a stage that cannot keep up, until the last of a backlog is read.
	if busy := max(decode.Busy, write.Busy); !r.behindNow() || busy < 0.5 || busy < 0.8 && r.stageNamed("read").Blocked < 0.25 {
		return nil
	}
	f := &Finding{
		Cause: "cpu_decode", Severity: r.backlogSeverity(), Stage: "decode",
		Summary: "Decoding is short of CPU.",
		Evidence: fmt.Sprintf("With `writers` at %d and %d cores, decoding is busy %s of the time and writing %s. "+
			"Reading waits for them %s of it. %s",
			r.Writers, r.Cores, formatShare(decode.Busy), formatShare(write.Busy),
			formatShare(r.stageNamed("read").Blocked), r.describeBacklog()),
		Remedy: "Give the daemon more cores, with `writers` at 0, or add replicas. `drop` columns that nobody reads.",
	}
	if write.Busy > decode.Busy {
		f.Cause, f.Stage, f.Summary = "cpu_write", "write", "Writing Parquet is short of CPU."
		f.Remedy = "Give the daemon more cores, with `writers` at 0, or add replicas. " +
			"Fewer table partitions and a lower compression level cost less."
	}
	if r.Keyed {
		f.Remedy += " Replicas do not share the work on the key index, which is the committer's."
	}
	if hot, ok := r.hottest(); ok {
		f.Remedy += fmt.Sprintf(" Replicas help little while most records go to %s.", formatPartition(hot))
	}
	return f
}

func kafkaThrottled(r *Report) *Finding {
	if !r.backlogged() || r.Source.Throttled <= r.Window/10 {
		return nil
	}
	return &Finding{
		Cause: "kafka_throttled", Severity: r.backlogSeverity(), Stage: "read",
		Summary: "A Kafka quota holds the table back.",
		Evidence: fmt.Sprintf("Brokers throttled it for %s of the last %s. %s",
			formatTime(r.Source.Throttled), formatTime(r.Window), r.describeBacklog()),
		Remedy: "Raise the `consumer_byte_rate` quota of ingest's Kafka user or client.",
	}
}

// hottest returns the partition with the most lag, and whether both its lag and its traffic far exceed the others'.
func (r *Report) hottest() (hot PartitionReport, dwarfs bool) {
	others := float64(r.Source.Partitions - 1)
	if len(r.Partitions) == 0 || others < 1 {
		return hot, false
	}
	hot = slices.MaxFunc(r.Partitions, func(a, b PartitionReport) int { return cmp.Compare(a.Lag, b.Lag) })
	return hot, hot.ProduceRate > hotFactor*(r.Source.ProduceRate-hot.ProduceRate)/others &&
		float64(hot.Lag) > hotFactor*float64(r.Source.Lag-hot.Lag)/others
}

// starved reports that reading mostly waits for records that Kafka has, and gets some.
func (r *Report) starved() bool {
	return r.backlogged() && r.Source.ConsumeRate > 0 && r.stageNamed("read").Busy >= 0.5
}

func hotPartition(r *Report) *Finding {
	hot, dwarfs := r.hottest()
	if !r.starved() || !dwarfs {
		return nil
	}
	return &Finding{
		Cause: "hot_partition", Severity: severityWarning, Stage: "read",
		Summary: "One partition gets more records than can be fetched from it.",
		Evidence: fmt.Sprintf("Of %d partitions, %s gets %s of the records and has %s of the lag. %s",
			r.Source.Partitions, formatPartition(hot),
			formatShare(hot.ProduceRate/r.Source.ProduceRate), formatShare(float64(hot.Lag)/float64(r.Source.Lag)), r.describeBacklog()),
		Remedy: "Have the producers spread their keys; replicas cannot share a partition. More `memory` makes each fetch larger.",
	}
}

func slowFetch(r *Report) *Finding {
	if !r.starved() || r.Source.Fetch.Count < 10 {
		return nil
	}
	return &Finding{
		Cause: "slow_fetch", Severity: r.backlogSeverity(), Stage: "read",
		Summary: "Kafka delivers records too slowly.",
		Evidence: fmt.Sprintf("A fetch takes %s, and decoding waits for records %s of the time. %s",
			formatTime(r.Source.Fetch.Mean), formatShare(r.stageNamed("decode").Idle), r.describeBacklog()),
		Remedy: "Check the brokers' disks and the network, and set `kafka.rack` to read from a near replica. " +
			"More `memory` makes each fetch larger.",
	}
}

func openTransaction(r *Report) *Finding {
	if r.Source.Held == 0 || r.Source.TransactionDelay <= max(r.Tolerance, longTransaction) {
		return nil
	}
	f := &Finding{
		Cause: "open_transaction", Severity: severityWarning,
		Summary: "A producer's open transaction hides the records after it.",
		Evidence: fmt.Sprintf("It has been open for at least %s, and %s offsets cannot be read.",
			formatTime(r.Source.TransactionDelay), humanize.Comma(r.Source.Held)),
		Remedy: "Have the producer commit more often. " +
			"If it is gone, wait for its `transaction.timeout.ms`, or use `kafka-transactions.sh find-hanging` and `abort`.",
	}
	longest := func(p PartitionReport) bool { return p.TransactionDelay >= r.Source.TransactionDelay }
	if i := slices.IndexFunc(r.Partitions, longest); i >= 0 {
		f.Evidence += fmt.Sprintf(" It begins at offset %d in %s.", r.Partitions[i].Stable, formatPartition(r.Partitions[i]))
	}
	return f
}

func badRecords(r *Report) *Finding {
	records := r.Records
	if records.Bad < floodRecords || float64(records.Bad) < floodShare*float64(records.Decoded) {
		return nil
	}
	f := &Finding{
		Cause: "bad_records", Severity: severityWarning,
		Summary: "Many records are bad, and do not become rows.",
		Evidence: fmt.Sprintf("In the last %s, %s of %s records were bad.",
			formatTime(r.Window), humanize.Comma(records.Bad), humanize.Comma(records.Decoded)),
		Remedy: "See examples with `ingest dlq list`. " +
			"Correct the producer, or correct the config or the table and run `ingest dlq replay`.",
	}
	if reasons := slices.Sorted(maps.Keys(records.Reasons)); len(reasons) > 0 {
		most := slices.MaxFunc(reasons, func(a, b string) int { return cmp.Compare(records.Reasons[a], records.Reasons[b]) })
		f.Evidence += fmt.Sprintf(" The most frequent reason is %s, with %s.", most, humanize.Comma(records.Reasons[most]))
	}
	if r.Skipped > 0 && r.DeadLetters == 0 {
		f.Remedy = "They are skipped, and no copy is kept. Set `on_error: dead_letter` to keep them, and see examples with `ingest check`."
	}
	return f
}

// retentionNear warns once half of the retention is used up or less than retentionHorizon is left, unless the table
// will catch up in time.
func retentionNear(r *Report) *Finding {
	left, drain := r.Source.RetentionLeft, r.Source.Drain
	if left == Never || r.Source.RetentionBy == "" || !r.behindNow() || left > max(retentionHorizon, r.Freshness) ||
		drain != Never && drain <= left {
		return nil
	}
	when := "in " + formatTime(left)
	if left < 1 {
		when = "at any moment"
	}
	return &Finding{
		Cause: "retention", Severity: severityCritical,
		Summary:  "Kafka's retention is about to delete records that the table lacks.",
		Evidence: fmt.Sprintf("By %s, the oldest may go %s. %s", r.Source.RetentionBy, when, r.describeBacklog()),
		Remedy:   fmt.Sprintf("Raise the topic's `%s` now, then deal with the delay.", r.Source.RetentionBy),
	}
}
