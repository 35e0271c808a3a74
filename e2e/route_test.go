package e2e

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit/tabletest"
)

// configureEntries writes a config whose entries read orders, and commit often.
func (r *rig) configureEntries(entries ...string) {
	r.writeConfig(fmt.Sprintf("kafka: {brokers: [%q], session_timeout: 2s}\nhttp: {listen: '127.0.0.1:0'}\nstate_dir: 'state${MEMBER:-}'\n"+
		"defaults: {topics: [orders], checkpoint: {interval: 100ms}}\ntables: [{%s}]\n", r.broker.Addr, strings.Join(entries, "}, {")))
}

// byKind is an entry for configureEntries, to which settings may be added.
const byKind = "name: 'shop.{route}', route: kind"

// sendKind sends the ids [from, to) with that kind to partition 0.
func (r *rig) sendKind(kind string, from, to int) {
	for id := from; id < to; id++ {
		r.send(fmt.Sprintf(`{"id":%d,"kind":%q}`, id, kind))
	}
}

// with lends a table, and then closes the catalog, so that the binary alone has its database open.
func (r *rig) with(name string, use func(*tabletest.Table)) {
	cat := r.catalog()
	defer cat.Close()
	use(cat.Table(name))
}

func (r *rig) snapshotOf(name string) (id int64) {
	r.with(name, func(t *tabletest.Table) { id = t.SnapshotID() })
	return id
}

// dropTable drops and purges a table of shop, as another engine would.
func (r *rig) dropTable(name string) {
	db := must(sql.Open("sqlite", filepath.Join(r.dir, "warehouse/catalog.db?_pragma=busy_timeout(60000)")))
	defer db.Close()
	require.EqualValues(r, 1, must(must(db.Exec("DELETE FROM iceberg_tables WHERE table_name = ?", name)).RowsAffected()))
	require.NoError(r, os.RemoveAll(filepath.Join(r.dir, "warehouse/shop.db", name)))
}

// reasons returns the reasons of a table's dead letters by offset.
func (r *rig) reasons(table string) map[int]string {
	reasons := map[int]string{}
	for _, line := range r.scan(table + "_dlq") {
		letter := parse[struct {
			Offset int `json:"_kafka_offset"`
			Reason string
		}](r, line)
		require.NotContains(r, reasons, letter.Offset, "a doubled dead letter")
		reasons[letter.Offset] = letter.Reason
	}
	return reasons
}

// of returns a table's figures, which are empty until the process runs that table.
func (p *process) of(table string) figures {
	_, body := p.get("/api/status")
	for _, f := range p.tables(body) {
		if f.Table == table {
			return f
		}
	}
	return figures{}
}

// awaitIn is awaitRows for a table that may not have appeared yet.
func (p *process) awaitIn(table string, rows int) {
	p.Helper()
	p.await(fmt.Sprint(rows, " rows in ", table), func() bool { return p.of(table).Rows >= rows })
}

func (p *process) stop(status int) result {
	p.Helper()
	p.signal(syscall.SIGTERM)
	return p.exit(status)
}

func TestRoutedTablesAppearWithTheirOwnSchemas(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind + ", kafka_columns: []")
	r.send(`{"id":0,"kind":"placed","total":1.5}`)
	daemon := r.start("run")
	daemon.awaitIn("shop.placed", 1)
	r.send(`{"id":1,"kind":"Sent.Out","total":"two boxes","by":"van"}`, `{"id":2,"kind":"placed","total":3}`)
	daemon.awaitIn("shop.sent_out", 1)
	daemon.awaitIn("shop.placed", 2)
	daemon.stop(0)

	require.ElementsMatch(t, []string{`{"id":0,"kind":"placed","total":1.5}`, `{"id":2,"kind":"placed","total":3}`}, r.scan("shop.placed"))
	require.Equal(t, []string{`{"id":1,"kind":"Sent.Out","total":"two boxes","by":"van"}`}, r.scan("shop.sent_out"))
	r.with("shop.sent_out", func(table *tabletest.Table) { require.Equal(t, "Sent.Out", table.Meta().Properties()["ingest.route"]) })
}

