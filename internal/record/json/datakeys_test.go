package json

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
	"ingest/internal/record/decode"
)

func letters(i int) string {
	return string([]rune{'a' + rune(i%26), 'a' + rune(i/26%26), 'a' + rune(i/676)})
}

func TestKeysThatAreIDsMeetTheCap(t *testing.T) {
	for name, record := range map[string]func(int) string{
		"numbered":       func(i int) string { return fmt.Sprintf(`{"stock":{"sku%d":%d}}`, i, i) },
		"user names":     func(i int) string { return fmt.Sprintf(`{"stock":{"%s":1}}`, letters(i)) },
		"beside a field": func(i int) string { return fmt.Sprintf(`{"stock":{"total":1,"sku%d":1}}`, i) },
		"in a list":      func(i int) string { return fmt.Sprintf(`{"stock":[{"%d":1}]}`, i) },
		"at the top":     func(i int) string { return fmt.Sprintf(`{"at":1,"stock%d":1}`, i) },
	} {
		t.Run(name, func(t *testing.T) {
			var values []string
			for i := range 3 * decode.MaxDataKeys {
				values = append(values, record(i))
			}
			records := recordsOf(values...)
			var oneByOne *iceberg.Schema
			for i := range decode.MaxDataKeys + 5 {
				oneByOne = run(t, oneByOne, evolving, records[i:i+1]).schema
			}
			for _, schema := range []*iceberg.Schema{nil, infer(nil, records), oneByOne} {
				got := run(t, schema, evolving, records)
				if len(got.rows) != decode.MaxDataKeys || got.schema.HighestFieldID() > decode.MaxDataKeys+2 {
					t.Fatalf("%d rows and %d columns", len(got.rows), got.schema.HighestFieldID())
				}
				same(t, got.Rejects[0].Reason, "too_many_columns")
				mentions(t, got.Rejects[0].Message, "stock", "100", "map")
			}
		})
	}
	run(t, schemaOf(field("stock", mapOf("string", "long"))), evolving, recordsOf(`{"stock":{"sku7":7}}`)).want(t, `[{"key":"sku7","value":7}]`)
}

func TestWideRecordsKeepGrowing(t *testing.T) {
	wide := func(name func(int) string, from, to int) string {
		var members []string
		for i := from; i < to; i++ {
			members = append(members, fmt.Sprintf(`"%s":1`, name(i)))
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	numbered := func(i int) string { return fmt.Sprint("c", i) }
	for _, values := range [][]string{
		{wide(numbered, 0, 600), wide(numbered, 500, 900)},
		{wide(letters, 0, 600), wide(letters, 599, 900)},
	} {
		for _, schema := range []*iceberg.Schema{nil, infer(nil, recordsOf(values[0]))} {
			got := run(t, schema, evolving, recordsOf(values...))
			same(t, fmt.Sprint(got.schema.NumFields(), got.Rejects), "900 []")
		}
	}
	got := run(t, nil, evolving, recordsOf(wide(numbered, 0, decode.MaxColumns), wide(numbered, 0, decode.MaxColumns+1)))
	same(t, fmt.Sprint(got.schema.NumFields(), len(got.Rejects)), "1000 1")
	mentions(t, got.Rejects[0].Message, "c1000", "1000 columns")
}

func TestFreeFormTextIsAlwaysJSON(t *testing.T) {
	v, l := field("v", "string"), field("l", listOf("string"))
	plain := schemaOf(v, l)
	v.Doc, l.Doc = config.FreeFormDoc, config.FreeFormDoc
	declared := evolving
	declared.Declared = []iceberg.NestedField{v, l}
	records := recordsOf(`{"v":{"a": [1, 2.50]},"l":["1", 1]}`, `{"v":"a"}`, `{"v":null}`, "{\"v\":\"\xff\"}")
	for _, got := range []outcome{run(t, stored(t, schemaOf(v, l)), evolving, records), run(t, plain, declared, records)} {
		got.want(t, `"{\"a\":[1,2.50]}" ["\"1\"","1"]`, `"\"a\"" null`, "null null", "!invalid_utf8")
	}
}
