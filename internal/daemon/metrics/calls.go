package metrics

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/internal/table/sink"
)

const (
	storeService = iota
	catalogService
	services
)

var serviceNames = [services]string{"store", "catalog"}

// service is the current state of the calls to the object store or to the catalog.
type service struct {
	open []time.Time // the start times of the calls in flight, in order
	// A service that refuses writes may well answer reads, so each kind has its own run of failures.
	reads, writes streak
}

type streak struct {
	since time.Time
	last  string
}

// failing returns the longer run of failures.
func (s *service) failing() streak {
	if s.reads.since.IsZero() || !s.writes.since.IsZero() && s.writes.since.Before(s.reads.since) {
		return s.writes
	}
	return s.reads
}

// clearFailures ends all runs of failures, for when the calls that failed are no longer being retried.
func (t *Table) clearFailures() {
	for i := range t.services {
		t.services[i].reads, t.services[i].writes = streak{}, streak{}
	}
}

// call is one call under way.
type call struct {
	service     int
	write, data bool
	began       time.Time
}

func (t *Table) beginCall(c call) call {
	c.began = t.lock()
	defer t.mu.Unlock()
	t.services[c.service].open = append(t.services[c.service].open, c.began)
	if c.data {
		t.advance(c.began)
		t.doing[uploading]++
	}
	return c
}

// endCall ends a call that uploaded sent bytes, and returns how long it took.
func (t *Table) endCall(c call, sent int) time.Duration {
	now := t.lock()
	defer t.mu.Unlock()
	s := &t.services[c.service]
	i := slices.Index(s.open, c.began)
	s.open = slices.Delete(s.open, i, i+1)
	if c.data {
		t.advance(now)
		t.doing[uploading]--
		t.totals.stages[uploadStage].pass(0, int64(sent))
	}
	return now.Sub(c.began)
}

// outcome counts a call that has ended.
func (t *Table) outcome(c call, took time.Duration, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observe(storeTime+c.service, took.Seconds(), 1)
	run := &t.services[c.service].reads
	if c.write {
		run = &t.services[c.service].writes
	}
	conflict := errors.Is(err, table.ErrCommitFailed)
	failure := err != nil && !conflict && !errors.Is(err, catalog.ErrNoTable)
	t.totals.counts[conflicts] += oneIf(conflict)
	t.totals.counts[retries] += oneIf((conflict || failure) && !c.data && t.doing[Committing] > 0)
	if !failure {
		*run = streak{}
		return
	}
	t.totals.counts[storeFailures+c.service]++
	if run.last = err.Error(); run.since.IsZero() {
		run.since = c.began
	}
}

func timed[T any](t *Table, c call, do func() (T, error)) (T, error) {
	c = t.beginCall(c)
	result, err := do()
	t.outcome(c, t.endCall(c, 0), err)
	return result, err
}

// Timed returns a handle on the same table, whose calls are measured.
func (t *Table) Timed(handle sink.Table) sink.Table { return timedTable{handle, t} }

type timedTable struct {
	sink.Table
	meter *Table
}

func (t timedTable) Load(ctx context.Context) (table.Metadata, error) {
	return timed(t.meter, call{service: catalogService}, func() (table.Metadata, error) { return t.Table.Load(ctx) })
}

func (t timedTable) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error) {
	return timed(t.meter, call{service: catalogService, write: true}, func() (table.Metadata, error) {
		return t.Table.Commit(ctx, reqs, updates)
	})
}

func (t timedTable) Create(ctx context.Context, def catalog.Definition) (table.Metadata, error) {
	return timed(t.meter, call{service: catalogService, write: true}, func() (table.Metadata, error) { return t.Table.Create(ctx, def) })
}

func (t timedTable) Evolve(ctx context.Context, base table.Metadata, schema *iceberg.Schema) (table.Metadata, error) {
	return timed(t.meter, call{service: catalogService, write: true}, func() (table.Metadata, error) {
		return t.Table.Evolve(ctx, base, schema)
	})
}

func (t timedTable) Get(ctx context.Context, location string) ([]byte, error) {
	return timed(t.meter, call{service: storeService}, func() ([]byte, error) { return t.Table.Get(ctx, location) })
}

func storing(location string) call {
	return call{service: storeService, write: true, data: strings.HasSuffix(location, ".parquet")}
}

func (t timedTable) Put(ctx context.Context, location string, data []byte) error {
	c := t.meter.beginCall(storing(location))
	err := t.Table.Put(ctx, location, data)
	t.meter.outcome(c, t.meter.endCall(c, len(data)), err)
	return err
}

func (t timedTable) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	u := &timedUpload{meter: t.meter, call: storing(location)}
	err := u.step(0, false, func() (err error) {
		u.to, err = t.Table.Upload(ctx, location)
		return err
	})
	if err != nil {
		return nil, err
	}
	return u, nil
}

// timedUpload counts a streamed file as one call, whose duration is that of its slowest step. Most writes only fill a
// buffer, so counting each would hide a slow store.
type timedUpload struct {
	meter   *Table
	call    call
	to      io.WriteCloser
	longest time.Duration
	ended   bool
}

func (u *timedUpload) step(sent int, last bool, do func() error) error {
	c := u.meter.beginCall(u.call)
	err := do()
	u.longest = max(u.longest, u.meter.endCall(c, sent))
	if (last || err != nil) && !u.ended {
		u.ended = true
		u.meter.outcome(c, u.longest, err)
	}
	return err
}

func (u *timedUpload) Write(p []byte) (n int, err error) {
	err = u.step(len(p), false, func() (err error) {
		n, err = u.to.Write(p)
		return err
	})
	return n, err
}

func (u *timedUpload) Close() error { return u.step(0, true, u.to.Close) }
