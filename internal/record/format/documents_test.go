package format

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/record"
)

// eachJSONColumn runs a test for both forms of a `json` column. stored gives how the row of a JSON text prints.
func eachJSONColumn(test func(version string, stored func(text string) string)) {
	test("format_version: 2, ", strconv.Quote)
	test("format_version: 3, ", func(text string) string { return text })
}

func TestRawJSONIsStoredAsThatJSON(t *testing.T) {
	bad := valuesOf("hello", "", `{"a":`, "\"\xff\"", `"\ud800"`, `["\udc00\ud800"]`, strings.Repeat("[", 101)+strings.Repeat("]", 101))
	eachJSONColumn(func(version string, stored func(string) string) {
		k := newTable(t, tableWith(t, nil, version+"format: raw, schema: {value: json}"))
		good := append(valuesOf("\ufeff{ \"a\": [1, \"x y\"] }\n", `"7"`, "7", `"\\ud800["`, "null"), &record.Record{})
		want := []string{stored(`{"a":[1,"x y"]}`), stored(`"7"`), stored("7"), stored(`"\\ud800["`), "null", "null"}
		require.Equal(t, want, k.landed(good...))
		require.NotContains(t, k.landed(valued(`"\ud83e\uddca"`)), "")
		require.Equal(t, make([]string, len(bad)), k.landed(bad...))
		require.Equal(t, "invalid_json", k.rejects[0].Reason)
		require.Contains(t, k.rejects[0].Message, "as string")
	})
	require.Equal(t, []string{`"hello"`}, newTable(t, tableWith(t, nil, "format: raw, schema: {value: string}")).landed(bad[0]))
}

func TestDebeziumsJSONIsStoredAsThatJSON(t *testing.T) {
	const text = `{"a":[1,"x"]}`
	values := []string{strconv.Quote(`{"a": [1, "x"]}`), `"not JSON"`}
	eachJSONColumn(func(version string, stored func(string) string) {
		landed := func(c connectType, list bool, typ string) []string {
			schema, asJSON, asAvro := c.inBoth(list, values...)
			settings := version + "schema: {v: '" + typ + "'}"
			rows := newTable(t, tableWith(t, nil, settings)).landed(asJSON...)
			settings += ", format: avro, schema_file: " + fileWith(t, "v.avsc", schema)
			require.Equal(t, rows, newTable(t, tableWith(t, nil, settings)).landed(asAvro...))
			return rows
		}
		require.Equal(t, []string{stored(text), stored(values[1])}, landed(named("string", "data.Json"), false, "json"))
		require.Equal(t, "["+stored(text)+",null]", landed(named("string", "data.Json"), true, "list<json>")[0])
		require.Equal(t, values, landed(named("string", "data.Json"), false, "string"))
		require.Equal(t, stored(values[0]), landed(named("string", "data.Xml"), false, "json")[0], "any other string stays one")
	})
}
