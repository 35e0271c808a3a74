package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"ingest/internal/testkit"
)

func TestSQLiteLocations(t *testing.T) {
	dir := testkit.Must(filepath.EvalSymlinks(t.TempDir()))
	t.Chdir(dir)
	for _, c := range []struct {
		cfg                 Config
		database, tableRoot string
	}{
		{Config{}, "warehouse/catalog.db", "file://" + dir + "/warehouse"},
		{Config{Warehouse: "a b%20c/"}, "a b%20c/catalog.db", "file://" + dir + "/a b%20c"},
		{Config{Warehouse: "no#1?"}, "no#1?/catalog.db", dir + "/no#1?"},
		{Config{URI: "sqlite:///rel/c.db", Warehouse: "file://" + dir + "/x"}, "rel/c.db", "file://" + dir + "/x"},
		{Config{URI: "sqlite:///" + dir + "/abs.db", Warehouse: "file:" + dir + "/y"}, "abs.db", "file://" + dir + "/y"},
	} {
		meta := testkit.Must(open(t, c.cfg).Table("a.b./c").Create(t.Context(), orders()))
		if want := c.tableRoot + "/a.b.db/_x2Fc"; meta.Location() != want {
			t.Errorf("location %q, want %q", meta.Location(), want)
		}
		testkit.Must(os.Stat(c.database))
		testkit.Must(os.Stat(strings.TrimPrefix(meta.Location(), "file://") + "/metadata"))
	}
}

func TestReadOnlyCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	c := open(t, Config{Warehouse: dir + "/wh", ReadOnly: true})
	check(t, c.Ping(t.Context()))
	tbl := c.Table("shop.orders")
	_, err := tbl.Load(t.Context())
	wantError(t, err, ErrNoTable)
	_, err = tbl.Create(t.Context(), orders())
	wantError(t, err, ErrRefused)
	wantError(t, tbl.Put(t.Context(), dir+"/f", nil), ErrRefused)
	if entries := testkit.Must(os.ReadDir(dir)); len(entries) > 0 {
		t.Fatalf("created %v", entries)
	}

	writer := open(t, Config{Warehouse: dir + "/wh"})
	testkit.Must(writer.Table("shop.orders").Create(t.Context(), orders()))
	check(t, writer.Close())
	testkit.Must(tbl.Load(t.Context()))
	check(t, c.Close())
	if files := testkit.Must(filepath.Glob(dir + "/wh/catalog.db*")); len(files) != 1 {
		t.Fatalf("left %v", files)
	}
}

func TestDeletedDatabaseIsNoticed(t *testing.T) {
	dir := t.TempDir()
	tbl := open(t, Config{Warehouse: dir}).Table("shop.orders")
	meta := testkit.Must(tbl.Create(t.Context(), orders()))
	check(t, os.RemoveAll(dir))
	_, err := commitOn(t, tbl, meta)
	wantError(t, err, ErrNoTable)
}

func TestCatalogTablesWithoutIcebergType(t *testing.T) {
	dir := t.TempDir()
	db := testkit.Must(sql.Open("sqlite", dir+"/catalog.db"))
	defer db.Close()
	for _, statement := range sqlSchema {
		testkit.Must(db.Exec(strings.Replace(statement, "iceberg_type VARCHAR(5),", "", 1)))
	}
	testkit.Must(db.Exec(`INSERT INTO iceberg_namespace_properties VALUES ('default', 'shop', 'location', $1)`, dir+"/elsewhere/"))
	tbl := open(t, Config{Warehouse: dir}).Table("shop.orders")
	testkit.Must(commitOn(t, tbl, testkit.Must(tbl.Create(t.Context(), orders()))))
	var current, previous string
	check(t, db.QueryRow(`SELECT metadata_location, previous_metadata_location FROM iceberg_tables`).Scan(&current, &previous))
	if prefix := dir + "/elsewhere/orders/metadata/0000"; !strings.HasPrefix(current, prefix+"1-") || !strings.HasPrefix(previous, prefix+"0-") {
		t.Fatalf("current %s, previous %s", current, previous)
	}
}

func TestManyTables(t *testing.T) {
	c := open(t, Config{Warehouse: t.TempDir()})
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			tbl := c.Table(fmt.Sprintf("shop.t%d", i))
			meta, err := tbl.Create(t.Context(), orders())
			if err == nil {
				_, err = commitOn(t, tbl, meta)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestChangesThatShareATransactionHaveTheirOwnOutcomes(t *testing.T) {
	cfg := Config{Warehouse: t.TempDir()}
	testkit.Must(open(t, cfg).Table("shop.orders").Create(t.Context(), orders()))
	r, id := open(t, cfg).service.(*metastore).registry.(*sqlRegistry), testkit.Must(parseIdentifier("shop.orders"))
	old := testkit.Must(r.get(t.Context(), id))
	abandoned, abandon := context.WithCancel(t.Context())
	abandon()

	r.queue.running = true // so that all three wait for one transaction
	wantError(t, r.swap(abandoned, id, old, &version{location: "abandoned"}), context.Canceled)
	outcomes := map[string]chan error{"first": make(chan error, 1), "second": make(chan error, 1)}
	for name, outcome := range outcomes {
		go func() { outcome <- r.swap(t.Context(), id, old, &version{location: name}) }()
	}
	for waiting := 0; waiting < 3; runtime.Gosched() {
		r.queue.mu.Lock()
		waiting = len(r.queue.waiting)
		r.queue.mu.Unlock()
	}
	r.drainQueue()

	winner := testkit.Must(r.get(t.Context(), id)).location
	if outcomes[winner] == nil {
		t.Fatalf("the table points at %q", winner)
	}
	for name, outcome := range outcomes {
		wantError(t, <-outcome, map[bool]error{false: errOvertaken}[name == winner])
	}
}

func TestMetadataPropertiesAreHonoured(t *testing.T) {
	dir := t.TempDir()
	def := orders()
	def.Properties = map[string]string{
		"write.metadata.previous-versions-max": "2", "write.metadata.compression-codec": "gzip", "write.metadata.path": dir + "/m",
	}
	tbl := open(t, Config{Warehouse: dir}).Table("shop.orders")
	meta := testkit.Must(tbl.Create(t.Context(), def))
	for range 5 {
		meta = testkit.Must(commitOn(t, tbl, meta))
	}
	stored := testkit.Must(open(t, Config{Warehouse: dir}).Table("shop.orders").Load(t.Context()))
	log, files := slices.Collect(stored.PreviousFiles()), testkit.Must(filepath.Glob(dir+"/m/*.gz.metadata.json"))
	if !stored.Equals(meta) || len(log) != 2 || len(files) != 6 {
		t.Fatalf("log %v, files %v", log, files)
	}
}

func TestPostgresOutage(t *testing.T) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	var wg sync.WaitGroup
	defer wg.Wait()
	defer listener.Close()
	wg.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	})
	for _, scheme := range []string{"postgres", "postgresql", "postgresql+psycopg2", "jdbc:postgresql"} {
		_, err := open(t, Config{URI: fmt.Sprintf("%s://me:hunter2@%s/db", scheme, listener.Addr())}).Table("shop.orders").Load(t.Context())
		wantRetriable(t, err)
		wantHidden(t, err, "hunter2")
	}
}
