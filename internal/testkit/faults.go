package testkit

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// ErrInjected is the error of FailBefore and FailAfter.
var ErrInjected = errors.New("injected fault")

// Op is one operation on a catalog or a store.
type Op struct {
	Table string
	// Verb is load, create, commit or evolve for the catalog, and get, put, list or delete for the store. A streamed
	// file is upload, write and close. A read through iceberg-go's file system is fs, and then open for each file.
	Verb string
	// Location is empty for an operation that has no file.
	Location string
}

// Kind is what sort of file the operation has: data (also for deletes), manifest-list, manifest, metadata, or none.
func (o Op) Kind() string {
	switch {
	case strings.HasSuffix(o.Location, ".parquet"), strings.HasSuffix(o.Location, ".puffin"):
		return "data"
	case strings.HasSuffix(o.Location, ".avro") && strings.Contains(o.Location, "/snap-"):
		return "manifest-list"
	case strings.HasSuffix(o.Location, ".avro"):
		return "manifest"
	case strings.HasSuffix(o.Location, ".metadata.json"):
		return "metadata"
	}
	return ""
}

// String returns the table, verb and kind, as in "shop.orders put data". It is a pattern that matches o.
func (o Op) String() string { return strings.TrimSpace(o.Table + " " + o.Verb + " " + o.Kind()) }

// Matches reports whether each word of pattern is o's table, verb or kind. A word may list alternatives, as in
// "shop.orders put|close data". The empty pattern matches every operation.
func (o Op) Matches(pattern string) bool {
	for word := range strings.FieldsSeq(pattern) {
		if !slices.ContainsFunc(strings.Split(word, "|"), func(w string) bool { return w == o.Table || w == o.Verb || w == o.Kind() }) {
			return false
		}
	}
	return true
}

// A Fault runs in place of an operation. It may make the call, skip it or keep it for later. The caller gets its error.
type Fault func(ctx context.Context, op Op, call func() error) error

// FailBefore fails an operation, which has no effect.
func FailBefore(context.Context, Op, func() error) error { return ErrInjected }

// FailAfter lets an operation take effect and reports a failure, as when the answer is lost.
func FailAfter(_ context.Context, _ Op, call func() error) error {
	return errors.Join(call(), ErrInjected)
}

// Fail is FailBefore with another error.
func Fail(err error) Fault { return func(context.Context, Op, func() error) error { return err } }

// Before runs hook just before an operation, for example to let a rival commit first.
func Before(hook func()) Fault {
	return func(_ context.Context, _ Op, call func() error) error {
		hook()
		return call()
	}
}

// After runs hook between an operation's effect and its return.
func After(hook func()) Fault {
	return func(_ context.Context, _ Op, call func() error) error {
		defer hook()
		return call()
	}
}

// Delay makes an operation wait before its effect.
func Delay(d time.Duration) Fault {
	return func(ctx context.Context, _ Op, call func() error) error {
		select {
		case <-time.After(d):
			return call()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Faults is the fault injector. Operations pass through it, and it applies the faults whose patterns they match (see
// Op.Matches). If several match, the one that was added first runs around the others. It is safe for concurrent use.
type Faults struct {
	t testing.TB

	mu    sync.Mutex
	rules []*rule
	seen  []Op
}

type rule struct {
	pattern string
	always  Fault
	queue   []Fault // one for each coming match; nil lets that operation pass
}

// NewFaults returns an injector without faults.
func NewFaults(t testing.TB) *Faults { return &Faults{t: t} }

// Always applies fault to every matching operation, until remove is called.
func (f *Faults) Always(pattern string, fault Fault) (remove func()) {
	r := f.add(&rule{pattern: pattern, always: fault})
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		r.always = nil
	}
}

// Next applies faults to the next matching operations, one each. The test fails if any is left at its end.
func (f *Faults) Next(pattern string, faults ...Fault) {
	r := f.add(&rule{pattern: pattern, queue: faults})
	f.t.Cleanup(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(r.queue) > 0 {
			f.t.Errorf("a fault for %q was never applied; the operations were %.2000s", pattern, f.seen)
		}
	})
}

// Nth is Next for the nth matching operation from now, counted from 1.
func (f *Faults) Nth(n int, pattern string, fault Fault) {
	f.Next(pattern, append(make([]Fault, n-1), fault)...)
}

// Crash applies fault to the nth matching operation, as Nth does. It then calls kill, and fails every operation until
// restart is called, as a dead process changes nothing more. kill should cancel the context of the code under test.
func (f *Faults) Crash(n int, pattern string, fault Fault, kill func()) (restart func()) {
	var dead atomic.Bool
	restart = f.Always("", func(_ context.Context, _ Op, call func() error) error {
		if dead.Load() {
			return ErrInjected
		}
		return call()
	})
	f.Nth(n, pattern, func(ctx context.Context, op Op, call func() error) error {
		defer kill()
		defer dead.Store(true)
		return fault(ctx, op, call)
	})
	return restart
}

// Gate holds operations back.
type Gate struct {
	// Open lets the waiting operations go on, and all later ones.
	Open func()
	held atomic.Int64
}

// Held returns how many operations have reached the gate.
func (g *Gate) Held() int { return int(g.held.Load()) }

// Hold makes matching operations wait before their effect, until the gate is opened or their context ends.
func (f *Faults) Hold(pattern string) *Gate {
	g, opened := &Gate{}, make(chan struct{})
	remove := f.Always(pattern, func(ctx context.Context, _ Op, call func() error) error {
		g.held.Add(1)
		select {
		case <-opened:
			return call()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	g.Open = sync.OnceFunc(func() { remove(); close(opened) })
	return g
}

// Seen returns the matching operations that have begun so far, in their order.
func (f *Faults) Seen(pattern string) []Op {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.seen), func(op Op) bool { return !op.Matches(pattern) })
}

func (f *Faults) add(r *rule) *rule {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = append(f.rules, r)
	return r
}

// Do passes one operation through the faults. The tables of tabletest call it, and so can a test's own fake.
func (f *Faults) Do(ctx context.Context, op Op, call func() error) error {
	f.mu.Lock()
	f.seen = append(f.seen, op)
	for _, r := range slices.Backward(f.rules) {
		if !op.Matches(r.pattern) {
			continue
		}
		fault, inner := r.always, call
		if len(r.queue) > 0 {
			fault, r.queue = r.queue[0], r.queue[1:]
		}
		if fault != nil {
			call = func() error { return fault(ctx, op, inner) }
		}
	}
	f.mu.Unlock()
	return call()
}

// Call is Do for an operation with a result. A failed operation returns no result, even if it took effect.
func Call[T any](ctx context.Context, f *Faults, op Op, call func() (T, error)) (T, error) {
	var result, none T
	if err := f.Do(ctx, op, func() (err error) { result, err = call(); return err }); err != nil {
		return none, err
	}
	return result, nil
}
