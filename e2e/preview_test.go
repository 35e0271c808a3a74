package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPreviewShowsWhatRunThenStores(t *testing.T) {
	r := newRig(t)
	r.writeConfig(fmt.Sprintf(`
kafka: {brokers: %q}
http: {listen: 'off'}
defaults: {topics: orders, unwrap: data, drop: mail}
tables:
  - {name: shop.lines, unnest: items, where: items > 1, columns: {twice: items * 2}}
  - {name: 'zones.{route}', route: zone, max_tables: 2}`, r.broker.Addr))
	stored := map[string]int{}
	for _, values := range [][]string{
		{`{"zone":"eu","data":{"id":1,"mail":"hidden","items":[1,2,3]}}`, `{"zone":"us","data":"{\"id\":2,\"items\":[4]}"}`},
		{`{"zone":"eu","data":{"id":3,"new":true,"items":[5]}}`, `{"zone":"third","mail":"hidden"}`},
	} {
		r.send(values...)
		out := r.run(0, "preview --json").stdout
		require.Equal(t, out, r.run(0, "preview --json").stdout, "a preview moves nothing")
		require.NotContains(t, out, "hidden")
		require.Equal(t, len(stored) > 0, strings.Contains(out, "too_many_tables"), "the tables that exist count")

		previewed := map[string][]string{}
		for line := range strings.Lines(out) {
			if l := parse[struct {
				Table string
				Row   json.RawMessage
			}](r, line); l.Row != nil {
				previewed[l.Table] = append(previewed[l.Table], string(l.Row))
			}
		}
		require.Contains(t, previewed, "shop.lines")
		require.Contains(t, previewed, "zones.eu")
		r.run(0, "run --until-caught-up")
		for table, rows := range previewed {
			all := strings.Fields(strings.Join(r.scan(table), "\n"))
			require.Len(t, all, stored[table]+len(rows), table)
			require.Subset(t, all, rows, table)
			stored[table] = len(all)
		}
	}
	require.Contains(t, r.run(0, "preview --table shop.lines").stdout, "shop.lines: 0 records read, 0 rows")
	require.Contains(t, r.run(2, "run --table zones.eu").stderr, "give --table the entry's name")
}
