package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
)

// halts stands in for a daemon whose tables are all halted for one reason.
func (r *rig) halts(tables int, reason string) *service {
	var list []map[string]any
	for i := range tables {
		findings := health.Diagnose(health.Report{Progress: health.Progress{State: "halted", Error: reason}})
		list = append(list, map[string]any{"table": fmt.Sprint("shop.t", i), "state": "halted", "findings": findings})
	}
	return r.serve(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]any{"tables": list})
	})
}

func TestDoctorFindsTheDaemonByItsConfig(t *testing.T) {
	r := newRig(t)
	r.writeConfig(fmt.Sprintf("http: {listen: %q}", r.halts(7, "a \x1b[2J\u009b\nfield").Listener.Addr()))
	out := r.run(0, "doctor").stdout
	require.Contains(t, out, "\nhalted (critical): ")
	require.Contains(t, out, `  shop.t4: a \x1b[2J\u009b\nfield`+"\n  And 2 more")
	require.Equal(t, 1, strings.Count(out, "Remedy: "))
	require.Contains(t, r.run(0, "doctor --json").stdout, `a \u001b[2J\u009b\nfield`)

	r.writeConfig("http: {listen: off}")
	require.Contains(t, r.run(2, "doctor").stderr, "http.listen is off")
	r.configure("orders")
	require.Contains(t, r.run(2, "doctor").stderr, "give --url")
	require.Contains(t, r.run(2, "doctor -c missing.yaml").stderr, "missing.yaml")
}

func TestDoctorAsksEveryReplica(t *testing.T) {
	r := newRig(t)
	first, second := r.halts(1, "one"), r.halts(1, "two")
	gone := r.serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	out := r.run(1, fmt.Sprintf("doctor --url %s --url %s --url %s --url %[1]s/", first.URL, gone.URL, second.URL))
	require.Contains(t, out.stdout, fmt.Sprintf("\n  shop.t0 at %s: one\n  shop.t0 at %s: two\n  Remedy", first.URL, second.URL))
	require.Regexp(t, "^ingest: cannot ask "+gone.URL+": .*start the daemon with `ingest run`", out.stderr)

	require.Empty(t, r.run(1, "doctor --url "+gone.URL).stdout)
	require.NotContains(t, r.run(1, "doctor --url "+gone.URL+" --url "+r.serve(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"tables":[]}`)
	}).URL).stdout, "Nothing is wrong")
}

func TestDoctorShowsNoLagWithoutAPosition(t *testing.T) {
	r := newRig(t)
	r.configure("orders, event_time: nowhere")
	r.produce("orders", 0, 10)
	p := r.start("run")
	p.awaitLog("table halted")
	require.Regexp(t, `\nshop.orders halted \S+ \S+ - halted\n`, squeeze(r.run(0, "doctor --url "+p.address()).stdout))
}
