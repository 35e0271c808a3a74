package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDemo(t *testing.T) {
	r := newRig(t)
	const dir = "it's a ${demo}"
	var out result
	for range 2 { // the second starts afresh
		out = r.spawn(r.command("demo", "--duration", "200ms", "--dir", dir)).exit(0)
	}
	require.Empty(t, out.stderr)
	require.Contains(t, out.stdout, "order_id")
	rows := regexp.MustCompile(`Sent \d+ records: (\d+) are rows`).FindStringSubmatch(out.stdout)
	require.NotNil(t, rows)
	all := r.spawn(r.command("scan", "--json", "-c", dir+"/ingest.yaml")).exit(0).stdout
	require.Len(t, regexp.MustCompile(`(?m)^\{`).FindAllString(all, -1), parse[int](r, rows[1]))

	commands := regexp.MustCompile(`(?m)^  ingest scan .*$`).FindAllString(out.stdout, -1)
	require.Len(t, commands, 2)
	for i, shows := range []string{"placed_at", "to be agreed"} {
		shell := exec.Command("sh", "-c", commands[i])
		shell.Env = append(os.Environ(), "PATH="+filepath.Dir(binary()))
		require.Contains(t, r.spawn(shell).exit(0).stdout, shows)
	}
}

func TestDemoLeavesOtherFilesAlone(t *testing.T) {
	r := newRig(t)
	r.configure("orders")
	require.NoError(t, os.Mkdir(filepath.Join(r.dir, "warehouse"), 0o700))
	before := r.disk()
	require.Contains(t, r.run(1, "demo --dir .").stderr, "choose another directory")
	require.Equal(t, before, r.disk())
}

func TestUntilCaughtUp(t *testing.T) {
	r := newRig(t)
	r.configure("orders"+seldom, "clicks")
	r.produce("orders", 0, 1200)
	r.send("not JSON")
	r.produce("clicks", 0, 5)
	out := r.run(0, "run --until-caught-up")
	require.Regexp(t, `^TABLE ROWS DEAD LETTERS .*\nshop.orders 1,200 1 0 .*\nshop.clicks 5 0 0 .*\nCommitted 1,205 rows in .*\n$`, squeeze(out.stdout))
	require.Contains(t, out.stderr, "created the table")
	require.NotContains(t, out.stderr, "\r", "a progress bar belongs on a terminal only")

	r.produce("clicks", 5, 8)
	out = r.run(0, "run --until-caught-up --json --log-level error")
	require.Equal(t, []figures{{Table: "shop.orders", State: "stopped"}, {Table: "shop.clicks", State: "stopped", Rows: 3, Snapshots: 1}}, r.tables(out.stdout))
	require.Empty(t, out.stderr)
	r.holds("shop.orders", 0, 1200)
	r.holds("shop.clicks", 0, 8)

	r.produce("orders", 1200, 1204)
	require.Regexp(t, `\nshop.orders 4 \d+h\S+ 2020-01-01T00:19:59Z 1,200 `, squeeze(r.run(0, "status").stdout))
	status := r.tables(r.run(0, "status --json --table shop.orders").stdout)
	require.Len(t, status, 1)
	require.Equal(t, []int{4, 1200, 1}, []int{status[0].Lag, status[0].Rows, status[0].DeadLetters})
}

func TestNoConfigFile(t *testing.T) {
	r := newRig(t)
	r.produce("orders", 0, 10)
	flags := " --brokers " + r.broker.Addr + " --topic orders"
	require.Contains(t, r.run(0, "status"+flags).stdout, "not created yet")
	require.Contains(t, r.run(1, "scan --table default.orders").stderr, "no table default.orders")
	require.Len(t, r.disk(), 1, "looking creates nothing")

	r.run(0, "run --until-caught-up"+flags)
	r.holds("default.orders", 0, 10)
	require.Regexp(t, `^(\{.*\}\n){3}$`, r.run(0, "scan --table default.orders --limit 3 --json").stdout)
	require.Contains(t, r.run(0, "scan --table default.orders").stdout, "_kafka_offset")
	require.Contains(t, squeeze(r.run(0, "status"+flags).stdout), "\ndefault.orders 0 0s 2020-01-01T00:00:08Z 10 ")
	require.Contains(t, r.run(0, "offsets set --to earliest --yes"+flags).stdout, "Moved default.orders")
}