func TestRoutesWithoutATableAreDeadLetters(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind + ", max_tables: 3")
	want := map[int]string{}
	for offset, c := range []struct{ kind, reason string }{
		{`"a-b"`, ""}, {`null`, "no_route"}, {`""`, "bad_route"}, {`"../.."`, "bad_route"}, {`"../up"`, ""}, {`"a.b"`, "bad_route"},
		{`"A-B"`, "bad_route"}, {`"a-b_dlq"`, "bad_route"}, {`"ingest_routes"`, "bad_route"}, {`"` + strings.Repeat("x", 300) + `"`, "bad_route"},
		{`"c"`, ""}, {`"d"`, "too_many_tables"}, {`"unfinished`, "invalid_json"}, {`"a-b"`, ""},
	} {
		if r.send(fmt.Sprintf(`{"id":%d,"kind":%s}`, offset, c.kind)); c.reason != "" {
			want[offset] = c.reason
		}
	}
	r.run(0, "run --until-caught-up")
	require.Equal(t, want, r.reasons("shop.ingest_routes"))

	// The limit and the owner of a name outlast a restart.
	r.sendKind("d", 14, 15)
	r.sendKind("a.b", 15, 16)
	r.run(0, "run --until-caught-up")
	want[14], want[15] = "too_many_tables", "bad_route"

	// A table that is allowed later does not get the records that are dead letters already.
	r.configureEntries(byKind + ", max_tables: 4")
	r.sendKind("d", 16, 17)
	r.run(0, "run --until-caught-up")
	require.Equal(t, want, r.reasons("shop.ingest_routes"))
	r.holds("shop.a_b", 0, 1, 13, 14)
	r.holds("shop.___up", 4, 5)
	r.holds("shop.c", 10, 11)
	r.holds("shop.d", 16, 17)
	var dirs []string
	for _, dir := range must(filepath.Glob(filepath.Join(r.dir, "warehouse/*/*"))) {
		dirs = append(dirs, strings.TrimPrefix(dir, filepath.Join(r.dir, "warehouse/shop.db")+"/"))
	}
	require.ElementsMatch(t, []string{"a_b", "___up", "c", "d", "ingest_routes", "ingest_routes_dlq"}, dirs)
}

func TestAnIdleRoutedTableOutlastsRetention(t *testing.T) {
	r, sent := newCountedRig(t)
	r.configureEntries(byKind)
	r.sendKind("rare", 0, 1)
	r.run(0, "run --until-caught-up")
	idle := r.snapshotOf("shop.rare")

	size := r.sendBulk(1, 201, func(int) string { return "common" })
	r.run(0, "run --until-caught-up")
	require.Equal(t, idle, r.snapshotOf("shop.rare"))

	r.forget(0, 20)
	sent.Store(0)
	daemon := r.start("run")
	r.sendKind("common", 201, 202)
	daemon.awaitIn("shop.common", 1)
	require.Equal(t, idle, r.snapshotOf("shop.rare"))
	r.sendKind("rare", 202, 203)
	daemon.awaitIn("shop.rare", 1)
	require.NotContains(t, daemon.stop(0).stderr, "halted")
	require.Less(t, sent.Load(), size/2, "records were read again")
	r.holds("shop.rare", 0, 1, 202, 203)
	r.holds("shop.common", 1, 202)
}

func TestRoutedTablesThatAreRolledBackOrDropped(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind)
	sendEach := func(from int) {
		for i, kind := range []string{"rolled", "dropped", "kept"} {
			r.sendKind(kind, from+2*i, from+2*i+2)
		}
		r.run(0, "run --until-caught-up")
	}
	sendEach(0)
	early, router := r.snapshotOf("shop.rolled"), r.snapshotOf("shop.ingest_routes")
	sendEach(10)
	kept := r.snapshotOf("shop.kept")

	r.with("shop.rolled", func(table *tabletest.Table) { table.RollBack(early) })
	r.dropTable("dropped")
	r.holds("shop.rolled", 0, 2)
	r.forget(0, 3)
	exact := func() {
		r.run(0, "run --until-caught-up")
		r.holds("shop.rolled", 0, 2, 10, 12)
		r.holds("shop.dropped", 3, 4, 12, 14) // what Kafka still has
		require.Equal(t, kept, r.snapshotOf("shop.kept"))
	}
	exact()

	// The router reads again, and its tables skip what they have.
	r.with("shop.ingest_routes", func(table *tabletest.Table) { table.RollBack(router) })
	exact()
}

func TestAHaltedRoutedTableHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind + ", on_error: halt, schema: {level: long}")
	r.sendKind("sick", 0, 1)
	r.send(`{"id":1,"kind":"sick","level":"high"}`)
	daemon := r.start("run")
	daemon.await("the halt", func() bool { return daemon.of("shop.sick").State == "halted" })
	for round, kind := range []string{"well", "new"} {
		r.sendKind("sick", 2+round, 3+round)
		r.sendKind(kind, 10, 12)
		daemon.awaitIn("shop."+kind, 2)
	}
	require.Contains(t, daemon.stop(1).stderr, "shop.sick")

	// The router has long passed its records.
	r.configureEntries(byKind + ", on_error: halt, drop: [level]")
	r.run(0, "run --until-caught-up")
	r.holds("shop.sick", 0, 4)
	r.holds("shop.well", 10, 12)
	r.holds("shop.new", 10, 12)
}

