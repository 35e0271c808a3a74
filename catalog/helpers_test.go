package catalog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

func open(t testing.TB, cfg Config) *Catalog {
	t.Helper()
	c, err := Open(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func column(id int, name string, typ iceberg.Type) iceberg.NestedField {
	return iceberg.NestedField{ID: id, Name: name, Type: typ}
}

// orders has field IDs that no catalog would assign.
func orders() Definition {
	types := iceberg.PrimitiveTypes
	return Definition{
		Schema: iceberg.NewSchema(0,
			column(90, "id", types.Int64),
			column(80, "buyer", &iceberg.StructType{FieldList: []iceberg.NestedField{column(81, "city", types.String)}}),
			column(70, "lines", &iceberg.ListType{ElementID: 71, Element: &iceberg.StructType{FieldList: []iceberg.NestedField{column(72, "sku", types.String)}}}),
			column(60, "tags", &iceberg.MapType{KeyID: 61, KeyType: types.String, ValueID: 62, ValueType: types.Float64}),
			column(50, "placed_at", types.TimestampTz)),
		PartitionBy: []string{"day(placed_at)", "buyer.city"},
		SortBy:      []string{"id desc"},
	}
}

// appendTo returns a commit of one snapshot on top of base.
func appendTo(base table.Metadata) ([]table.Requirement, []table.Update) {
	var parent *int64
	if s := base.CurrentSnapshot(); s != nil {
		parent = &s.SnapshotID
	}
	id := rand.Int64()
	snapshot := &table.Snapshot{
		SnapshotID: id, ParentSnapshotID: parent, SequenceNumber: base.LastSequenceNumber() + 1,
		TimestampMs:  time.Now().UnixMilli(),
		ManifestList: fmt.Sprintf("%s/metadata/snap-%d.avro", base.Location(), id),
		Summary: &table.Summary{Operation: table.OpAppend, Properties: iceberg.Properties{
			"added-data-files": "3", "added-records": "1200", "added-files-size": "53000",
			"total-data-files": "900", "total-records": "360000", "total-files-size": "15900000",
			"total-delete-files": "0", "total-position-deletes": "0", "total-equality-deletes": "0",
			"ingest.offsets": `{"v":1,"topics":{"orders":{"id":"q2Yp0m1cR0mJ0vVv8m3y7A","gen":"9f2c","next":[120,98,null],"epoch":[3,3,null]}}}`,
		}},
	}
	return []table.Requirement{table.AssertTableUUID(base.TableUUID()), table.AssertRefSnapshotID(table.MainBranch, parent)},
		[]table.Update{table.NewAddSnapshotUpdate(snapshot), table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0)}
}

func commitOn(t testing.TB, tbl *Table, base table.Metadata) (table.Metadata, error) {
	reqs, updates := appendTo(base)
	return tbl.Commit(t.Context(), reqs, updates)
}

func TestMain(m *testing.M) {
	// Keep the AWS SDK away from the machine's own settings and metadata service.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	_ = os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	_ = os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	// The same for Google's.
	_ = os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// wantRetriable demands an error that a caller would neither halt on nor take for a missing table.
func wantRetriable(t testing.TB, err error) {
	t.Helper()
	if err == nil || errors.Is(err, ErrRefused) || errors.Is(err, ErrNoTable) {
		t.Fatalf("got error %v, want a retriable one", err)
	}
}

func wantHidden(t testing.TB, err error, secret string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), secret) {
		t.Fatalf("got error %v, want one without %q", err, secret)
	}
}
