package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

func listAndDelete(t *testing.T, tbl *Table, root string, put func(name string)) {
	want := map[string]int64{}
	for _, name := range []string{"t/a", "t/.b", "t/data/at=1%3A2/c d", "t/data/e", "t/data/f"} {
		put(name)
		want[root+"/"+name] = 4
	}
	put("t_old/a")
	list := func(dir string) map[string]int64 {
		got := map[string]int64{}
		check(t, tbl.List(t.Context(), dir, func(f File) error {
			if got[f.Location] = f.Size; f.Modified.Unix() < 1e9 {
				t.Errorf("%s was modified at %v", f.Location, f.Modified)
			}
			return nil
		}))
		return got
	}
	for _, dir := range []string{"/t", "/t/"} {
		if got := list(root + dir); !maps.Equal(got, want) {
			t.Fatalf("listed %v, want %v", got, want)
		}
	}
	stop := errors.New("stop")
	wantError(t, tbl.List(t.Context(), root+"/t", func(File) error { return stop }), stop)
	for location := range want {
		check(t, tbl.Delete(t.Context(), location))
		check(t, tbl.Delete(t.Context(), location))
	}
	if left, none := list(root), list(root+"/none"); len(left) != 1 || len(none) != 0 {
		t.Errorf("listed %v and %v, want only t_old/a", left, none)
	}
}

func TestListAndDelete(t *testing.T) {
	eachCloud(t, func(t *testing.T, f *fakeStore) {
		f.objects["t/data/"] = nil
		if f.name == "azure" {
			f.objects["t/data"] = nil
		}
		listAndDelete(t, f.catalog(t, "token-1").Table("shop.orders"), f.root, func(name string) { f.objects[name] = []byte("rows") })
	})
	t.Run("local", func(t *testing.T) {
		root := "file://" + t.TempDir()
		tbl := open(t, Config{Warehouse: root}).Table("shop.orders")
		listAndDelete(t, tbl, root, func(name string) { check(t, tbl.Put(t.Context(), root+"/"+name, []byte("rows"))) })
		wantError(t, open(t, Config{Warehouse: root, ReadOnly: true}).Table("shop.orders").Delete(t.Context(), root+"/t_old/a"), ErrRefused)
		testkit.Must(tbl.Get(t.Context(), root+"/t_old/a"))
	})
}

func TestLoadVersion(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		tbl := open(t, cfg).Table("shop.orders")
		testkit.Must(commitOn(t, tbl, testkit.Must(tbl.Create(t.Context(), orders()))))
		meta, location, err := tbl.LoadVersion(t.Context())
		check(t, err)
		if !Created(meta) {
			t.Error("the table is not marked as created here")
		}
		if cfg.Type == "rest" {
			if want := meta.Location() + "/metadata/current.metadata.json"; location != want {
				t.Errorf("location %q, want %q", location, want)
			}
		} else if !meta.Equals(testkit.Must(table.ParseMetadataBytes(testkit.Must(tbl.Get(t.Context(), location))))) {
			t.Errorf("%s holds other metadata", location)
		}
		if Created(testkit.Must(tbl.Commit(t.Context(), nil, []table.Update{table.NewRemovePropertiesUpdate([]string{createdKey})}))) {
			t.Error("a table without the property counts as created here")
		}
	})
}

func TestRemovalsForOlderServers(t *testing.T) {
	f := newFakeREST(t, t.TempDir())
	f.hook = func(w http.ResponseWriter, r *http.Request) bool {
		body := testkit.Must(io.ReadAll(r.Body))
		r.Body = io.NopCloser(bytes.NewReader(body))
		_, rest, _ := bytes.Cut(body, []byte(`"snapshot-ids":`))
		ids, _, _ := bytes.Cut(rest, []byte("]"))
		several := bytes.Contains(ids, []byte(","))
		if several {
			restFail(w, 500, "IllegalArgumentException", fmt.Sprintf("Invalid set of snapshot ids to remove. Expected one value but received: %s]", ids))
		}
		return several
	}
	tbl := open(t, Config{URI: f.url}).Table("shop.orders")
	meta := testkit.Must(tbl.Create(t.Context(), orders()))
	for range 3 {
		meta = testkit.Must(commitOn(t, tbl, meta))
	}
	old := meta.Snapshots()
	meta = testkit.Must(tbl.Commit(t.Context(), nil, []table.Update{
		table.NewRemoveSnapshotsUpdate([]int64{old[0].SnapshotID, old[1].SnapshotID}, false), table.NewRemovePropertiesUpdate([]string{createdKey}),
	}))
	if len(meta.Snapshots()) != 1 || Created(meta) {
		t.Errorf("%d snapshots are left, with properties %v", len(meta.Snapshots()), meta.Properties())
	}
}

func TestNamespacesAndTablesAreListed(t *testing.T) {
	eachCatalog(t, func(t *testing.T, cfg Config) {
		c := open(t, cfg)
		require.Empty(t, testkit.Must(c.Tables(t.Context(), "shop")))
		for _, name := range []string{"shop.refunds", "shop.orders"} {
			testkit.Must(c.Table(name).Create(t.Context(), orders()))
		}
		require.Equal(t, []string{"shop"}, testkit.Must(c.Namespaces(t.Context(), "")))
		require.Empty(t, testkit.Must(c.Namespaces(t.Context(), "shop")))
		require.Equal(t, []string{"orders", "refunds"}, testkit.Must(c.Tables(t.Context(), "shop")))
		if cfg.Type != "glue" {
			testkit.Must(c.Table("shop.eu.north.stores").Create(t.Context(), orders()))
			require.Equal(t, []string{"north"}, testkit.Must(c.Namespaces(t.Context(), "shop.eu")))
		}
	})
}
