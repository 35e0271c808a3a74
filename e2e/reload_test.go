package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// hangUp sends SIGHUP, and returns what is logged until the reload has an outcome.
func (p *process) hangUp() (logged string) {
	p.Helper()
	before := len(p.stderr.String())
	p.signal(syscall.SIGHUP)
	p.await("the reload", func() bool {
		logged = p.stderr.String()[before:]
		return strings.Contains(logged, "reloaded")
	})
	return logged
}

func (r *rig) editConfig(from, to string) {
	r.writeConfig(strings.Replace(string(must(os.ReadFile(filepath.Join(r.dir, "ingest.yaml")))), from, to, 1))
}

func TestSighupReloadsTheConfig(t *testing.T) {
	r := newRig(t)
	r.configure("orders" + seldom)
	r.produce("orders", 0, 10)
	r.produce("clicks", 0, 10)
	p := r.start("run")
	p.awaitLog("created the table")

	r.configure("orders, checkpoint: {freshness: 500ms}", "clicks"+seldom)
	require.Contains(t, p.hangUp(), "changed the freshness target")
	p.awaitRows(0, 10)

	gauge := func() string { _, body := p.get("/metrics"); return body }
	r.configure("orders, chekpoint: 1")
	require.Contains(t, p.hangUp(), "ingest.yaml:5: tables[0].chekpoint: unknown key")
	require.Contains(t, gauge(), "\ningest_config_reload_successful 0\n")
	r.configure("orders")
	r.editConfig("tables:", "catalog: {warehouse: elsewhere}\ntables:")
	require.Contains(t, p.hangUp(), "restart ingest to change catalog")
	require.Equal(t, "shop.clicks", p.progress(1).Table)

	r.configure("orders"+often, "clicks, rate_limit: 1000"+often)
	r.editConfig("tables:", "memory: 1GiB\nstate_dir: other\ntables:")
	require.Contains(t, p.hangUp(), `until a restart" settings="memory, state_dir"`)
	require.Contains(t, gauge(), "\ningest_config_reload_successful 1\n")
	r.produce("clicks", 10, 20)
	r.run(0, waitThrough(100)+" --table shop.clicks")

	r.configure("orders" + often)
	p.hangUp()
	require.NotContains(t, gauge(), "shop.clicks")
	r.produce("orders", 10, 20)
	p.awaitRows(0, 20) // its count would have begun anew at a restart
	p.signal(syscall.SIGTERM)
	require.NotContains(t, p.exit(0).stderr, "retrying")
	r.holds("shop.orders", 0, 20)
	r.holds("shop.clicks", 0, 20)
	require.NoDirExists(t, filepath.Join(r.dir, "other"))
}

func TestStatusListsPatternsWithNoTable(t *testing.T) {
	r := newRig(t)
	r.writeConfig(fmt.Sprintf("kafka: {brokers: [%q]}\nhttp: {listen: '127.0.0.1:0'}\ntables:\n"+
		"- {name: 'a.{topic}', topic_pattern: none}\n- {name: 'a.{topic}', topic_pattern: neither}\n- {name: 'b.{topic}_dlq', topic_pattern: orders}\n", r.broker.Addr))
	p := r.start("run")
	p.awaitLog("topic refused")
	require.Equal(t, []string{"halted", "waiting", "a.{topic} (2)"}, []string{p.progress(0).State, p.progress(1).State, p.progress(2).Table})
	_, body := p.get("/metrics")
	require.Contains(t, body, `ingest_state{state="halted",table="b.orders_dlq"} 1`)
}
