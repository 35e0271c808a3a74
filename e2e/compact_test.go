package e2e

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"ingest/internal/testkit"
)

type census struct {
	DataFiles        int `json:"data_files"`
	Bytes, Snapshots int
}

// compacted is a table in the JSON of compact.
type compacted struct {
	Table, Error  string
	Before, After census
	Rewrites      []struct{ Files, Bytes, Rows int }
	Expired       int `json:"expired_snapshots"`
	Deleted       int `json:"deleted_files"`
}

func (r *rig) compacted(text string) []compacted {
	return parse[struct{ Tables []compacted }](r, text).Tables
}

func (r *rig) compact(flags string) compacted {
	r.Helper()
	return r.compacted(r.run(0, "compact --json --table shop.orders "+flags).stdout)[0]
}

// land commits the ids [from, to) of orders, step at a time.
func (r *rig) land(from, to, step int) {
	for ; from < to; from += step {
		r.produce("orders", from, from+step)
		r.run(0, "run --until-caught-up --table shop.orders")
	}
}

func (r *rig) dataFiles() (count int) {
	for path := range r.disk() {
		if strings.HasSuffix(path, ".parquet") {
			count++
		}
	}
	return count
}

// onlyByHand is a setting for configure.
const onlyByHand = ", compaction: {enabled: false}"

func TestCompact(t *testing.T) {
	r := newRig(t)
	r.configure("orders" + onlyByHand + ", retention: {snapshots: 2}")
	r.land(0, 30, 10)

	before := r.disk()
	plan := r.compact("--dry-run")
	require.Equal(t, 3, plan.Before.DataFiles)
	require.Equal(t, []struct{ Files, Bytes, Rows int }{{3, plan.Before.Bytes, 30}}, plan.Rewrites)
	require.Regexp(t, `\n \(all\) 3 .* 30 (?s:.*)Would rewrite 3 files`, squeeze(r.run(0, "compact --dry-run").stdout))
	require.Equal(t, before, r.disk(), "a dry run changes nothing")

	out := r.run(0, "compact")
	require.Regexp(t, `^shop.orders\n DATA FILES .*\n before 3 0 [\d.]+ ?\w*B .*\n after 1 0 [\d.]+ ?\w*B .*\n Rewrote 3 files `, squeeze(out.stdout))
	require.NotContains(t, out.stderr, "\r", "a progress bar belongs on a terminal only")
	r.holds("shop.orders", 0, 30)

	again := r.compact("--full")
	require.Empty(t, again.Rewrites)
	require.Equal(t, again.Before, again.After)
	require.Equal(t, 1, again.After.DataFiles)
	require.Equal(t, 2, again.After.Snapshots)
	require.Less(t, again.After.Bytes, plan.Before.Bytes)

	r.land(30, 40, 10)
	r.holds("shop.orders", 0, 40)
}

func TestCompactShowsProgressAndStopsOnASignal(t *testing.T) {
	r := newRig(t)
	r.configure("orders")
	r.land(0, 20, 10)
	// A locked catalog keeps the pass from ending.
	db := must(sql.Open("sqlite", filepath.Join(r.dir, "warehouse/catalog.db")+"?_txlock=immediate"))
	defer db.Close()
	lock := must(db.Begin())

	p := r.start("compact")
	p.awaitLog("compacting read=20 of=20")
	p.signal(syscall.SIGTERM)
	require.Contains(t, p.exit(1).stderr, "stopped before the end")

	require.NoError(t, lock.Rollback())
	require.Equal(t, 1, r.compact("").After.DataFiles)
	r.holds("shop.orders", 0, 20)
}

func TestCompactNeedsNoKafka(t *testing.T) {
	r := newRig(t)
	r.configure("orders")
	r.land(0, 20, 10)
	r.broker.Close()
	require.Len(t, r.compact("--dry-run").Rewrites, 1)

	r.writeConfig("catalog: {warehouse: ./warehouse}\n")
	require.Equal(t, 1, r.compact("").After.DataFiles)
	r.configure("orders")
	require.Empty(t, r.compact("").Rewrites)
	r.holds("shop.orders", 0, 20)
}

func TestCompactDeletesFilesAfterTheGracePeriod(t *testing.T) {
	r := newRig(t)
	r.configure("orders, retention: {snapshots: 1}")
	r.land(0, 30, 10)
	require.Equal(t, 1, r.compact("").After.Snapshots)
	require.Zero(t, r.compact("").Deleted)
	require.Equal(t, 4, r.dataFiles())

	r.configure("orders, retention: {snapshots: 1, file_grace: 1s}")
	for limit := time.Now().Add(testkit.Patience); r.dataFiles() > 1; r.compact("") {
		require.True(t, time.Now().Before(limit), "gave up waiting for files to be deleted")
	}
	r.holds("shop.orders", 0, 30)
}

func TestCompactExitStatuses(t *testing.T) {
	r := newRig(t)
	require.Contains(t, r.run(2, "compact -c absent.yaml").stderr, "absent.yaml")
	r.configure("orders, retention: {file_grace: 10ms}")
	require.Contains(t, r.run(2, "compact").stderr, "file_grace")

	r.configure("orders", "clicks")
	r.run(2, "compact --no-such-flag")
	for id := range 2 {
		r.produce("orders", id, id+1)
		r.produce("clicks", id, id+1)
		r.run(0, "run --until-caught-up")
	}
	require.Contains(t, r.run(1, "compact --table shop.absent").stderr, "shop.absent")

	// One table's failure leaves it as it was, and does not stop the next.
	file := must(filepath.Glob(filepath.Join(r.dir, "warehouse/*/orders/data/*.parquet")))[0]
	require.NoError(t, os.Rename(file, file+".away"))
	tables := r.compacted(r.run(1, "compact --json").stdout)
	require.Contains(t, tables[0].Error, filepath.Base(file))
	require.Empty(t, tables[1].Error)
	require.Equal(t, 1, tables[1].After.DataFiles)
	require.NoError(t, os.Rename(file+".away", file))
	r.holds("shop.orders", 0, 2)
}

func TestTheDaemonCompacts(t *testing.T) {
	r := newRig(t)
	r.configure("orders" + often + ", retention: {snapshots: 8}")
	daemon := r.start("run")
	const commits = 36 // two looks, since the first finds too few files
	for id := range commits {
		r.produce("orders", id, id+1)
		daemon.awaitRows(0, id+1)
	}
	daemon.await("fewer files and snapshots", func() bool {
		now := r.compact("--dry-run").Before
		return now.DataFiles < commits/2 && now.Snapshots < commits*2/3
	})
	daemon.signal(syscall.SIGTERM)
	daemon.exit(0)
	r.holds("shop.orders", 0, commits)
}
