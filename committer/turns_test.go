package committer

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
)

func TestCommittersThatTakeTurnsDoNotConflict(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	var told int
	cfg := Config{Turns: NewTurns(func() { told++ }), Table: r.Table}
	both := []*Committer{New(r.Meta(), cfg), New(r.Meta(), cfg)}
	for n := range int64(4) {
		require.NoError(t, both[n%2].Append(t.Context(), r.batch(n, n+1)))
	}
	require.Equal(t, []int{4, 4}, []int{len(r.Faults.Seen("commit")), told})
	require.Empty(t, r.Faults.Seen("load"))
	r.exact(4)
}

func TestAnOldBatchIsRefused(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	c := New(r.Meta(), Config{Table: r.Table.Table, FileGrace: 6 * time.Hour})
	young, old := r.batch(0, 1), r.batch(1, 2)
	young.Written, old.Written = time.Now().Add(-2*time.Hour), time.Now().Add(-4*time.Hour)
	require.ErrorIs(t, c.Append(t.Context(), young, old), checkpoint.ErrStale)
	r.exact(0)
	require.NoError(t, c.Append(t.Context(), young))
	r.exact(1)
}

func TestAnEditThatKeepsLosingTakesTheTurn(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	cfg, batch := Config{Turns: NewTurns(nil), Table: r.Table.Table}, r.batch(0, 1)
	var held []bool
	require.NoError(t, New(r.Meta(), cfg).Edit(t.Context(), func(ctx context.Context) (Edit, error) {
		if held = append(held, len(cfg.Turns.newest) == 0); held[len(held)-1] {
			return Edit{Add: batch.Files}, nil
		}
		return Edit{Add: batch.Files}, New(r.Meta(), cfg).AppendUnpositioned(ctx, nil)
	}, batch))
	require.Equal(t, []bool{false, false, true}, held)
	r.exact(1)
}
