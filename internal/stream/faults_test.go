package stream

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/testkit"
	"ingest/writer"
)

// A scenario fills a world, and returns the settings of the run that is to fail.
type scenario struct {
	name    string
	prepare func(w *world) Config
	// covers are operations that the run must contain, or the scenario has lost its point.
	covers []string
	only   string // fail only operations whose name matches this regular expression
}

// With an interval this long, a run is exactly one checkpoint.
const oneCheckpoint = "checkpoint: {interval: 24h}"

var scenarios = []scenario{
	{
		name: "new table",
		prepare: func(w *world) Config {
			w.produce(20)
			w.produceBad(2)
			return w.config(oneCheckpoint, "partition_by: [zone]")
		},
		covers: []string{
			tableName + " create 1", tableName + " put data 2", tableName + " put manifest 1", tableName + " put manifest-list 2", tableName + " commit 2",
			dlqName + " create 1", dlqName + " put data 1", dlqName + " commit 1",
		},
	},
	{
		name: "new column and more dead letters",
		prepare: func(w *world) Config {
			w.produce(4)
			w.produceBad(1)
			w.mustCatchUp(oneCheckpoint)
			w.produceWith(10, `,"level":2.5`)
			w.produceBad(2)
			return w.config(oneCheckpoint)
		},
		covers: []string{tableName + " evolve 1", tableName + " get manifest-list 1", dlqName + " fs 1", dlqName + " get manifest-list 1"},
	},
	{
		name: "manifest merge",
		prepare: func(w *world) Config {
			for range 8 {
				w.produce(2)
				w.mustCatchUp(oneCheckpoint)
			}
			w.produce(2)
			return w.config(oneCheckpoint)
		},
		covers: []string{tableName + " get manifest 1", tableName + " put manifest 2"},
		only:   "manifest 2$",
	},
	{
		name: "streamed file",
		prepare: func(w *world) Config {
			noise, random := make([]byte, 300<<10), rand.NewChaCha8([32]byte{})
			for range 60 {
				_, _ = random.Read(noise)
				w.produceWith(1, `,"noise":"`+base64.StdEncoding.EncodeToString(noise)+`"`)
			}
			cfg := w.config(oneCheckpoint, "schema: {noise: binary}", "properties: {write.parquet.row-group-size-bytes: 1000000}")
			cfg.Memory = writer.NewBudget(128 << 20).Account()
			return cfg
		},
		covers: []string{tableName + " close data 1"},
		only:   "upload|write|close",
	},
}

// Each storage and catalog operation fails in turn, before and after it takes
// effect. The process then either lives on, or dies there and is started again.
func TestEachOperationFailsInTurn(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 2)
			cfg, faults := w.withFaults(s.prepare(w))
			cfg.Recheck = testkit.Patience
			_, err := w.catchUp(cfg)
			w.check(err)
			w.assertExact()

			// Operations are numbered within their kind, which is stable from run to run where their overall order is not.
			count, names := map[string]int{}, []string{}
			for i, op := range faults.Seen("") {
				count[op.String()]++
				n, kinds := count[op.String()], []string{"before", "after", "crash before", "crash after"}
				name := fmt.Sprint(op, " ", n)
				if names = append(names, name); op.Verb == "open" || !regexp.MustCompile(s.only).MatchString(name) {
					continue
				}
				if testing.Short() {
					kinds = kinds[i%len(kinds):][:1]
				}
				for _, kind := range kinds {
					t.Run(name+" "+kind, func(t *testing.T) { t.Parallel(); failOnce(t, s, op, n, kind) })
				}
			}
			require.Subset(t, names, s.covers)
		})
	}
}

func failOnce(t *testing.T, s scenario, op testkit.Op, n int, kind string) {
	w := newWorld(t, 2)
	cfg, faults := w.withFaults(s.prepare(w))
	cfg.UntilCaughtUp, cfg.Recheck = true, testkit.Patience
	fault := testkit.FailBefore
	if strings.HasSuffix(kind, "after") {
		fault = testkit.FailAfter
	}
	if !strings.HasPrefix(kind, "crash") {
		faults.Nth(n, op.String(), fault)
	} else {
		started := make(chan *running, 1)
		restart := faults.Crash(n, op.String(), fault, func() { (<-started).abort() })
		r := w.start(cfg, "a")
		started <- r
		_ = r.wait()
		restart()
	}
	_, err := w.catchUp(cfg)
	w.check(err)
	w.assertExact()
}

