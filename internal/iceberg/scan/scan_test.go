package scan

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/variant"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	sqlcatalog "github.com/apache/iceberg-go/catalog/sql"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"
)

var types = iceberg.PrimitiveTypes

// schemaOf takes names and types in turn.
func schemaOf(pairs ...any) *iceberg.Schema {
	var fields []iceberg.NestedField
	for i := 0; i < len(pairs); i += 2 {
		fields = append(fields, iceberg.NestedField{ID: i/2 + 1, Name: pairs[i].(string), Type: pairs[i+1].(iceberg.Type)})
	}
	return iceberg.NewSchema(0, fields...)
}

func create(t *testing.T, schema *iceberg.Schema, props iceberg.Properties) *table.Table {
	t.Helper()
	dir := t.TempDir()
	db, err := sql.Open("sqlite", filepath.Join(dir, "catalog.db"))
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	cat, err := sqlcatalog.NewCatalog("test", db, sqlcatalog.SQLite, iceberg.Properties{"warehouse": "file://" + dir})
	require.NoError(t, err)
	require.NoError(t, cat.CreateNamespace(t.Context(), table.Identifier{"n"}, nil))
	tbl, err := cat.CreateTable(t.Context(), table.Identifier{"n", "t"}, schema, catalog.WithProperties(props))
	require.NoError(t, err)
	return tbl
}

func batchOf(t *testing.T, schema *iceberg.Schema, rows string) arrow.RecordBatch {
	t.Helper()
	arrowSchema, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(t, err)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrowSchema, strings.NewReader(rows))
	require.NoError(t, err)
	return batch
}

func appendBatch(t *testing.T, tbl *table.Table, batch arrow.RecordBatch) *table.Table {
	t.Helper()
	reader, err := array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch})
	require.NoError(t, err)
	tbl, err = tbl.Append(t.Context(), reader, nil)
	require.NoError(t, err)
	return tbl
}

func appendRows(t *testing.T, tbl *table.Table, rows string) *table.Table {
	t.Helper()
	return appendBatch(t, tbl, batchOf(t, tbl.Schema(), rows))
}

func ids(from, to int) string {
	var rows []string
	for id := from; id < to; id++ {
		rows = append(rows, fmt.Sprintf(`{"id":%d}`, id))
	}
	return "[" + strings.Join(rows, ",") + "]"
}

func rowsOf(t *testing.T, tbl *table.Table, limit int64) iter.Seq2[arrow.RecordBatch, error] {
	return Rows(t.Context(), tbl.Metadata(), icebergio.LocalFS{}, limit)
}

func jsonLines(t *testing.T, tbl *table.Table, limit int64) []string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, WriteJSON(&out, tbl.Schema(), rowsOf(t, tbl, limit)))
	lines := strings.Split(out.String(), "\n")
	require.Empty(t, lines[len(lines)-1], "the last line must end")
	lines = lines[:len(lines)-1]
	for _, line := range lines {
		require.True(t, json.Valid([]byte(line)), line)
	}
	return lines
}

