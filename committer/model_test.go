package committer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/internal/testkit"
)

// TestRandomHistories has three processes commit through faults and crashes,
// while the table is rolled back, compacted and expired. The model is one
// number: the table holds each offset below it once.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := newFixture(t, catalog.Definition{FormatVersion: 2 + int(seed%2)})
			h := &scenario{fixture: r, random: rand.New(rand.NewPCG(seed, 0)), faults: rand.New(rand.NewPCG(seed, 1))}
			r.Faults.Always("load|commit|get|put", h.disturb)
			for range 3 {
				h.processes = append(h.processes, &process{Committer: r.through(r.Table)})
			}
			for range 80 {
				h.step()
				if len(h.marks) == 0 || h.marks[len(h.marks)-1].snapshot != headID(r.Meta()) {
					r.exact(h.next)
					h.marks = append(h.marks, mark{headID(r.Meta()), h.next})
				}
			}
			require.Positive(t, h.next)
		})
	}
}

type scenario struct {
	*fixture
	random    *rand.Rand
	processes []*process
	next      int64
	marks     []mark   // where a rollback may go
	late      []func() // requests of crashed processes, still under way

	mu     sync.Mutex
	faults *rand.Rand // guarded by mu
	// hold, if set, takes the next commit request in place of the catalog.
	hold func(call func() error)
}

type process struct {
	*Committer
	sealed *checkpoint.Batch
}

type mark struct{ snapshot, next int64 }

func (h *scenario) disturb(ctx context.Context, op testkit.Op, call func() error) error {
	h.mu.Lock()
	roll := h.faults.IntN(16)
	h.mu.Unlock()
	switch {
	case op.Verb == "commit" && h.hold != nil:
		h.hold(call)
		return testkit.ErrInjected
	case roll == 0:
		return testkit.FailBefore(ctx, op, call)
	case roll == 1, roll < 5 && op.Verb == "commit":
		return testkit.FailAfter(ctx, op, call)
	}
	return call()
}

func (h *scenario) step() {
	p := h.processes[h.random.IntN(len(h.processes))]
	switch roll := h.random.IntN(20); {
	case roll == 0 && len(h.marks) > 0:
		h.marks = h.marks[:len(h.marks)-h.random.IntN(min(3, len(h.marks)))]
		to := h.marks[len(h.marks)-1]
		h.RollBack(to.snapshot)
		h.next = to.next
		h.exact(h.next)
	case roll == 1 && h.next > 0:
		h.compact(h.next)
	case roll == 2 && h.next > 0:
		// A commit of ours comes first and last, so that history settles any later rollback.
		h.append(h.next, h.next+1)
		h.compact(h.next + 1)
		h.ExpireSnapshots()
		h.append(h.next+1, h.next+2)
		h.next, h.marks = h.next+2, nil
	case roll < 6 && len(h.late) > 0:
		h.late[0]()
		h.late = h.late[1:]
	case p.sealed == nil:
		p.sealed = new(h.batch(h.next, h.next+1+h.random.Int64N(5)))
	default:
		h.commit(p, roll < 8)
	}
}

func (h *scenario) commit(p *process, crash bool) {
	batch := *p.sealed
	span := batch.Ranges[0]
	ctx, kill := context.WithCancel(h.Context())
	defer kill()
	if crash {
		h.hold = func(call func() error) {
			kill()
			h.late = append(h.late, func() {
				if call() == nil {
					require.Equal(h, span.Base, h.next, "a late request landed where it does not fit")
					h.next = span.End.Next
				}
			})
		}
	}
	err := p.Append(ctx, batch)
	p.sealed, h.hold = nil, nil
	switch {
	case crash && errors.Is(err, context.Canceled):
	case span.Base == h.next:
		require.NoError(h, err)
		h.next = span.End.Next
	default:
		require.ErrorIs(h, err, checkpoint.ErrStale)
	}
}
