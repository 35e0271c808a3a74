package tune

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/config"
	"ingest/internal/kafka/source"
)

// traffic returns the partition of a record that arrives at a time, or false if none does.
type traffic func(r *rand.Rand, at float64) (partition int, arrives bool)

// run checkpoints seeded random arrivals for so many seconds. A file takes 2,000 bytes and 20 a row.
func run(seed uint64, of traffic, rate, interval, seconds float64) (commits []commit, files float64) {
	r := rand.New(rand.NewPCG(seed, 0))
	at := r.ExpFloat64() / rate
	for end := interval; end <= seconds; end += interval {
		c, rows := commit{at: end}, map[int]float64{}
		for ; at < end; at += r.ExpFloat64() / rate {
			if partition, arrives := of(r, at); arrives {
				rows[partition]++
				c.offsets++
			}
		}
		for partition, n := range rows {
			c.files = append(c.files, file{fmt.Sprint(partition), n, 2000 + 20*n})
		}
		if files += float64(len(rows)); len(rows) > 0 {
			commits = append(commits, c)
		}
	}
	return commits, files
}

func modelOf(commits []commit) model {
	m := model{timeline: timelineOf(0, commits), commit: 0.05, target: 256 << 20}
	m.rate = m.timeline.rate()
	m.fitSizes(6)
	return m
}

func onePartition(*rand.Rand, float64) (int, bool) { return 0, true }

func TestFileCountsAtOtherIntervals(t *testing.T) {
	for name, c := range map[string]struct {
		of            traffic
		rate, history float64
	}{
		"one partition":      {onePartition, 20, 600},
		"a record a minute":  {onePartition, 1.0 / 60, 7200},
		"64 buckets":         {func(r *rand.Rand, _ float64) (int, bool) { return r.IntN(64), true }, 20, 600},
		"5,000 rare keys":    {func(r *rand.Rand, _ float64) (int, bool) { return r.IntN(5000), true }, 20, 60},
		"skewed keys":        {func(r *rand.Rand, _ float64) (int, bool) { return int(r.ExpFloat64() * 30), true }, 20, 600},
		"by time and bucket": {func(r *rand.Rand, at float64) (int, bool) { return int((at+37)/120)*8 + r.IntN(8), true }, 20, 1200},
		"bursts":             {func(r *rand.Rand, at float64) (int, bool) { return r.IntN(8), math.Mod(at, 333) > 251 }, 20, 3300},
	} {
		history, _ := run(1, c.of, c.rate, 10, c.history)
		m := modelOf(history)
		for _, interval := range []float64{1, 10, 60, 300} {
			seconds := max(3300, 400/c.rate)
			commits, files := run(2, c.of, c.rate, interval, seconds)
			got := m.predict(interval)
			require.InEpsilon(t, files*day/seconds, got.Files, 0.25, "files of %s at %g s", name, interval)
			require.InEpsilon(t, float64(len(commits))*day/seconds, got.Snapshots, 0.25, "snapshots of %s at %g s", name, interval)
		}
	}
}

func TestSizesAndCompaction(t *testing.T) {
	history, _ := run(1, onePartition, 100, 10, 300)
	m := modelOf(history)
	short, long := m.predict(1), m.predict(3600)
	require.InEpsilon(t, 2000+20*100, short.FileBytes, 0.1)
	require.InEpsilon(t, 20*100*3600, long.FileBytes, 0.1)
	require.Greater(t, short.Compaction, 2*long.Compaction)
	require.Greater(t, short.Requests, 4*short.Files)

	m.rate, m.target = 100_000, 1<<20
	large := m.predict(60)
	require.InEpsilon(t, 20*100_000*day/m.target, large.Files, 0.1, "a checkpoint begins another file at the target size")
	require.Zero(t, large.Compaction)
}

func TestAnOutageIsNoSilence(t *testing.T) {
	history, _ := run(1, onePartition, 100, 10, 300)
	history[20].offsets, history[20].files[0].rows = 16_000, 16_000
	require.InEpsilon(t, day/5, modelOf(append(history[:5:5], history[20:]...)).predict(5).Snapshots, 0.05)
}

func TestBackfillIsNotTakenForTraffic(t *testing.T) {
	now := time.Unix(10_000, 0)
	backfill := timeline{{from: 9_990, to: 9_999, offsets: 1e6}}
	rate, past := new(Advice).pickRate(source.Traffic{Offsets: 36_000, From: now.Add(-time.Hour), To: now}, backfill)
	require.InDelta(t, 10, rate, 0.001)
	require.Nil(t, past)
}

func TestRecommendation(t *testing.T) {
	history, _ := run(1, onePartition, 100, 10, 300)
	advise := func(commit float64, target time.Duration) (a Advice) {
		m := modelOf(history)
		m.commit = commit
		a.advise(m, config.Table{Checkpoint: config.Checkpoint{Interval: time.Minute, Freshness: target}, Retention: config.Retention{FileGrace: 6 * time.Hour}}, nil)
		return a
	}
	require.InDelta(t, 10, advise(0.05, 0).Recommended, 0.001)
	require.InDelta(t, 56, advise(1, time.Minute).Recommended, 0.001)
	require.Contains(t, advise(2, time.Second).Why, "too slow")
}

func TestKeysAreSaidNotToCount(t *testing.T) {
	history, _ := run(1, onePartition, 100, 10, 300)
	cfg := config.Table{Checkpoint: config.Checkpoint{Interval: time.Minute}, Retention: config.Retention{FileGrace: 6 * time.Hour}}
	var plain, keyed Advice
	plain.advise(modelOf(history), cfg, nil)
	require.Empty(t, plain.Assumptions)
	cfg.Mode = config.Upsert
	keyed.advise(modelOf(history), cfg, nil)
	require.Contains(t, fmt.Sprint(keyed.Assumptions), "Delete files")
}