func TestEveryTypeIsPrintedExactly(t *testing.T) {
	point := &iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 10, Name: "y", Type: types.Int32}, {ID: 11, Name: "x", Type: types.String}}}
	for _, c := range []struct {
		typ    iceberg.Type
		values []string // as printed
		input  []string // for Arrow's JSON reader, where it differs
	}{
		{typ: types.Bool, values: []string{"true", "false"}},
		{typ: types.Int32, values: []string{"-2147483648", "2147483647"}},
		{typ: types.Int64, values: []string{"9007199254740993", "-9223372036854775808"}},
		{typ: types.Float32, values: []string{"0.1", "3.4028235e+38", `"NaN"`}},
		{typ: types.Float64, values: []string{"0.30000000000000004", "5e-324", "1000000", `"NaN"`, `"Infinity"`, `"-Infinity"`}},
		{
			typ:    iceberg.DecimalTypeOf(38, 4),
			values: []string{"-0.0004", "0.0000", "9999999999999999999999999999999999.9999"},
			input:  []string{`"-0.0004"`, `"0"`, `"9999999999999999999999999999999999.9999"`},
		},
		{typ: iceberg.DecimalTypeOf(5, 0), values: []string{"-12345", "0"}},
		{typ: types.Date, values: []string{`"1969-12-31"`, `"9999-12-31"`, `"0001-01-01"`}},
		{typ: types.Time, values: []string{`"00:00:00"`, `"23:59:59.999999"`}},
		{typ: types.Timestamp, values: []string{`"1969-12-31T23:59:59.999999"`, `"9999-12-31T00:00:00"`}},
		{typ: types.TimestampTz, values: []string{`"2026-03-01T08:00:00.000001Z"`, `"0001-01-01T00:00:00Z"`}},
		{typ: types.TimestampNs, values: []string{`"2026-03-01T08:00:00.000000001"`}},
		{typ: types.TimestampTzNs, values: []string{`"1969-12-31T23:59:59.999999999Z"`}},
		{typ: types.String, values: []string{`""`, `"<é> 日本 \"q\" \\"`, `"\n\u001b[2J\u009b\u202e\u0000\udb40\udc01"`}},
		{typ: types.UUID, values: []string{`"f79c3e09-677c-4bbd-a479-3f349cb785e7"`}},
		{typ: types.Binary, values: []string{`""`, `"AP/+"`}},
		{typ: iceberg.FixedTypeOf(2), values: []string{`"AP8="`}},
		{typ: point, values: []string{`{"y":1,"x":"a"}`, `{"y":null,"x":null}`}},
		{typ: &iceberg.ListType{ElementID: 2, Element: point}, values: []string{`[]`, `[{"y":1,"x":"a"},null]`, `[{"y":2,"x":"b"}]`}},
		{
			typ:    &iceberg.MapType{KeyID: 2, KeyType: types.String, ValueID: 3, ValueType: types.Int64},
			values: []string{`{}`, `{"b":1,"a\"":null}`, `{"c":3}`},
			input:  []string{`[]`, `[{"key":"b","value":1},{"key":"a\"","value":null}]`, `[{"key":"c","value":3}]`},
		},
		{
			typ:    &iceberg.MapType{KeyID: 2, KeyType: types.Int32, ValueID: 3, ValueType: types.Date},
			values: []string{`{"-7":"2026-03-01"}`},
			input:  []string{`[{"key":-7,"value":"2026-03-01"}]`},
		},
	} {
		t.Run(c.typ.String(), func(t *testing.T) {
			wrap := func(values []string) (rows []string) {
				for _, v := range append(values, "null") {
					rows = append(rows, `{"v":`+v+`}`)
				}
				return rows
			}
			if c.input == nil {
				c.input = c.values
			}
			tbl := create(t, schemaOf("v", c.typ), iceberg.Properties{"format-version": "3"})
			tbl = appendRows(t, tbl, "["+strings.Join(wrap(c.input), ",")+"]")
			require.Equal(t, wrap(c.values), jsonLines(t, tbl, 0))
		})
	}
}

func TestVariant(t *testing.T) {
	var b variant.Builder
	require.NoError(t, b.Append(map[string]any{"a": []any{
		int64(1<<53 + 1), math.NaN(), "\x1b", nil, true, []byte{0, 255}, map[string]any{}, []any{},
		variant.DecimalValue[decimal.Decimal64]{Scale: 2, Value: decimal.Decimal64(-900719925474099301)},
	}}))
	object, err := b.Build()
	require.NoError(t, err)
	var clock variant.Builder
	require.NoError(t, clock.AppendTimestamp(1, true, false))
	zoneless, err := clock.Build()
	require.NoError(t, err)

	tbl := create(t, schemaOf("v", iceberg.VariantType{}), iceberg.Properties{"format-version": "3"})
	arrowSchema, err := table.SchemaToArrowSchema(tbl.Schema(), nil, true, false)
	require.NoError(t, err)
	rows := array.NewRecordBuilder(memory.DefaultAllocator, arrowSchema)
	column := rows.Field(0).(*extensions.VariantBuilder)
	column.Append(object)
	column.Append(zoneless)
	column.AppendNull()
	require.Equal(t, []string{
		`{"v":{"a":[9007199254740993,"NaN","\u001b",null,true,"AP8=",{},[],-9007199254740993.01]}}`,
		`{"v":"1970-01-01T00:00:00.000001"}`,
		`{"v":null}`,
	}, jsonLines(t, appendBatch(t, tbl, rows.NewRecordBatch()), 0))
}

func TestEmptyTablesYieldNothing(t *testing.T) {
	tbl := create(t, schemaOf("id", types.Int64), nil)
	require.Empty(t, jsonLines(t, tbl, 0))

	tbl = appendRows(t, tbl, "[]")
	require.NotNil(t, tbl.CurrentSnapshot())
	require.Empty(t, jsonLines(t, tbl, 0))

	tbl = appendRows(t, appendRows(t, tbl, ids(0, 1)), "[]")
	require.Equal(t, []string{`{"id":0}`}, jsonLines(t, tbl, 0))
}

