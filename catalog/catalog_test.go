package catalog

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/testkit"
)

func eachCatalog(t *testing.T, test func(*testing.T, Config)) {
	t.Run("sqlite", func(t *testing.T) { test(t, Config{Warehouse: t.TempDir() + "/a b%zz", PackSnapshots: true}) })
	t.Run("rest", func(t *testing.T) {
		test(t, Config{Type: "rest", URI: newFakeREST(t, t.TempDir()).url + "/", PackSnapshots: true})
	})
	t.Run("glue", func(t *testing.T) {
		_, cfg := newFakeGlue(t)
		cfg.PackSnapshots = true
		test(t, cfg)
	})
}

func TestCreate(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		c := open(t, cfg)
		check(t, c.Ping(t.Context()))
		tbl := c.Table("shop.new orders+%")
		_, err := tbl.Load(t.Context())
		wantError(t, err, ErrNoTable)

		def := orders()
		def.FormatVersion, def.Properties = 3, map[string]string{"owner": "sales"}
		meta := testkit.Must(tbl.Create(t.Context(), def))
		if p := meta.Properties(); meta.Version() != 3 || p["owner"] != "sales" || p[table.ParquetCompressionKey] != "zstd" {
			t.Errorf("version %d, properties %v", meta.Version(), p)
		}
		stored := testkit.Must(open(t, cfg).Table("shop.new orders+%").Load(t.Context()))
		if !stored.CurrentSchema().Equals(meta.CurrentSchema()) || stored.LastColumnID() != 10 {
			t.Errorf("Create returned %s\nbut stored %s", meta.CurrentSchema(), stored.CurrentSchema())
		}
		spec := stored.PartitionSpec()
		if name, _ := stored.CurrentSchema().FindColumnName(spec.Field(1).SourceID()); name != "buyer.city" {
			t.Errorf("after renumbering, the partition's source is %q", name)
		}
		if again := testkit.Must(open(t, cfg).Table("shop.new orders+%").Create(t.Context(), orders())); again.TableUUID() != meta.TableUUID() {
			t.Error("a second Create replaced the table")
		}
	})
}

func TestStaleParentIsRefused(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		ours, theirs := open(t, cfg).Table("shop.orders"), open(t, cfg).Table("shop.orders")
		def := orders()
		def.Properties = map[string]string{"commit.retry.num-retries": "10"}
		base := testkit.Must(ours.Create(t.Context(), def))
		won := testkit.Must(commitOn(t, theirs, base))
		_, err := commitOn(t, ours, base)
		wantError(t, err, table.ErrCommitFailed)
		wantRetriable(t, err)
		if got := testkit.Must(ours.Load(t.Context())).Snapshots(); len(got) != 1 || got[0].SnapshotID != won.CurrentSnapshot().SnapshotID {
			t.Fatalf("snapshots: %v", got)
		}
	})
}

func TestCommitErrorsAreClassed(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		c := open(t, cfg)
		tbl := c.Table("shop.orders")
		base := testkit.Must(commitOn(t, tbl, testkit.Must(tbl.Create(t.Context(), orders()))))

		// Another branch takes the sequence number while main stands still.
		reqs, updates := appendTo(base)
		audit := *base.CurrentSnapshot()
		audit.SnapshotID, audit.SequenceNumber = 7, base.LastSequenceNumber()+1
		testkit.Must(tbl.Commit(t.Context(), nil, []table.Update{table.NewAddSnapshotUpdate(&audit)}))
		_, err := tbl.Commit(t.Context(), reqs, updates)
		wantRetriable(t, err)
		wantError(t, err, table.ErrCommitFailed)

		_, err = tbl.Commit(t.Context(), nil, []table.Update{table.NewSetCurrentSchemaUpdate(42)})
		wantError(t, err, ErrRefused)
		_, err = c.Table("shop.dropped").Commit(t.Context(), nil, updates)
		wantError(t, err, ErrNoTable)
		_, err = c.Table("orders").Load(t.Context())
		wantError(t, err, ErrRefused)
	})
}

func TestRivalsLoseNoCommit(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		const rivals, each = 4, 5
		var wg sync.WaitGroup
		for range rivals {
			tbl := open(t, cfg).Table("shop.orders")
			wg.Go(func() {
				for won := 0; won < each; {
					base, err := tbl.Create(t.Context(), orders())
					if err == nil {
						_, err = commitOn(t, tbl, base)
					}
					if err == nil {
						won++
					} else if !errors.Is(err, table.ErrCommitFailed) {
						t.Error(err)
						return
					}
				}
			})
		}
		wg.Wait()
		if got := len(testkit.Must(open(t, cfg).Table("shop.orders").Load(t.Context())).Snapshots()); got != rivals*each {
			t.Fatalf("%d commits succeeded, but the table has %d", rivals*each, got)
		}
	})
}

