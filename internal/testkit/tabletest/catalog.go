// Package tabletest gives a test a SQLite catalog and a warehouse in a temporary directory.
//
// A Table has two sides. The methods that it shares with *catalog.Table are for the code under test, and pass through the
// catalog's Faults. The others are for the test itself: no fault applies to them, and they fail the test on an error.
package tabletest

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/testkit"
)

// Catalog is a catalog that is closed when the test ends.
type Catalog struct {
	*catalog.Catalog
	// Dir is the warehouse. It holds the catalog's database too.
	Dir    string
	Faults *testkit.Faults

	t testing.TB
}

// New returns an empty catalog.
func New(t testing.TB) *Catalog { return Open(t, testkit.Dir(t)) }

// Open returns the catalog in a warehouse, such as one that the binary wrote. Each call has Faults of its own, so two
// calls can stand for two processes.
func Open(t testing.TB, warehouse string) *Catalog {
	cat := testkit.Must(catalog.Open(t.Context(), catalog.Config{Warehouse: warehouse, PackSnapshots: true}))
	t.Cleanup(func() { require.NoError(t, cat.Close()) })
	return &Catalog{Catalog: cat, Dir: warehouse, Faults: testkit.NewFaults(t), t: t}
}

// Table returns a new handle on a table, which need not exist.
func (c *Catalog) Table(name string) *Table {
	return &Table{Table: c.Catalog.Table(name), Faults: c.Faults, name: name, t: c.t}
}

// Create makes a table. Its default schema is one long column, id.
func (c *Catalog) Create(name string, def catalog.Definition) *Table {
	if def.Schema == nil {
		def.Schema = iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
	}
	t := c.Table(name)
	testkit.Must(t.Table.Create(c.t.Context(), def))
	return t
}

// EachVersion runs test in a parallel subtest for each table format version.
func EachVersion(t *testing.T, test func(t *testing.T, version int)) {
	for _, version := range []int{2, 3} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}
