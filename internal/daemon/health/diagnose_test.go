package health_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
)

// patient is a report that the cases change, with names for its stages.
type patient struct {
	health.Report
	read, decode, write, upload, commit health.StageReport
}

func took(seconds float64) health.Quantiles {
	return health.Quantiles{Count: 10, Mean: seconds, P50: seconds, P99: seconds}
}

// healthy takes 4,000 records a second from four partitions, with a target of 10 s.
func healthy() *patient {
	p := &patient{Report: health.Report{
		Progress: health.Progress{State: "running"}, Window: 30, Freshness: 8, Target: 10, Tolerance: 10, Interval: 9, Writers: 2, Cores: 2,
		Source: health.SourceReport{
			Partitions: 4, Lag: 32_000, Unread: 40, ProduceRate: 4000, ConsumeRate: 4000,
			RetentionLeft: 600_000, RetentionBy: "retention.ms", Fetch: took(0.01),
		},
		Records:     health.RecordReport{Decoded: 120_000},
		Latency:     health.LatencyReport{KafkaToCommit: took(5)},
		Checkpoints: health.CheckpointReport{Completed: 3, Total: took(0.3)},
		Store:       health.CallReport{Latency: took(0.05)},
		Catalog:     health.CallReport{Latency: took(0.1)},
	}}
	for i := range int32(4) {
		p.Partitions = append(p.Partitions, health.PartitionReport{Topic: "orders", Partition: i, Lag: 8000, ProduceRate: 1000})
	}
	return p
}

func (p *patient) behind() {
	p.Freshness, p.Missed, p.Latency.KafkaToCommit = 60, 1, took(50)
	p.Source.Lag, p.Source.Unread, p.Source.ConsumeRate, p.Source.Drain = 240_000, 200_000, 1000, health.Never
	for i := range p.Partitions {
		p.Partitions[i].Lag = 60_000
	}
}

func (p *patient) skewed() {
	for i := range p.Partitions {
		p.Partitions[i].Lag, p.Partitions[i].ProduceRate = 100, 100
	}
	p.Partitions[2].Lag, p.Partitions[2].ProduceRate = p.Source.Lag-300, 3700
}

func (p *patient) slow(store, catalog float64) {
	p.behind()
	p.Store.Latency, p.Catalog.Latency, p.Checkpoints.Total = took(store), took(catalog), took(3*store+catalog)
}

func (p *patient) slowKeys() {
	p.behind()
	p.Keyed, p.Checkpoints.Commit, p.Checkpoints.Total = true, took(8), took(8.2)
}

// sender waits for the deadline at each checkpoint, which is usual.
func (p *patient) sender() {
	p.Group = health.GroupReport{Role: "sender", Member: "b", Committer: "a", Members: 2}
	p.Checkpoints.Flush, p.Checkpoints.Queue, p.Checkpoints.Commit, p.Checkpoints.Total = took(0.1), took(3), took(0.2), took(3.3)
}

func (p *patient) late(flush float64) {
	p.sender()
	p.Checkpoints.Late, p.Checkpoints.Flush, p.Checkpoints.Queue, p.Checkpoints.Total = 3, took(flush), took(9-flush), took(9.2)
}

func (p *patient) diagnose() []health.Finding {
	p.read.Name, p.decode.Name, p.write.Name, p.upload.Name, p.commit.Name = "read", "decode", "write", "upload", "commit"
	p.Stages = []health.StageReport{p.read, p.decode, p.write, p.upload, p.commit}
	return health.Diagnose(p.Report)
}

