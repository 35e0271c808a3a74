package scan

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/rivo/uniseg"
	"github.com/stretchr/testify/require"
)

func render(t *testing.T, schema *iceberg.Schema, rows string, width int) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, WriteTable(&out, schema, func(yield func(arrow.RecordBatch, error) bool) {
		yield(batchOf(t, schema, rows), nil)
	}, width))
	return "\n" + out.String()
}

var orders = schemaOf("id", types.Int64, "city", types.String, "note", types.String, "at", types.TimestampTz,
	"tags", &iceberg.ListType{ElementID: 9, Element: types.String})

const orderRows = `[
	{"id": 7, "city": "東京", "note": "leave it with the neighbour on the left", "at": "2026-03-01T08:00:00Z", "tags": ["a"]},
	{"id": 1200, "city": "Oslo", "note": null, "at": "2026-03-01T08:00:00.25Z", "tags": []}]`

func TestTableIsAligned(t *testing.T) {
	tbl := appendRows(t, create(t, orders, nil), orderRows)
	var out strings.Builder
	require.NoError(t, WriteTable(&out, tbl.Schema(), rowsOf(t, tbl, 0), 0))
	require.Equal(t, `
  id  city  note                                     at                       tags
----  ----  ---------------------------------------  -----------------------  -----
   7  東京  leave it with the neighbour on the left  2026-03-01T08:00:00Z     ["a"]
1200  Oslo  NULL                                     2026-03-01T08:00:00.25Z  []
`, "\n"+out.String())
}

func TestTextIsShortenedBeforeColumnsAreLeftOut(t *testing.T) {
	require.Equal(t, `
  id  city  note              at                       tags
----  ----  ----------------  -----------------------  -----
   7  東京  leave it with t…  2026-03-01T08:00:00Z     ["a"]
1200  Oslo  NULL              2026-03-01T08:00:00.25Z  []
`, render(t, orders, orderRows, 60))

	require.Equal(t, `
  id  city  note
----  ----  ---------------------------------
   7  東京  leave it with the neighbour on t…
1200  Oslo  NULL

2 of 5 columns left out; --json shows all:
at, tags
`, render(t, orders, orderRows, 45))
}

func TestNoLineIsWiderThanTheTerminal(t *testing.T) {
	schema := schemaOf("名前がとても長い列です", types.String, "n", types.Float64, "b", types.Binary)
	const rows = `[{"名前がとても長い列です": "👩‍🚀 é́ 日本語のテキスト", "n": 1.25e-300, "b": "AAAAAAAAAAAAAAAAAAAAAAAA"}]`
	for width := 1; width < 70; width++ {
		for line := range strings.SplitSeq(render(t, schema, rows, width), "\n") {
			require.LessOrEqual(t, uniseg.StringWidth(line), width, line)
		}
	}
}

func TestControlCharactersAreEscaped(t *testing.T) {
	schema := schemaOf("a\x1b[1m", types.String, "l", &iceberg.ListType{ElementID: 9, Element: types.String})
	require.Equal(t, `
a\u001b[1m              l
----------------------  ----------
"x"\r\n\t\u0007\u202e!  ["\u009b"]
`, render(t, schema, `[{"a\u001b[1m": "\"x\"\r\n\t\u0007\u202e!", "l": ["\u009b"]}]`, 80))
}

func TestNoRowsGiveTheHeading(t *testing.T) {
	require.Equal(t, "\nid\n--\n", render(t, schemaOf("id", types.Int64), "[]", 80))
}

func TestTableStreamsAndWidensForLaterRows(t *testing.T) {
	schema := schemaOf("id", types.Int64)
	var out strings.Builder
	require.NoError(t, WriteTable(&out, schema, func(yield func(arrow.RecordBatch, error) bool) {
		yield(batchOf(t, schema, ids(0, pageRows)), nil)
		require.True(t, strings.HasSuffix(out.String(), "\n499\n"), "a page is written before more is read")
		yield(batchOf(t, schema, ids(0, pageRows)), nil)
		yield(batchOf(t, schema, ids(1234567, 1234568)), nil)
	}, 80))
	require.True(t, strings.HasSuffix(out.String(), "499\n\n     id\n-------\n1234567\n"))
	require.Equal(t, 2, strings.Count(out.String(), "id\n"))
}
