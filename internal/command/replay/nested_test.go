package replay

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReplayIntoATableWithNestedColumns(t *testing.T) {
	for title, c := range map[string]struct{ schema, value string }{
		"struct":          {"", `{"a":1}`},
		"struct of list":  {"", `{"a":{"b":[1]}}`},
		"list of structs": {"", `[{"a":1}]`},
		"map":             {`, s: "map<string, struct<a: long>>"`, `{"k":{"a":1}}`},
	} {
		for _, mode := range []string{"", "mode: upsert, key: [id], ", "mode: dedup, key: [id], "} {
			t.Run(title+" "+mode, func(t *testing.T) {
				r := newFixture(t)
				r.columns = allColumns
				r.send(fmt.Sprintf(`{"id":0,"level":1,"s":%s}`, c.value), fixable(1), good(2))
				r.ingest(mode + "on_error: dead_letter, schema: {id: long, level: long" + c.schema + "}")
				require.EqualValues(t, 1, r.replay(mode+lenient).Replayed)
				r.holds(0, 0, 1, 2)
			})
		}
	}
}
