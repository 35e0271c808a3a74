package stream

import (
	"encoding/base64"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
	"ingest/internal/testkit"
	"ingest/writer"
)

func TestNewPaceAppliesToBufferedRecords(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.produce(2)
	r := w.start(w.config("checkpoint: {freshness: 24h}"), "a")
	for _, target := range []time.Duration{0, 500 * time.Millisecond} {
		r.awaitReport("records wait", func(r health.Report) bool { return r.Freshness > 0 })
		r.SetPace(100*time.Millisecond, target)
		w.awaitNoLag()
		require.Equal(t, target.Seconds(), r.Meter().Report().Target)
		r.SetPace(time.Second, 24*time.Hour)
		w.produce(2)
	}
	w.eventually("all is read", func() bool { return r.Meter().Report().Records.Decoded == 6 })
	r.finish()
	w.assertExact()
}

func TestSlowCommitsShortenTheInterval(t *testing.T) {
	t.Parallel()
	const target, slowness = time.Second, 450 * time.Millisecond
	w := newWorld(t, 1)
	w.produce(1)
	w.mustCatchUp()
	cfg, faults := w.withFaults(w.config("checkpoint: {freshness: 1s}"))
	faults.Always("commit", testkit.Delay(slowness))
	r := w.start(cfg, "a")
	w.produce(1)
	r.awaitReport("a checkpoint is in", func(r health.Report) bool { return r.Rows == 1 })
	r.finish() // rows are counted a moment before the meter and the pacer hear of their commit
	got := r.Meter().Report()
	// A pacer that has learned what a commit takes leaves room for it; on a machine too slow for that, it stays at half the target.
	require.LessOrEqual(t, got.Interval, (target - slowness).Seconds())
	require.GreaterOrEqual(t, got.Checkpoints.Commit.Mean, slowness.Seconds())
}

func TestQuickCommitsLengthenTheInterval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produce(1)
	r := w.start(w.config("checkpoint: {freshness: 1h}"), "a")
	r.awaitReport("a record waits", func(r health.Report) bool { return r.Freshness > 0 })
	require.Equal(t, 1800.0, r.Meter().Report().Interval)
	r.finish()
	require.Greater(t, r.Meter().Report().Interval, 3300.0)
}

// The limit makes the backlog last longer than overdue records would otherwise wait.
func TestBacklogGetsLargeFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produceOld(600, time.Hour)
	r := w.start(w.config("checkpoint: {freshness: 10s}", "rate_limit: 400"), "a")
	got := r.awaitReport("all is committed", func(r health.Report) bool { return r.Rows == 600 })
	require.EqualValues(t, 1, got.Files)
	require.Positive(t, got.Limited)
}

func TestStuckBusyTableLeavesAQuietOneAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.produce(2)
	w.mustCatchUp()
	noise, random := make([]byte, 15_000), rand.NewChaCha8([32]byte{})
	for range 400 {
		_, _ = random.Read(noise)
		w.produceWith(1, `,"noise":"`+base64.StdEncoding.EncodeToString(noise)+`"`)
	}
	budget := writer.NewBudget(4 << 20)
	busy, faults := w.withFaults(w.config())
	faults.Hold("put|upload|write|close data")
	quiet := w.config("checkpoint: {freshness: 500ms}", "start: latest", "schema: {id: long}")
	busy.Memory, quiet.Memory, quiet.Name = budget.Account(), budget.Account(), "plant.quiet"
	stuck := w.start(busy, "a")
	stuck.awaitReport("the busy table holds all the memory that it can get, and shows it", func(r health.Report) bool {
		return r.MemoryUsed >= r.MemoryShare && r.Store.Waiting > 0 && r.Stages[0].Backpressure == "HIGH"
	})

	r := w.start(quiet, "b")
	r.await(health.Running)
	w.produce(4)
	r.awaitReport("the quiet table has committed", func(r health.Report) bool { return r.Rows == 4 })
	require.Zero(t, stuck.Progress().Rows)
}
