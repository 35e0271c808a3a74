package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

func TestSettingsThatTheTableLacksAreReported(t *testing.T) {
	r := newRig(t)
	r.configure("orders, format_version: 3, partition_by: [bucket(4, id)], properties: {owner: SECRET-1}")
	r.land(0, 10, 10)
	for settings, want := range map[string][]string{
		"": nil,
		"format_version: 3, partition_by: ['BUCKET(id, 4)'], properties: {owner: SECRET-1}":        nil,
		"schema: {id: long, more: {a: int}}, kafka_columns: [topic, partition, offset, timestamp]": nil,
		"schema: {id: string, new: int}, evolve: false, kafka_columns: [topic, partition, offset]": {
			"is string in the config and long in the table", "is in the config and not in the table, and evolve is false",
			"kafka_columns lacks timestamp",
		},
		"format_version: 2, partition_by: [], properties: {owner: SECRET-2, team: SECRET-3}": {
			"format_version is 2 in the config and 3 in the table", "partition_by is [] in the config and [bucket(4, id)] in the table",
			"owner has another value", "team is set in the config and not in the table",
		},
	} {
		r.configure("orders, " + settings)
		for _, out := range []string{r.run(0, "check").stdout, r.run(0, "run --until-caught-up").stderr} {
			require.Equal(t, len(want), strings.Count(out, "the table's setting holds"), out)
			for _, difference := range want {
				require.Contains(t, out, difference)
			}
			require.NotContains(t, out, "SECRET")
		}
	}
}

// plainCatalog serves one table over REST, and creates it with nothing of the request but its schema and who made it.
func plainCatalog(r *rig) string {
	var mu sync.Mutex
	var meta table.Metadata
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var in struct {
			Schema  *iceberg.Schema
			Updates table.Updates
		}
		_ = json.NewDecoder(req.Body).Decode(&in) // a GET has no body
		switch {
		case in.Schema != nil:
			meta = must(table.NewMetadata(in.Schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, r.dir+"/orders",
				iceberg.Properties{"ingest.created": "true"}))
		case in.Updates != nil:
			meta = must(table.UpdateTableMetadata(meta, in.Updates, ""))
		case strings.Contains(req.URL.Path, "/tables/") && (meta == nil || !strings.HasSuffix(req.URL.Path, "/orders")):
			http.Error(w, `{"error":{"type":"NoSuchTableException"}}`, http.StatusNotFound)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"metadata": meta})
	}))
	r.Cleanup(server.Close)
	return server.URL
}

func TestSettingsThatTheCatalogDidNotApplyHalt(t *testing.T) {
	r := newRig(t)
	config := fmt.Sprintf("kafka: {brokers: [%q]}\nhttp: {listen: off}\ncatalog: {uri: %q}\n", r.broker.Addr, plainCatalog(r)) +
		"tables: [{name: shop.orders, topics: [orders], %s}]"
	r.writeConfig(fmt.Sprintf(config, "format_version: 3, partition_by: [id], sort_by: [id], properties: {owner: me}"))
	r.produce("orders", 0, 10)
	// The first run creates the table, and the others find it.
	for _, command := range []string{"run --until-caught-up", "run --until-caught-up", "check"} {
		out := r.run(1, command)
		require.Regexp(t, "as the config says: format_version is 3 .*partition_by .*sort_by .*owner", out.stdout+out.stderr)
	}
	r.writeConfig(fmt.Sprintf(config, "format_version: 2"))
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 10)
}