func TestEvolve(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		tbl := open(t, cfg).Table("shop.orders")
		base := testkit.Must(tbl.Create(t.Context(), orders()))
		fields := base.CurrentSchema().Fields()
		with := func(id int, name string) *iceberg.Schema {
			return iceberg.NewSchema(0, append(slices.Clone(fields), column(id, name, iceberg.PrimitiveTypes.String))...)
		}
		id := base.LastColumnID() + 1
		next := testkit.Must(tbl.Evolve(t.Context(), base, with(id, "note")))
		if name, _ := next.CurrentSchema().FindColumnName(id); name != "note" || next.LastColumnID() != id {
			t.Fatalf("schema: %s", next.CurrentSchema())
		}
		_, err := tbl.Evolve(t.Context(), base, with(id, "rival"))
		wantError(t, err, table.ErrCommitFailed)

		// With the column dropped, the schema ID is base's again, but the field ID stays used.
		dropped := testkit.Must(tbl.Evolve(t.Context(), next, base.CurrentSchema()))
		_, err = tbl.Evolve(t.Context(), base, with(id, "rival"))
		wantError(t, err, table.ErrCommitFailed)
		_, err = tbl.Evolve(t.Context(), dropped, with(id, "rival"))
		wantError(t, err, ErrRefused)
	})
}

func TestWrongConfig(t *testing.T) {
	type props = map[string]string
	for _, c := range []struct {
		cfg  Config
		want string
	}{
		{Config{Type: "hive"}, "use sql, rest or glue"},
		{Config{URI: "sqlite://catalog.db"}, "sqlite:///relative"},
		{Config{URI: "mysql://me:hunter2@127.0.0.1/db"}, "postgresql://"},
		{Config{URI: "postgresql://me:hunter2%@127.0.0.1/db"}, "percent-encode"},
		{Config{URI: "postgresql://me:12/hunter2@127.0.0.1/db"}, "percent-encode"},
		{Config{Warehouse: "s3://lake"}, "needs a uri"},
		{Config{Warehouse: "s3://me:hunter2@lake"}, "catalog properties"},
		{Config{Warehouse: "hdfs://lake"}, "unknown scheme"},
		{Config{Type: "rest", URI: "me:hunter2@127.0.0.1"}, "https://HOST"},
		{Config{URI: "http://127.0.0.1", Properties: props{"header.X-Key": "hunter2\nX: y"}}, "one line"},
		{Config{Properties: props{"s3.endpoint": "127.0.0.1:9000"}}, "https://HOST"},
		{Config{Properties: props{"s3.secret-access-key": "hunter2"}}, "s3.access-key-id"},
	} {
		_, err := Open(t.Context(), c.cfg)
		wantHidden(t, err, "hunter2")
		if !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %q, want %q in it", c.cfg, err, c.want)
		}
	}
}

func TestGlue(t *testing.T) {
	f, cfg := newFakeGlue(t)
	tbl := open(t, cfg).Table("shop.orders")
	meta := testkit.Must(tbl.Create(t.Context(), orders()))
	locked := func(op func()) {
		f.mu.Lock()
		defer f.mu.Unlock()
		op()
	}
	locked(func() { f.refuse, f.tables["orders"]["Description"] = "ThrottlingException", "by hand" })
	_, err := commitOn(t, tbl, meta)
	wantRetriable(t, err)
	locked(func() {
		if f.refuse = "InvalidInputException"; f.updates != 1 {
			t.Errorf("one Commit made %d attempts", f.updates)
		}
	})
	_, err = commitOn(t, tbl, meta)
	wantError(t, err, ErrRefused)

	locked(func() { f.refuse = "" })
	for range 5 {
		meta = testkit.Must(commitOn(t, tbl, meta))
	}
	locked(func() {
		entry := fmt.Sprint(f.tables["orders"])
		if f.archived > 0 || !strings.Contains(entry, "by hand") || !strings.Contains(entry, "array<struct<sku:string>>") {
			t.Errorf("%d versions archived; entry: %s", f.archived, entry)
		}
	})
}

func BenchmarkWith300Snapshots(b *testing.B) {
	for name, cfg := range map[string]Config{"sqlite": {Warehouse: b.TempDir()}, "rest": {URI: newFakeREST(b, b.TempDir()).url}} {
		tbl := open(b, cfg).Table("shop.orders")
		meta := testkit.Must(tbl.Create(b.Context(), orders()))
		var history []table.Update
		for range 300 {
			_, updates := appendTo(meta)
			meta, history = testkit.Must(table.UpdateTableMetadata(meta, updates, "")), append(history, updates...)
		}
		meta = testkit.Must(tbl.Commit(b.Context(), nil, history))
		b.Run(name+"/commit", func(b *testing.B) {
			for b.Loop() {
				reqs, updates := appendTo(meta)
				meta = testkit.Must(tbl.Commit(b.Context(), reqs, append(updates, table.NewRemoveSnapshotsUpdate([]int64{meta.Snapshots()[0].SnapshotID}, false))))
			}
		})
		b.Run(name+"/load", func(b *testing.B) {
			for b.Loop() {
				testkit.Must(tbl.Load(b.Context()))
			}
		})
		b.Run(name+"/first-load", func(b *testing.B) {
			for b.Loop() {
				testkit.Must(open(b, cfg).Table("shop.orders").Load(b.Context()))
			}
		})
	}
}
