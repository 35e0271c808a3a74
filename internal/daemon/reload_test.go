package daemon

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
	"ingest/internal/testkit"
)

func TestReloadAddsChangesAndRemovesPatterns(t *testing.T) {
	s := newSite(t)
	const other = "name: own.table, topics: other"
	s.send("pg.a", "other")
	d, stop := s.start(other)
	s.awaitRows("own.table", "other/1")
	untouched := d.Meters()[0]

	require.NoError(t, d.Reload(s.config(other, eachLatest)))
	s.awaitState(d, "cdc.a", health.Waiting)
	s.send("pg.a", "pg.b")
	s.awaitRows("cdc.a", "pg.a/2")
	s.awaitRows("cdc.b", "pg.b/1")

	first := d.Meters()[1]
	require.NoError(t, d.Reload(s.config(other, eachLatest+", checkpoint: {freshness: 500ms}")))
	testkit.Eventually(s, "the target", func() bool { return first.Report().Target > 0 })
	require.Same(t, first, d.Meters()[1])

	require.NoError(t, d.Reload(s.config(other, eachLatest+", where: {v: [pg.a/4, pg.b/2]}")))
	testkit.Eventually(s, "a restart", func() bool { now := d.Meters(); return len(now) == 3 && now[1] != first })
	s.awaitState(d, "cdc.a", health.Running)
	s.send("pg.a", "pg.a")
	s.awaitRows("cdc.a", "pg.a/2 pg.a/4")

	// The table passes from the pattern to an entry of its own.
	require.NoError(t, d.Reload(s.config(other, "name: cdc.a, topics: pg.a")))
	testkit.Eventually(s, "the pattern to end", func() bool { return len(d.Progress()) == 2 })
	s.awaitState(d, "cdc.a", health.Running)
	s.send("pg.a")
	s.awaitRows("cdc.a", "pg.a/2 pg.a/4 pg.a/5")
	require.Same(t, untouched, d.Meters()[0])
	require.NoError(t, stop())
}

func TestReloadLiftsAHaltWithItsCause(t *testing.T) {
	s := newSite(t)
	s.send("t")
	d, stop := s.start("name: a.b, topics: t, schema: {v: long}, on_error: halt")
	s.awaitState(d, "a.b", health.Halted)
	require.NoError(t, d.Reload(s.config("name: a.b, topics: t, schema: {v: long}, on_error: skip")))
	testkit.Eventually(s, "the record to be skipped", func() bool { return d.Progress()[0].Skipped == 1 })
	require.NoError(t, stop())
}

func TestOneRunnerAtATimeHasATable(t *testing.T) {
	s := newSite(t)
	s.head += "shutdown_timeout: 1ms\n"
	d := s.daemon(false, "name: a.b, topics: t")
	stopped, stop := context.WithCancel(t.Context())
	first, leave, _ := d.lockTable(t.Context(), stopped, "a.b")
	stop()
	_, _, locked := d.lockTable(t.Context(), stopped, "a.b")
	require.False(t, locked)
	<-first.Done() // at shutdown_timeout
	leave()
	_, leave, locked = d.lockTable(t.Context(), t.Context(), "a.b")
	require.True(t, locked)
	leave()
}
