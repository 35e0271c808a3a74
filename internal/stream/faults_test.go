package stream

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/table/sink"
	"ingest/writer"
)

var errInjected = errors.New("injected fault")

// intercept runs around one storage or catalog operation, such as "plant.pumps put data".
type intercept func(ctx context.Context, op string, do func() error) error

func intercepted(cfg Config, around intercept) Config {
	open := cfg.Open
	cfg.Open = func(name string) sink.Table { return &faultyTable{open(name), name, around} }
	return cfg
}

type faultyTable struct {
	inner  sink.Table
	name   string
	around intercept
}

func call[T any](ctx context.Context, f *faultyTable, op string, do func() (T, error)) (T, error) {
	var value, zero T
	if err := f.around(ctx, f.name+" "+op, func() (err error) { value, err = do(); return err }); err != nil {
		return zero, err
	}
	return value, nil
}

func kindOf(location string) string {
	switch {
	case strings.HasSuffix(location, ".parquet"):
		return "data"
	case strings.Contains(location, "/snap-"):
		return "list"
	}
	return "manifest"
}

func (f *faultyTable) Load(ctx context.Context) (table.Metadata, error) {
	return call(ctx, f, "load", func() (table.Metadata, error) { return f.inner.Load(ctx) })
}

func (f *faultyTable) Create(ctx context.Context, def catalog.Definition) (table.Metadata, error) {
	return call(ctx, f, "create", func() (table.Metadata, error) { return f.inner.Create(ctx, def) })
}

func (f *faultyTable) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error) {
	return call(ctx, f, "commit", func() (table.Metadata, error) { return f.inner.Commit(ctx, reqs, updates) })
}

func (f *faultyTable) Evolve(ctx context.Context, base table.Metadata, schema *iceberg.Schema) (table.Metadata, error) {
	return call(ctx, f, "evolve", func() (table.Metadata, error) { return f.inner.Evolve(ctx, base, schema) })
}

func (f *faultyTable) Get(ctx context.Context, location string) ([]byte, error) {
	return call(ctx, f, "get "+kindOf(location), func() ([]byte, error) { return f.inner.Get(ctx, location) })
}

func (f *faultyTable) FS(ctx context.Context) (icebergio.IO, error) {
	return call(ctx, f, "scan", func() (icebergio.IO, error) { return f.inner.FS(ctx) })
}

func (f *faultyTable) Put(ctx context.Context, location string, data []byte) error {
	return f.around(ctx, f.name+" put "+kindOf(location), func() error { return f.inner.Put(ctx, location, data) })
}

func (f *faultyTable) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	u := &faultyUpload{ctx: ctx, cancel: cancel, table: f}
	err := f.around(ctx, f.name+" open upload", func() (err error) { u.inner, err = f.inner.Upload(ctx, location); return err })
	if err != nil {
		u.abort()
		return nil, err
	}
	return u, nil
}

type faultyUpload struct {
	ctx    context.Context
	cancel context.CancelFunc
	table  *faultyTable
	inner  io.WriteCloser
	wrote  bool
}

func (u *faultyUpload) Write(p []byte) (int, error) {
	if u.wrote { // one write of each upload stands for all
		return u.inner.Write(p)
	}
	u.wrote = true
	return call(u.ctx, u.table, "write upload", func() (int, error) { return u.inner.Write(p) })
}

func (u *faultyUpload) Close() error {
	defer u.abort()
	return u.table.around(u.ctx, u.table.name+" close upload", func() error {
		inner := u.inner
		u.inner = nil
		return inner.Close()
	})
}

func (u *faultyUpload) abort() {
	u.cancel()
	if u.inner != nil {
		_ = u.inner.Close()
	}
}

// tally numbers the operations of each kind, which is stable from run to run
// where their overall order is not.
type tally struct {
	mu    sync.Mutex
	count map[string]int
	seen  []string
}

func (c *tally) next(op string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == nil {
		c.count = map[string]int{}
	}
	c.count[op]++
	c.seen = append(c.seen, fmt.Sprintf("%s %d", op, c.count[op]))
	return c.seen[len(c.seen)-1]
}

// A scenario fills a world, and returns the settings of the run that is to fail.
type scenario struct {
	name    string
	prepare func(w *world) Config
	// covers are operations that the run must contain, or the scenario has lost its point.
	covers []string
	only   string // fail only operations whose name contains this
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
			tableName + " create 1", tableName + " put data 2", tableName + " put manifest 1", tableName + " put list 2", tableName + " commit 2",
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
		covers: []string{tableName + " evolve 1", tableName + " get list 1", dlqName + " scan 1", dlqName + " get list 1"},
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
		only:   "manifest 2",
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
		covers: []string{tableName + " close upload 1"},
		only:   "upload",
	},
}

