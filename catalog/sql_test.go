package catalog

import "testing"

func TestSQLite(t *testing.T) {
	dir := t.TempDir() + "/a b%zz"
	tbl := open(t, Config{Warehouse: dir}).Table("shop.orders")
	meta := must(commitOn(t, tbl, must(tbl.Create(t.Context(), orders()))))
	if got := must(open(t, Config{Warehouse: dir}).Table("shop.orders").Load(t.Context())); !got.Equals(meta) {
		t.Fatal("the stored metadata differs")
	}
}