// buffering starts a daemon whose first table, shop.orders, has read the ids
// [0, 10) and is not due to commit them.
func (r *rig) buffering(more ...string) *process {
	r.configure(append([]string{"orders" + seldom}, more...)...)
	r.produce("orders", 0, 10)
	fetched := r.watchFetches("orders", 5)
	p := r.start("run")
	p.await("a fetch past the records", fetched)
	return p
}

func TestIntervalsAndSIGTERM(t *testing.T) {
	r := newRig(t)
	r.produce("clicks", 0, 4)
	p := r.buffering("clicks" + often)
	for rows := 4; rows <= 12; rows += 4 {
		p.awaitRows(1, rows)
		r.produce("clicks", rows, rows+4)
	}
	p.awaitRows(1, 16)
	require.GreaterOrEqual(t, p.progress(1).Snapshots, 4)
	require.Equal(t, figures{Table: "shop.orders", State: "running"}, p.progress(0))

	p.signal(syscall.SIGTERM)
	require.Contains(t, squeeze(p.exit(0).stdout), "\nshop.orders 10 ")
	r.holds("shop.orders", 0, 10)
	r.holds("shop.clicks", 0, 16)
}

func TestSecondSignalAborts(t *testing.T) {
	r := newRig(t)
	p := r.buffering()
	// A file in the directory's place fails every commit.
	metadata := must(filepath.Glob(filepath.Join(r.dir, "warehouse/*/orders/metadata")))[0]
	require.NoError(t, os.Rename(metadata, metadata+".away"))
	require.NoError(t, os.WriteFile(metadata, nil, 0o600))
	p.signal(syscall.SIGTERM)
	p.awaitLog("retrying")
	p.signal(os.Interrupt)
	require.Contains(t, p.exit(1).stderr, "ingest: table shop.orders")

	require.NoError(t, os.Remove(metadata))
	require.NoError(t, os.Rename(metadata+".away", metadata))
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 10)
}

func TestSIGKILL(t *testing.T) {
	r := newRig(t)
	r.configure("orders" + often)
	sent := 0
	for round := range 4 {
		p := r.start("run")
		p.await("commits", func() bool {
			r.produce("orders", sent, sent+10)
			sent += 10
			return p.progress(0).Snapshots > round
		})
		p.signal(os.Kill)
		p.exit(-1)
	}
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, sent)
}

func TestHaltStopsOneTableUntilItsOffsetsAreSet(t *testing.T) {
	r := newRig(t)
	r.configure("orders"+often, "clicks"+often)
	r.produce("orders", 0, 10)
	r.run(0, "run --until-caught-up --table shop.orders")
	r.produce("orders", 10, 20)
	require.NoError(t, r.broker.DeleteRecords("orders", 0, 8))
	require.NoError(t, r.broker.DeleteRecords("orders", 1, 8))

	const lost = `partition 0: offsets 5-7 were deleted`
	require.Contains(t, r.run(1, "run --until-caught-up").stderr, lost)
	require.Contains(t, r.run(0, "status").stdout, lost)
	require.Contains(t, r.run(1, "check").stdout, lost)

	p := r.start("run")
	p.awaitLog("table halted.*--accept-loss")
	r.produce("clicks", 0, 6)
	p.awaitRows(1, 6)
	require.Equal(t, "halted", p.progress(0).State)
	for _, path := range []string{"/healthz", "/readyz"} {
		status, _ := p.get(path)
		require.Equal(t, http.StatusOK, status)
	}

	require.Contains(t, r.run(1, "offsets set --table shop.orders --accept-loss --partition 7").stderr, lost)
	out := r.run(0, "offsets set --table shop.orders --accept-loss --yes").stdout
	require.Contains(t, squeeze(out), "\norders 0 5 8 3 0\norders 1 5 8 3 0\nLost: ")
	p.awaitRows(0, 4)
	p.signal(syscall.SIGTERM)
	p.exit(0)
	r.holds("shop.orders", 0, 10, 16, 20)
}
