package compaction

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/committer"
	"ingest/internal/maintain/sweep"
	"ingest/internal/testkit"
)

// state is what one snapshot must hold.
type state struct {
	ids   []int64
	next  int64
	notes map[int64]int64 // by id, with keys
}

// model plays a seeded history, and knows the rows of each snapshot.
type model struct {
	*fixture
	random *rand.Rand
	now    state
	states map[int64]state
	// rowIDs holds each id's _row_id, from when it was first seen.
	rowIDs map[int64]int64
	clock  time.Time
	keyed  *keyed // nil for a table without keys
	// busy counts the compactions and keyed commits under way. Time stands still for them, as the
	// committer refuses a rewrite that has taken a good part of the grace period.
	busy int
}

const grace = time.Hour

func TestModel(t *testing.T) {
	seeds := []uint64{0, 3, 5, 6} // their bits give each pair of version, partitioning and sorting
	if testing.Short() {
		seeds = []uint64{7}
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			newModel(t, seed).play(70)
		})
	}
}

func newModel(t *testing.T, seed uint64, more ...iceberg.NestedField) *model {
	def := catalog.Definition{FormatVersion: 2 + int(seed%2)}
	if seed&2 != 0 {
		def.PartitionBy = []string{"parity"}
	}
	if seed&4 != 0 {
		def.SortBy = []string{"id desc"}
	}
	return &model{fixture: newFixture(t, def, more...), random: rand.New(rand.NewPCG(seed, 4)), states: map[int64]state{}, rowIDs: map[int64]int64{}, clock: time.Now()}
}

func (m *model) play(steps int) {
	for range steps {
		m.step()
	}
	m.compact()
	m.check()
	m.checkHistory()
	require.Empty(m, m.Files(deleted))
	require.LessOrEqual(m, len(m.Files(data)), 2)
}

func (m *model) step() {
	m.record()
	switch n := m.random.IntN(20); {
	case n < 9 && m.keyed != nil:
		m.stepKeyed()
	case n < 7:
		added := m.append(1 + m.random.Int64N(6))
		m.now = state{append(slices.Clone(m.now.ids), added...), m.now.next + int64(len(added)), nil}
		for _, id := range added {
			delete(m.rowIDs, id) // read again after a rollback
		}
	case n < 11:
		m.delete()
	case n < 15 && m.busy < 2:
		m.rewrite()
	case n == 15:
		m.rollBack()
	case n == 16:
		m.Update(table.NewSetSnapshotRefUpdate(fmt.Sprint("tag", m.random.IntN(2)), m.SnapshotID(), table.TagRef, 0, 0, 0))
	case n == 17:
		testkit.Must(m.Committer().Expire(m.Context(), committer.Retention{Snapshots: 1 + m.random.IntN(6), Age: time.Duration(m.random.IntN(2))}))
	default:
		m.sweep()
	}
	m.check()
}

// record notes the present rows for each snapshot that is new.
func (m *model) record() {
	for _, s := range m.Meta().Snapshots() {
		if _, known := m.states[s.SnapshotID]; !known {
			m.states[s.SnapshotID] = m.now
		}
	}
}

func (m *model) check() {
	m.record()
	var options []table.ScanOption
	if m.Meta().Version() > 2 {
		options = append(options, table.WithRowLineage())
	}
	columns := m.scan(options...)
	require.ElementsMatch(m, m.now.ids, slices.Collect(maps.Keys(columns["id"])))
	require.Equal(m, m.now.next, m.Next())
	if m.keyed != nil {
		m.checkKeyed(columns)
	}
	require.Len(m, columns["_row_id"], len(options)*len(m.now.ids))
	for id, rowID := range columns["_row_id"] {
		if was, known := m.rowIDs[id]; known {
			require.Equal(m, was, rowID, "row ID of %d", id)
		}
		m.rowIDs[id] = rowID
	}
}

func (m *model) checkHistory() {
	for _, s := range m.Meta().Snapshots() {
		require.ElementsMatch(m, m.states[s.SnapshotID].ids, m.ids(table.WithSnapshotID(s.SnapshotID)))
	}
}

func (m *model) delete() {
	var kept, gone []int64
	for _, id := range m.now.ids {
		if m.random.IntN(5) == 0 {
			gone = append(gone, id)
		} else {
			kept = append(kept, id)
		}
	}
	if len(gone) > 0 {
		names := slices.Sorted(maps.Keys(deleters))
		deleters[names[m.random.IntN(len(names))]](m.fixture, gone...)
		m.now.ids = kept
	}
}

// rollBack makes any snapshot of ours current: an ancestor, or one that was rolled back itself.
func (m *model) rollBack() {
	ours := slices.DeleteFunc(slices.Clone(m.Meta().Snapshots()), func(s table.Snapshot) bool { return s.Summary.Properties["ingest.offsets"] == "" })
	to := ours[len(ours)-1-m.random.IntN(min(len(ours), 5))].SnapshotID
	m.RollBack(to)
	m.now, m.rowIDs = m.states[to], map[int64]int64{}
}

func (m *model) sweep() {
	if m.busy == 0 {
		m.clock = m.clock.Add(grace / 3 * 2)
	}
	result := testkit.Must(sweep.Run(m.Context(), sweep.Config{Table: m.Table, Grace: grace, SpillDir: m.TempDir(), Now: func() time.Time { return m.clock }}))
	if result.Deleted > 0 {
		m.checkHistory()
	}
}

// rewrite runs a pass, with any other steps ahead of its commits. It may crash,
// or lose an answer, before or after the effect of a call.
func (m *model) rewrite() {
	m.busy++
	defer func() { m.busy-- }()
	ctx, crash := context.WithCancel(m.Context())
	defer crash()
	faultAt, before, crashes := m.random.IntN(16), m.random.IntN(2) == 0, m.random.IntN(2) == 0
	rivals, struck := m.random.IntN(4), false
	var calls sync.Mutex
	cfg := m.config(Effort(m.random.IntN(3)), func(_ context.Context, op testkit.Op, call func() error) error {
		calls.Lock()
		defer calls.Unlock()
		if op.Verb == "commit" && rivals > 0 {
			rivals--
			m.step()
			m.step()
		}
		if faultAt--; faultAt != -1 {
			return call()
		}
		if struck = true; !before {
			_ = call()
		}
		if crashes {
			crash()
		}
		return testkit.ErrInjected
	})
	cfg.CommitEvery = time.Duration(m.random.IntN(2)) * time.Hour
	if _, err := New(cfg).Run(ctx); !struck {
		require.NoError(m, err)
	}
}