// Each storage and catalog operation fails in turn, before and after it takes
// effect. The process then either lives on, or dies there and is started again.
func TestEachOperationFailsInTurn(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var clean tally
			w := newWorld(t, 2)
			cfg := s.prepare(w)
			cfg.Recheck = patience
			_, err := w.catchUp(intercepted(cfg, func(_ context.Context, op string, do func() error) error { clean.next(op); return do() }))
			w.check(err)
			w.assertExact()
			for _, op := range s.covers {
				if !slices.Contains(clean.seen, op) {
					t.Fatalf("the run lacks %q: %q", op, clean.seen)
				}
			}
			for i, op := range clean.seen {
				faults := []string{"before", "after", "crash before", "crash after"}
				if testing.Short() {
					faults = faults[i%len(faults):][:1]
				}
				for _, fault := range faults {
					if strings.Contains(op, s.only) {
						t.Run(op+" "+fault, func(t *testing.T) { t.Parallel(); failOnce(t, s, op, fault) })
					}
				}
			}
		})
	}
}

func failOnce(t *testing.T, s scenario, target, fault string) {
	w := newWorld(t, 2)
	cfg := s.prepare(w)
	cfg.UntilCaughtUp, cfg.Recheck = true, patience
	crash := strings.HasPrefix(fault, "crash")

	var ops tally
	var hit atomic.Bool
	started := make(chan *running, 1)
	r := w.start(intercepted(cfg, func(_ context.Context, op string, do func() error) error {
		if crash && hit.Load() {
			return errInjected
		}
		if ops.next(op) != target {
			return do()
		}
		if strings.HasSuffix(fault, "after") {
			_ = do()
		}
		hit.Store(true)
		if crash {
			(<-started).abort()
		}
		return errInjected
	}), "a")
	started <- r
	err := r.wait()
	if !hit.Load() {
		t.Fatalf("%q never came: %q", target, ops.seen)
	}
	if crash {
		_, err = w.catchUp(cfg)
	}
	w.check(err)
	w.assertExact()
}

// gate holds up the operations whose name contains a text, while it is shut.
type gate struct {
	text    string
	shut    atomic.Bool
	waiting atomic.Int32
	opened  chan struct{}
}

func newGate(text string) *gate {
	g := &gate{text: text, opened: make(chan struct{})}
	g.shut.Store(true)
	return g
}

func (g *gate) open() { g.shut.Store(false); close(g.opened) }

func (g *gate) intercept(ctx context.Context, op string, do func() error) error {
	if strings.Contains(op, g.text) && g.shut.Load() {
		g.waiting.Add(1)
		select {
		case <-g.opened:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return do()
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

	data, upload := newGate("put data"), newGate("upload")
	cfg := intercepted(w.config(), func(ctx context.Context, op string, do func() error) error {
		return data.intercept(ctx, op, func() error { return upload.intercept(ctx, op, do) })
	})
	cfg.Memory, cfg.UntilCaughtUp = writer.NewBudget(4<<20).Account(), true
	r := w.start(cfg, "a")
	w.eventually("the budget is full", func() bool { return data.waiting.Load()+upload.waiting.Load() > 0 && cfg.Memory.Full() })
	// An intake that did not pause would read the rest well within this.
	for began := time.Now(); time.Since(began) < 500*time.Millisecond; time.Sleep(10 * time.Millisecond) {
		if p := r.Progress(); p.Unread < p.Backlog/2 {
			t.Fatalf("only %d of %d records are unread, though the budget holds a quarter of them", p.Unread, p.Backlog)
		}
	}
	data.open()
	upload.open()
	w.check(r.wait())
	w.assertExact()
}

func TestUploadPastTimeoutIsReadAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produce(2)
	w.mustCatchUp()
	w.produce(10)
	stall := newGate("put data")
	r := w.start(intercepted(w.config("checkpoint: {interval: 100ms, timeout: 1s}"), stall.intercept), "a")
	w.eventually("the timeout is reported", func() bool { return strings.Contains(r.Progress().Error, "checkpoint.timeout") })
	stall.open()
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
	var files atomic.Int32
	stall := newGate("commit")
	r := w.start(intercepted(w.config("checkpoint: {interval: 100ms, max_in_flight: 3}"), func(ctx context.Context, op string, do func() error) error {
		if strings.HasSuffix(op, "put data") {
			files.Add(1)
		}
		return stall.intercept(ctx, op, do)
	}), "a")
	for sealed := int32(1); sealed <= 3; sealed++ {
		w.produce(1)
		w.eventually("another batch is sealed", func() bool { return files.Load() == sealed })
	}
	// Several intervals' worth, all of which has to wait in one open batch.
	for began := time.Now(); time.Since(began) < 400*time.Millisecond; {
		w.produce(1)
	}
	if n := files.Load(); n != 3 {
		t.Fatalf("%d batches were sealed, with max_in_flight 3", n)
	}
	stall.open()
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
	pause := newGate("commit")
	a := w.start(intercepted(w.config(), pause.intercept), "a")
	w.eventually("A is about to commit", func() bool { return pause.waiting.Load() > 0 })

	w.produce(30)
	b := w.config()
	b.Kafka = must(source.Connect(config.Kafka{Brokers: w.broker.ListenAddrs(), Group: "another", SessionTimeout: time.Minute}))
	defer b.Kafka.Close()
	_, err := w.catchUp(b)
	w.check(err)

	pause.open()
	w.produce(10)
	w.awaitNoLag()
	a.finish()
	w.assertExact()
	if got := a.Progress().Rows; got != 10 {
		t.Errorf("A committed %d rows, want the 10 from offset 90", got)
	}
}