func TestDeletesAreApplied(t *testing.T) {
	for _, version := range []string{"2", "3"} {
		t.Run("v"+version, func(t *testing.T) {
			tbl := create(t, schemaOf("id", types.Int64), iceberg.Properties{"format-version": version, "write.delete.mode": "merge-on-read"})
			tbl = appendRows(t, tbl, ids(0, 2*batchRows+2))
			tbl, err := tbl.Delete(t.Context(), iceberg.NewAnd(
				iceberg.GreaterThan(iceberg.Reference("id"), int64(0)),
				iceberg.LessThanEqual(iceberg.Reference("id"), int64(2*batchRows))), nil)
			require.NoError(t, err)
			require.Equal(t, "1", tbl.CurrentSnapshot().Summary.Properties["total-delete-files"])
			require.Equal(t, []string{`{"id":0}`, fmt.Sprintf(`{"id":%d}`, 2*batchRows+1)}, jsonLines(t, tbl, 0))
			require.Len(t, jsonLines(t, tbl, 2), 2, "deleted rows do not count toward a limit")
		})
	}
}

func TestRowsFollowTheCurrentSchema(t *testing.T) {
	tbl := create(t, schemaOf("id", types.Int32, "gone", types.String), iceberg.Properties{"format-version": "3"})
	tbl = appendRows(t, tbl, `[{"id":1,"gone":"x"}]`)
	tx := tbl.NewTransaction()
	require.NoError(t, tx.UpdateSchema(true, false).
		RenameColumn([]string{"id"}, "key").
		DeleteColumn([]string{"gone"}).
		AddColumn([]string{"note"}, types.String, "", false, nil).
		AddColumn([]string{"later"}, iceberg.UnknownType{}, "", false, nil).
		Commit())
	tbl, err := tx.Commit(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{`{"key":1,"note":null,"later":null}`}, jsonLines(t, tbl, 0))
}

func TestLimitsAndBatches(t *testing.T) {
	const total = 3 * batchRows
	tbl := create(t, schemaOf("id", types.Int64), nil)
	tbl = appendRows(t, appendRows(t, tbl, ids(0, total-5)), ids(total-5, total))
	for _, limit := range []int64{1, 6, batchRows + 7, total} {
		require.Len(t, jsonLines(t, tbl, limit), int(limit))
	}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(jsonLines(t, tbl, total+1)))), total)

	for batch, err := range rowsOf(t, tbl, 0) {
		require.NoError(t, err)
		require.LessOrEqual(t, batch.NumRows(), int64(batchRows))
	}
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestErrorsAreReturned(t *testing.T) {
	tbl := appendRows(t, create(t, schemaOf("id", types.Int64), nil), ids(0, 3*batchRows))
	require.ErrorIs(t, WriteJSON(brokenPipe{}, tbl.Schema(), rowsOf(t, tbl, 0)), io.ErrClosedPipe)
	require.ErrorIs(t, WriteTable(brokenPipe{}, tbl.Schema(), rowsOf(t, tbl, 0), 80), io.ErrClosedPipe)
	require.ErrorContains(t, WriteJSON(io.Discard, schemaOf("a", types.Int64, "b", types.Int64), rowsOf(t, tbl, 0)), "1 columns")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, WriteJSON(io.Discard, tbl.Schema(), Rows(ctx, tbl.Metadata(), icebergio.LocalFS{}, 0)), context.Canceled)

	require.NoError(t, os.RemoveAll(filepath.Join(strings.TrimPrefix(tbl.Location(), "file://"), "data")))
	require.ErrorIs(t, WriteJSON(io.Discard, tbl.Schema(), rowsOf(t, tbl, 0)), os.ErrNotExist)
}

func TestRowsBeforeAnErrorAreWritten(t *testing.T) {
	schema, failure := schemaOf("id", types.Int64), errors.New("store is down")
	rows := func(yield func(arrow.RecordBatch, error) bool) {
		_ = yield(batchOf(t, schema, ids(7, 8)), nil) && yield(nil, failure)
	}
	var lines, grid strings.Builder
	require.ErrorIs(t, WriteJSON(&lines, schema, rows), failure)
	require.Equal(t, "{\"id\":7}\n", lines.String())
	require.ErrorIs(t, WriteTable(&grid, schema, rows, 80), failure)
	require.Equal(t, "id\n--\n 7\n", grid.String())
}

// FuzzStrings holds printed strings to encoding/json.
func FuzzStrings(f *testing.F) {
	f.Add("é \"q\" \\ \n\x1b[2J\u202e\U000e0001\xff")
	f.Fuzz(func(t *testing.T, s string) {
		var got string
		require.NoError(t, json.Unmarshal(appendString(nil, s), &got))
		require.Equal(t, string([]rune(s)), got)
	})
}
