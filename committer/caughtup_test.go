package committer

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
)

// The log is always ahead of the table, which still reaches each end that it was told of.
func TestBusyTableNotesWhenItWasCaughtUp(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	long, begun := time.UnixMilli(1000), time.Now().Truncate(time.Millisecond)
	tracked := r.offsets().WithTombstones(topic, checkpoint.Tombstones{CaughtUp: long, Retention: time.Hour})
	require.NoError(t, r.committer().Move(t.Context(), Move{From: r.offsets(), To: tracked}))

	var end int64
	c := New(r.Meta(), Config{Table: r.Table.Table, LogEnds: func(context.Context) map[string][]int64 { return map[string][]int64{topic: {end}} }})
	c.NoteEnds(topic, []int64{20}, long.Add(time.Second))
	caughtUp := func(from, to int64) time.Time {
		end = to + 5
		require.NoError(t, c.Append(t.Context(), r.batch(from, to)))
		return r.offsets()[topic].Tombstones.CaughtUp
	}
	require.Equal(t, long, caughtUp(0, 10))
	require.Equal(t, long.Add(time.Second), caughtUp(10, 20))
	require.WithinRange(t, caughtUp(20, 30), begun, time.Now())
}
