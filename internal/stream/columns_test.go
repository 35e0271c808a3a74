package stream

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
)

// dropColumns drops columns, by their full names, as another engine would.
func (w *world) dropColumns(names ...string) {
	meta := w.meta()
	schema, kept := meta.CurrentSchema(), map[int]iceberg.Void{}
	for _, id := range testkit.Must(iceberg.IndexByName(schema)) {
		name, _ := schema.FindColumnName(id)
		if field, _ := schema.FindFieldByID(id); !slices.Contains(names, name) {
			if _, primitive := field.Type.(iceberg.PrimitiveType); primitive {
				kept[id] = iceberg.Void{}
			}
		}
	}
	testkit.Must(w.catalog.Table(tableName).Evolve(w.t.Context(), meta, testkit.Must(iceberg.PruneColumns(schema, kept, false))))
}

// typeOf gives the type of the column of that full name, or "".
func (w *world) typeOf(name string) string {
	if field, ok := w.meta().CurrentSchema().FindFieldByName(name); ok {
		return field.Type.String()
	}
	return ""
}

// newest gives the row with the highest ID, less the fields that every record has.
func (w *world) newest() string {
	all := tabletest.Rows[map[string]any](w.catalog.Table(tableName))
	row := all[slices.IndexFunc(all, func(row map[string]any) bool { return row["id"] == float64(w.nextID-1) })]
	delete(row, "id")
	delete(row, "zone")
	return string(testkit.Must(json.Marshal(row)))
}

func TestADroppedColumnStaysDroppedUntilItIsDeclared(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const fields = `,"ssn":"1","user":{"name":"a","pin":2},"cards":[{"kind":"b","cvv":3}]`
	w.produceWith(1, fields)
	w.mustCatchUp("kafka_columns: []")
	w.dropColumns("ssn", "user.pin", "cards.element.cvv")

	w.produceWith(1, fields+`,"size":4`)
	w.produceWith(1, fields+`,"SSN":"1"`)
	var log bytes.Buffer
	cfg := w.config()
	cfg.Log = slog.New(slog.NewTextHandler(&log, nil))
	progress := testkit.Must(w.catchUp(cfg))
	require.JSONEq(t, `{"user":{"name":"a"},"cards":[{"kind":"b"}],"size":null}`, w.newest())
	require.EqualValues(t, 7, progress.Unknown)
	require.ElementsMatch(t, []string{"ssn", "SSN", "user.pin", "cards[].cvv"}, progress.UnknownFields)
	require.Contains(t, log.String(), `added="[size long]"`)

	w.produceWith(1, fields)
	w.mustCatchUp("schema: {ssn: string, user: {pin: int}}")
	require.JSONEq(t, `{"ssn":"1","user":{"name":"a","pin":2},"cards":[{"kind":"b"}],"size":null}`, w.newest())
	w.assertExact()
}

func TestADeclaredColumnThatIsDroppedReturnsAsDeclared(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produceWith(1, `,"price":1.5`)
	r := w.start(w.config("schema: {price: 'decimal(9,2)'}"), "a")
	w.eventually("the first row", func() bool { return len(tabletest.Rows[struct{}](w.catalog.Table(tableName))) == 1 })
	w.dropColumns("price")
	w.produceWith(1, `,"price":1.5,"size":1`)
	w.eventually("the second row", func() bool { return len(tabletest.Rows[struct{}](w.catalog.Table(tableName))) == 2 })
	r.finish()
	require.Equal(t, "decimal(9, 2)", w.typeOf("price"))
}

func TestAPathDeclaresANestedField(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const fields = `,"order":{"total":1.5,"n":"01","note":"a"},"items":[{"price":2}],"grid":[[{"x":3}]],"host.cpu":4`
	w.produceWith(1, fields)
	const declared = `order.total: "decimal(9,2)", order: {n: int}, items.price: "decimal(9,2)", ` +
		`"grid[][].x": int, host.cpu: int, '"a.b"': int`
	w.mustCatchUp("kafka_columns: []", "schema: {"+declared+"}")
	const row = `"order":{"total":1.5,"n":1,"note":"a"},"grid":[[{"x":3}]],"host.cpu":4,"a.b":null`
	require.JSONEq(t, `{`+row+`,"items":[{"price":2}]}`, w.newest())
	for name, want := range map[string]string{
		"order.total": "decimal(9, 2)", "items.element.price": "decimal(9, 2)", "grid.element.element.x": "int", "host.cpu": "int",
	} {
		require.Equal(t, want, w.typeOf(name), name)
	}

	// A path also adds a field to a table that exists, and its column converts text as any declared one does.
	w.produceWith(1, `,"order":{"total":1.5,"n":1,"note":"a"},"items":[{"tax":1}],"grid":[[{"x":3}]],"host.cpu":"04"`)
	w.mustCatchUp("schema: {" + declared + `, items.tax: "decimal(3,1) not null"}`)
	require.JSONEq(t, `{`+row+`,"items":[{"price":null,"tax":1}]}`, w.newest())
	require.Equal(t, "decimal(3, 1)", w.typeOf("items.element.tax"))
}

func TestATableWithAColumnNamedLikeAPathCarriesOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.createTable(tableName, 2,
		iceberg.NestedField{ID: 1, Name: "order.total", Type: iceberg.DecimalTypeOf(9, 2)},
		iceberg.NestedField{ID: 2, Name: "order", Type: &iceberg.StructType{FieldList: []iceberg.NestedField{
			{ID: 3, Name: "total_2", Type: iceberg.Float64Type{}, Doc: `From the record field "total"`},
		}}})
	const declared = `schema: {order.total: "decimal(9,2)"}`
	w.produceWith(1, `,"order":{"total":1.5}`)
	w.mustCatchUp(declared)
	require.JSONEq(t, `{"order.total":null,"order":{"total_2":1.5}}`, w.newest())

	w.dropColumns("order.total")
	w.produceWith(1, `,"order":{"total":2.5}`)
	w.mustCatchUp(declared)
	require.JSONEq(t, `{"order":{"total_2":null,"total":2.5}}`, w.newest())
	require.Equal(t, "decimal(9, 2)", w.typeOf("order.total"))
}
