package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// halt is what status says of the first table.
func (r *rig) halt() string { return r.tables(r.run(0, "status --json").stdout)[0].Halt }

func TestStatusShowsTheHaltAtABadRecord(t *testing.T) {
	r := newRig(t)
	r.configure("orders, on_error: halt, schema: {id: long}" + often)
	r.send(`{"id":0}`, `{"id":"bad"}`, `{"id":1}`, `{"id":"worse"}`, `{"id":2}`)
	daemon := r.start("run")
	daemon.await("the halt", func() bool { return daemon.progress(0).State == "halted" })
	require.Equal(t, daemon.progress(0).Error, r.halt())
	daemon.signal(syscall.SIGTERM)
	daemon.exit(1)

	// The halt outlasts the daemon, and ends with either of its remedies.
	status := r.run(0, "status").stdout
	remedy := regexp.MustCompile("shop.orders is halted: .*offset 1 .*`ingest (offsets set .*)`").FindStringSubmatch(status)
	require.NotNil(t, remedy)
	r.run(0, remedy[1])
	require.Empty(t, r.halt())
	r.run(1, "run --until-caught-up")
	require.Regexp(t, "offset 3 .*`on_error: dead_letter`", r.halt())
	r.configure("orders, on_error: dead_letter, schema: {id: long}")
	r.run(0, "run --until-caught-up")
	require.Empty(t, r.halt())
	r.holds("shop.orders", 0, 3)
}

func TestStatusShowsOtherHalts(t *testing.T) {
	r := newRig(t)
	r.produce("orders", 0, 2)
	const wrong = "orders, event_time: absent"
	for _, table := range []string{"not created", "created"} {
		r.configure(wrong)
		failure := r.run(1, "run --until-caught-up").stderr
		require.Contains(t, r.halt(), "absent", table)
		require.Contains(t, failure, r.halt())
		r.configure("orders")
		r.run(0, "run --until-caught-up")
		require.Empty(t, r.halt())
		r.produce("orders", 0, 2)
	}

	require.NoError(t, os.RemoveAll(filepath.Join(r.dir, "warehouse")))
	require.Regexp(t, "dropped or renamed; .*restart ingest", r.halt())
	r.run(0, "run --until-caught-up")
	require.Empty(t, r.halt())
}

func TestStatusShowsAnUpsertTablesHalt(t *testing.T) {
	r := newRig(t)
	r.configure("orders, mode: upsert, key: [id], schema: {id: long, price: long}")
	r.send(`{"id":1,"price":10}`, `{"id":1,"price":10.5}`)
	failure := r.run(1, "run --until-caught-up").stderr
	require.Regexp(t, "offset 1 .*ingest offsets set", r.halt())
	require.Contains(t, failure, r.halt())
}