func TestRoutedTablesMissNothingThatAHaltedRouterRoutesLater(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind + ", on_error: halt")
	r.sendKind("other", 0, 2)
	r.run(0, "run --until-caught-up")
	r.send(`{"id":2}`)
	r.sendKind("other", 3, 5)
	require.Contains(t, r.run(1, "run --until-caught-up").stderr, "shop.ingest_routes")

	r.configureEntries(`name: 'shop.{route}', route: "coalesce(kind, 'other')", on_error: halt`)
	r.run(0, "run --until-caught-up")
	r.holds("shop.other", 0, 5)
}

// countedListener adds up the bytes that a broker sends to its clients.
type countedListener struct {
	net.Listener
	sent *atomic.Int64
}

func (l countedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countedConn{conn, l.sent}, err
}

type countedConn struct {
	net.Conn
	sent *atomic.Int64
}

func (c countedConn) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func newCountedRig(t *testing.T) (*rig, *atomic.Int64) {
	sent := new(atomic.Int64)
	return newRig(t, kfake.ListenFn(func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		return countedListener{listener, sent}, err
	})), sent
}

// sendBulk sends the ids [from, to) to both partitions. Their keys do not compress, and outweigh all else that the broker
// has to say. It returns the size of those.
func (r *rig) sendBulk(from, to int, kind func(id int) string) (size int64) {
	noise := rand.NewChaCha8([32]byte{})
	for id := from; id < to; id++ {
		key := make([]byte, 10_000)
		size += int64(must(noise.Read(key)))
		r.broker.Produce(&kgo.Record{Topic: "orders", Partition: int32(id % 2), Key: key, Value: fmt.Appendf(nil, `{"id":%d,"kind":%q}`, id, kind(id))})
	}
	return size
}

func TestTwentyTablesFetchEachByteOnce(t *testing.T) {
	t.Parallel()
	const tables, each = 20, 10
	kind := func(id int) string { return fmt.Sprint("k", id/each%tables) }
	var filters []string
	for n := range tables {
		filters = append(filters, fmt.Sprintf(`name: shop.k%d, where: "kind = 'k%[1]d'"`, n))
	}
	for name, entries := range map[string][]string{"route": {byKind}, "where": filters} {
		t.Run(name, func(t *testing.T) {
			r, sent := newCountedRig(t)
			r.configureEntries(entries...)
			// New tables first read a sample, which here is the whole topic. In the second round they resume.
			for round, most := range []float64{2.5, 1.5} {
				size := r.sendBulk(round*tables*each, (round+1)*tables*each, kind)
				sent.Store(0)
				r.run(0, "run --until-caught-up")
				require.Greater(t, sent.Load(), size)
				require.Less(t, float64(sent.Load())/float64(size), most, "times fetched in round %d", round)
			}
			for n := range tables {
				r.holds(fmt.Sprint("shop.k", n), n*each, (n+1)*each, (tables+n)*each, (tables+n+1)*each)
			}
		})
	}
}

// Were the tables to read on, the record would be behind them once the route is mended.
func TestRoutedTablesStopWhereTheirRouterHalts(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind + ", on_error: halt")
	r.sendKind("a", 0, 2)
	r.send(`{"id":2}`)
	r.sendKind("a", 3, 5)
	r.start("run --until-caught-up").exit(1)
	require.Len(t, r.scan("shop.a"), 2)

	r.configureEntries(`name: 'shop.{route}', route: "coalesce(kind, 'a')", on_error: halt`)
	r.start("run --until-caught-up").exit(0)
	require.Len(t, r.scan("shop.a"), 5)
}

func TestTheRouteChangesOnlyWhereAllItsTablesStand(t *testing.T) {
	r := newRig(t)
	run := func(route string, status int) result {
		r.configureEntries("name: 'shop.{route}', route: " + route)
		return r.start("run --until-caught-up").exit(status)
	}
	r.sendKind("a", 0, 2)
	run("kind", 0)
	first := r.snapshotOf("shop.a")
	r.sendKind("a", 2, 4)
	run("kind", 0)
	r.with("shop.a", func(table *tabletest.Table) { table.RollBack(first) })

	const changed = `"kind || '2'"`
	require.Contains(t, run(changed, 1).stderr, "once with the earlier settings")
	run("kind", 0)
	r.sendKind("a", 4, 5)
	run(changed, 0)
	require.Len(t, r.scan("shop.a"), 4)
	require.Len(t, r.scan("shop.a2"), 1)
}