func TestStalledStorePausesIntake(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.produce(2)
	w.mustCatchUp()
	noise, random := make([]byte, 15_000), rand.NewChaCha8([32]byte{})
	for range 1000 {
		_, _ = random.Read(noise)
		w.produceWith(1, `,"noise":"`+base64.StdEncoding.EncodeToString(noise)+`"`)
	}

	cfg, faults := w.withFaults(w.config())
	stall := faults.Hold("put|upload|write|close data")
	cfg.Memory, cfg.UntilCaughtUp = writer.NewBudget(4<<20).Account(), true
	r := w.start(cfg, "a")
	w.eventually("the budget is full", func() bool { return stall.Held() > 0 && cfg.Memory.Full() })
	// A Stream that did not pause would read the rest well within this.
	for began := time.Now(); time.Since(began) < 500*time.Millisecond; time.Sleep(10 * time.Millisecond) {
		if p := r.Progress(); p.Unread < p.Backlog/2 {
			t.Fatalf("only %d of %d records are unread, though the budget holds a quarter of them", p.Unread, p.Backlog)
		}
	}
	stall.Open()
	w.check(r.wait())
	w.assertExact()
}

func TestUploadPastTimeoutIsReadAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produce(2)
	w.mustCatchUp()
	w.produce(10)
	cfg, faults := w.withFaults(w.config("checkpoint: {interval: 100ms, timeout: 1s}"))
	stall := faults.Hold("put data")
	r := w.start(cfg, "a")
	w.eventually("the timeout is reported", func() bool { return strings.Contains(r.Progress().Error, "checkpoint.timeout") })
	stall.Open()
	w.awaitNoLag()
	r.stop()
	_ = r.wait() // on a busy machine a later step may meet the short timeout too
	w.assertExact()
}

func TestMaxInFlightBoundsSealedBatches(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produce(1)
	w.mustCatchUp()
	cfg, faults := w.withFaults(w.config("checkpoint: {interval: 100ms, max_in_flight: 3}"))
	stall := faults.Hold("commit")
	r := w.start(cfg, "a")
	for sealed := 1; sealed <= 3; sealed++ {
		w.produce(1)
		w.eventually("another batch is sealed", func() bool { return len(faults.Seen("put data")) == sealed })
	}
	// Several intervals' worth, all of which has to wait in one open batch.
	for began := time.Now(); time.Since(began) < 400*time.Millisecond; {
		w.produce(1)
	}
	if n := len(faults.Seen("put data")); n != 3 {
		t.Fatalf("%d batches were sealed, with max_in_flight 3", n)
	}
	stall.Open()
	w.awaitNoLag()
	r.finish()
	w.assertExact()
}

// A pauses with offsets 40-59 on their way. B commits through 89. A resumes.
func TestPausedProcessIsRefusedAndCarriesOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produce(40)
	w.mustCatchUp()
	w.produce(20)
	cfg, faults := w.withFaults(w.config())
	pause := faults.Hold("commit")
	a := w.start(cfg, "a")
	w.eventually("A is about to commit", func() bool { return pause.Held() > 0 })

	w.produce(30)
	b := w.config()
	b.Kafka = testkit.Must(source.Connect(config.Kafka{Brokers: w.broker.ListenAddrs(), Group: "another", SessionTimeout: time.Minute}))
	defer b.Kafka.Close()
	_, err := w.catchUp(b)
	w.check(err)

	pause.Open()
	w.produce(10)
	w.awaitNoLag()
	a.finish()
	w.assertExact()
	if got := a.Progress().Rows; got != 10 {
		t.Errorf("A committed %d rows, want the 10 from offset 90", got)
	}
}