func TestDiagnose(t *testing.T) {
	down := health.CallReport{Failing: 12, Error: "connection refused"}
	manual, err := os.ReadFile("../../../docs/doctor.md")
	require.NoError(t, err)
	for _, c := range []struct {
		name     string
		change   func(*patient)
		causes   string
		evidence string // part of the first finding's
	}{
		{"healthy", func(*patient) {}, "", ""},
		{"idle", func(p *patient) {
			*p = patient{Report: health.Report{Progress: health.Progress{State: "running"}, Tolerance: 25, Source: health.SourceReport{RetentionLeft: health.Never}}}
		}, "", ""},
		{"just started", func(p *patient) { *p = patient{Report: health.Report{Progress: health.Progress{State: "starting"}}} }, "", ""},
		{"busy and keeping up", func(p *patient) { p.decode.Busy, p.read.Blocked = 0.9, 0.6 }, "", ""},
		{"skewed and keeping up", func(p *patient) { p.skewed(); p.read.Busy = 0.9 }, "", ""},
		{"slow calls within the target", func(p *patient) { p.Catalog.Latency, p.Checkpoints.Total = took(6), took(6) }, "", ""},
		{"one failed call", func(p *patient) { p.State, p.Catalog.Failing, p.Catalog.Error = "retrying", 0.2, "503" }, "", ""},
		{"one failed session", func(p *patient) { p.State, p.Error, p.Checkpoints.Recovery = "retrying", "rebalance", 0.1 }, "", ""},
		{"one failed probe", func(p *patient) { p.Source.Silence, p.Source.Error = 2, "not the leader" }, "", ""},
		{"short transactions", func(p *patient) { p.Source.Held, p.Source.TransactionDelay = 900, 3 }, "", ""},
		{"a few bad records", func(p *patient) { p.Records.Bad = 500 }, "", ""},
		{"one bad record of one", func(p *patient) { p.Records = health.RecordReport{Decoded: 1, Bad: 1} }, "", ""},
		{"short retention, keeping up", func(p *patient) { p.Source.RetentionLeft = 300 }, "", ""},
		{"has caught up", func(p *patient) { p.Missed, p.decode.Busy = 0.8, 0.85 }, "", ""},

		{"halt", func(p *patient) { p.behind(); p.State, p.Error, p.Catalog = "halted", "offsets 5-7 were deleted", down }, "halted", "5-7"},
		{"catalog down", func(p *patient) { p.slow(0.05, 20); p.Catalog = down; p.read.Blocked = 1 }, "catalog_down", "12 s, the last with: connection refused"},
		{"catalog down while idle", func(p *patient) { p.Freshness, p.Catalog = 0, down }, "catalog_down", ""},
		{"catalog hangs", func(p *patient) { p.Catalog.Waiting = 90 }, "catalog_down", "no answer for 90 s"},
		{"store down, and a catalog with it", func(p *patient) { p.State, p.Store, p.Catalog = "retrying", down, down }, "store_down", ""},
		{"Kafka down", func(p *patient) { p.State, p.Source.Silence, p.Source.Error = "retrying", 40, "no route" }, "kafka_down", "40 s: no route"},
		{"Kafka down, before a probe says so", func(p *patient) {
			p.State, p.Error, p.Checkpoints.Recovery, p.Source.Silence = "retrying", "no route", 4, 5
		}, "kafka_down", "5 s: no route"},
		{"registry down", func(p *patient) { p.State, p.Error, p.Checkpoints.Recovery = "retrying", "registry: 503", 8 }, "retrying", "registry: 503"},

		{"slow store", func(p *patient) { p.slow(3, 0.1) }, "slow_store", "store take up to 3 s, and to the catalog up to 100 ms"},
		{"slow store under a SQL catalog", func(p *patient) { p.slow(3, 6) }, "slow_store", ""},
		{"slow store, just after a commit", func(p *patient) { p.slow(3, 0.1); p.Freshness, p.Missed = 9, 0.4 }, "slow_store", "40% of the last 30 s"},
		{"slow store, first call", func(p *patient) { p.behind(); p.Store.Waiting, p.Checkpoints.Oldest = 20, 20 }, "slow_store", "20 s"},
		{"store without bandwidth", func(p *patient) { p.behind(); p.upload.Busy, p.write.Blocked = 1, 0.8 }, "slow_store", "80%"},
		{"slow catalog", func(p *patient) { p.slow(0.3, 8) }, "slow_catalog", "catalog up to 8 s"},
		{"slow catalog hides skew and load", func(p *patient) { p.slow(0.05, 8); p.skewed(); p.decode.Busy = 0.9 }, "slow_catalog", ""},
		{"conflicts", func(p *patient) { p.behind(); p.Checkpoints.Total, p.Checkpoints.Conflicts = took(9), 40 }, "commit_conflicts", "40 commits lost"},
		{"target too tight", func(p *patient) {
			p.Target, p.Tolerance, p.Interval, p.Freshness, p.Missed, p.Source.Lag, p.Latency.KafkaToCommit = 0.3, 0.3, 0.1, 0.4, 0.6, 1600, took(0.35)
		}, "target_too_tight", "Checkpoints take up to 300 ms"},

		{"index at the start", func(p *patient) { p.State, p.Freshness = "indexing", 0 }, "indexing", "compared with"},
		{"index rebuilt", func(p *patient) { p.behind(); p.State, p.Unindexed = "indexing", 5000 }, "indexing", "5,000 rows left to read. Freshness is 60 s"},
		{"index holds a commit up", func(p *patient) { p.slowKeys(); p.Unindexed = 7 }, "indexing", "7 rows"},
		{"index follows a compaction in time", func(p *patient) { p.Keyed, p.Unindexed = true, 5000 }, "", ""},
		{"index cannot read", func(p *patient) { p.State, p.Store = "indexing", down }, "store_down", ""},
		{"slow commit", (*patient).slowKeys, "slow_commit", "up to 8 s, and its calls to the store and the catalog about 250 ms"},
		{"slow commit under way", func(p *patient) { p.behind(); p.Keyed, p.Checkpoints.Oldest, p.commit.Busy = true, 20, 0.7 }, "slow_commit", "20 s"},
		{"slow commit in time", func(p *patient) { p.slowKeys(); p.Freshness, p.Missed = 9, 0 }, "", ""},
		{"slow catalog with keys", func(p *patient) { p.slowKeys(); p.Catalog.Latency = took(7) }, "slow_catalog", ""},
		{"an outage is no slow commit", func(p *patient) { p.slowKeys(); p.Target, p.Catalog.Failed = 0, 4 }, "behind", ""},
		{"slow flush with keys", func(p *patient) { p.slowKeys(); p.Checkpoints.Commit = took(0.3) }, "target_too_tight", ""},

		{"sender", (*patient).sender, "", ""},
		{"slow committer", func(p *patient) { p.sender(); p.slowKeys() }, "slow_committer", `for "a", whose commits take up to 8 s`},
		{"stuck committer", func(p *patient) { p.sender(); p.behind(); p.Checkpoints.Oldest, p.Checkpoints.Waiting = 9, 9 }, "slow_committer", "wait up to 9 s"},
		{"a sender's loads delay no commit", func(p *patient) { p.sender(); p.slowKeys(); p.Catalog.Latency = took(9) }, "slow_committer", ""},
		{"a sender's own store", func(p *patient) { p.late(6); p.behind(); p.Store.Latency = took(6) }, "slow_store", ""},
		{"a sender's usual wait is no slowness", func(p *patient) {
			p.sender()
			p.behind()
			p.Checkpoints.Flush, p.Checkpoints.Total, p.Store.Latency, p.decode.Busy = took(2.6), took(5.8), took(2.6), 1
		}, "cpu_decode", ""},
		{"late files", func(p *patient) { p.late(4); p.Missed = 0.3 }, "late_member", "3 of 3 did. Storing its files takes up to 4 s, and the committer waits 3 s"},
		{"late messages", func(p *patient) { p.late(0.1); p.Missed = 0.3 }, "late_member", ""},
		{"late once", func(p *patient) { p.late(4); p.Checkpoints.Late = 1 }, "", ""},
		{"late in a hand-over", func(p *patient) { p.late(0.1); p.Source.Rebalances = 2 }, "", ""},
		{"direct", func(p *patient) {
			p.Group = health.GroupReport{Role: "direct", Reason: "no right", Fallback: true, Members: 2}
		}, "direct_commits", "one of 2 members, and says: no right."},
		{"direct on purpose", func(p *patient) { p.Group = health.GroupReport{Role: "direct", Reason: "off", Members: 2} }, "", ""},
		{"rebalances", func(p *patient) { p.behind(); p.Source.Rebalances = 8 }, "rebalancing", "8 times in the last 30 s"},
		{"rebalances over hours", func(p *patient) { p.Window, p.Source.Rebalances = 10_000, 8 }, "", ""},

		{"rate limit", func(p *patient) { p.behind(); p.RateLimit, p.Limited = 1000, 0.9 }, "rate_limit", "1,000 records a second"},
		{"decoding", func(p *patient) { p.behind(); p.decode.Busy, p.write.Busy, p.read.Blocked = 0.95, 0.2, 0.9 }, "cpu_decode", "busy 95%"},
		{"decoding under a limit it does not reach", func(p *patient) { p.behind(); p.RateLimit, p.decode.Busy = 9000, 1 }, "cpu_decode", ""},
		{"writing", func(p *patient) { p.behind(); p.decode.Busy, p.write.Busy, p.read.Blocked = 0.5, 0.7, 0.6 }, "cpu_write", ""},
		{"quota", func(p *patient) { p.behind(); p.Source.Throttled, p.read.Busy = 20, 1 }, "kafka_throttled", "20 s of the last 30 s"},
		{"hot partition", func(p *patient) { p.behind(); p.skewed(); p.read.Busy = 1 }, "hot_partition", `partition 2 of topic "orders" gets 92%`},
		{"a single partition is not hot", func(p *patient) {
			p.behind()
			p.Source.Partitions, p.Partitions, p.read.Busy = 1, []health.PartitionReport{{Lag: 240_000, ProduceRate: 4000}}, 1
		}, "slow_fetch", ""},
		{"slow brokers", func(p *patient) { p.behind(); p.read.Busy, p.decode.Busy, p.Source.Fetch = 1, 0.55, took(1.5) }, "slow_fetch", "1.5 s"},
		{"old timestamps", func(p *patient) {
			p.Freshness, p.Source.Lag, p.Latency.KafkaToCommit = 9000, 4000, took(9000)
		}, "old_timestamps", "only 1 s of traffic"},
		{"slow start", func(p *patient) { p.behind(); p.State = "starting" }, "behind", "still starting"},
		{"no position", func(p *patient) { p.behind(); p.Source.Lag, p.Latency = -1, health.LatencyReport{} }, "behind", "no position"},
		{"no cause", (*patient).behind, "behind", "240,000 records; 4,000 a second arrive and 1,000 are read"},

		{"open transaction", func(p *patient) {
			p.Freshness, p.Source.Held, p.Source.TransactionDelay = 0, 1200, 300
			p.Partitions[1].Stable, p.Partitions[1].TransactionDelay = 77, 300
		}, "open_transaction", "5 min, and 1,200 offsets cannot be read. It begins at offset 77 in partition 1"},
		{"bad records", func(p *patient) {
			p.Records.Bad, p.Records.Reasons = 60_000, map[string]int64{"syntax": 1000, "type": 59_000}
		}, "bad_records", "60,000 of 120,000 records were bad. The most frequent reason is type"},
		{"a flood explains its own load", func(p *patient) {
			p.behind()
			p.Records.Bad, p.decode.Busy, p.read.Blocked, p.Checkpoints.Total = 119_000, 0.63, 0.9, took(6)
		}, "bad_records", ""},
		{"retention", func(p *patient) { p.behind(); p.Source.RetentionLeft, p.Catalog = 600, down }, "retention catalog_down", "may go in 10 min"},
		{"retention half used", func(p *patient) { p.behind(); p.Freshness, p.Source.RetentionLeft = 400_000, 200_000 }, "retention behind", "2 days"},
		{"retention, catching up in time", func(p *patient) { p.behind(); p.Source.RetentionLeft, p.Source.Drain = 600, 100 }, "behind", "catch up in 100 s"},
		{"no retention", func(p *patient) { p.behind(); p.Source.RetentionLeft = health.Never }, "behind", ""},
		{"all at once", func(p *patient) {
			p.slow(3, 0.1)
			p.Source.RetentionLeft, p.Source.Held, p.Source.TransactionDelay, p.Records.Bad = 0, 5, 60, 90_000
		}, "retention slow_store open_transaction bad_records", "at any moment"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := healthy()
			c.change(p)
			findings := p.diagnose()
			require.NotNil(t, findings, "JSON must show a list")
			var causes []string
			for _, f := range findings {
				causes = append(causes, f.Cause)
				require.NotContains(t, []string{f.Severity, f.Summary, f.Evidence, f.Remedy}, "")
				require.NotRegexp(t, `NaN|Inf|%!`, f.Evidence+f.Remedy)
				require.True(t, strings.Contains(string(manual), "| `"+f.Cause+"` |"), "%s is not in the manual", f.Cause)
			}
			require.Equal(t, c.causes, strings.Join(causes, " "))
			if c.causes != "" {
				require.Contains(t, findings[0].Evidence, c.evidence)
			}
		})
	}
}

func TestAPlannedBacklogIsNoWarning(t *testing.T) {
	p := healthy()
	p.behind()
	p.decode.Busy = 1
	require.Equal(t, "warning", p.diagnose()[0].Severity)
	p.Planned = "first_catch_up"
	require.Equal(t, "info", p.diagnose()[0].Severity)
}

func TestReplicasComeWithACaveatForKeys(t *testing.T) {
	p := healthy()
	p.behind()
	p.decode.Busy = 1
	require.NotContains(t, p.diagnose()[0].Remedy, "key index")
	p.Keyed = true
	require.Contains(t, p.diagnose()[0].Remedy, "key index")
}
