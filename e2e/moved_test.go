package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const briefHistory = ", retention: {snapshots: 1, file_grace: 1s}"

// tableFiles lists the data and metadata files of shop.orders.
func (r *rig) tableFiles() (paths []string) {
	return must(filepath.Glob(filepath.Join(r.dir, "warehouse/*/orders/*data/*")))
}

func TestAForgottenJobLeavesAMovedTableAlone(t *testing.T) {
	r := newRig(t)
	r.configure("orders")
	r.land(0, 20, 10)
	require.NoError(t, os.WriteFile(r.dir+"/job.yaml", []byte("tables: [{name: shop.orders"+briefHistory+"}]"), 0o600))
	// A copy of the database registers the table in a second catalog.
	for _, file := range must(filepath.Glob(r.dir + "/warehouse/catalog.db*")) {
		require.NoError(t, os.WriteFile(filepath.Join(r.dir, filepath.Base(file)), must(os.ReadFile(file)), 0o600))
	}
	r.writeConfig(string(must(os.ReadFile(r.dir+"/ingest.yaml"))) + "catalog: {uri: 'sqlite:///catalog.db'}\n")
	r.land(20, 30, 10)

	before := r.tableFiles()
	for range 2 {
		require.Contains(t, r.run(1, "compact -c job.yaml").stderr, "a later history")
	}
	require.Equal(t, before, r.tableFiles())
	require.Equal(t, 1, r.compact("").After.DataFiles)
	r.holds("shop.orders", 0, 30)
}

func TestNoFileIsDeletedOnNessie(t *testing.T) {
	r := newRig(t)
	r.configure("orders, retention: {snapshots: 1}")
	r.land(0, 20, 10)
	r.compact("") // marks the files that it replaces

	meta, location, err := r.catalog().Table("shop.orders").LoadVersion(t.Context())
	require.NoError(t, err)
	nessie := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, "/config") {
			fmt.Fprint(w, `{"overrides":{"nessie.is-nessie-catalog":"true"}}`)
		} else {
			_ = json.NewEncoder(w).Encode(map[string]any{"metadata": meta, "metadata-location": location})
		}
	}))
	defer nessie.Close()
	r.writeConfig(fmt.Sprintf("catalog: {uri: %q}\ndefaults: {%s}", nessie.URL, briefHistory[1:]))

	time.Sleep(time.Second) // the grace period
	before := r.tableFiles()
	out := r.run(0, "compact --table shop.orders").stdout
	require.Equal(t, before, r.tableFiles())
	require.Contains(t, out, "no file is deleted: the catalog is Nessie")
}
