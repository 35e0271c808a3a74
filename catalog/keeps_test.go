package catalog

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

func TestKeepsFiles(t *testing.T) {
	type props = map[string]string
	noDeletes := props{"s3.delete-enabled": "false"}
	for _, c := range []struct {
		ours, servers, tables props
		want                  string
	}{
		{want: "^$"},
		{servers: props{"nessie.is-nessie-catalog": "true"}, want: "Nessie"},
		{ours: noDeletes, tables: props{"s3.delete-enabled": "true"}, want: "s3.delete-enabled"},
		{servers: noDeletes, want: "s3.delete-enabled"},
		{tables: noDeletes, want: "s3.delete-enabled"},
	} {
		f := newFakeREST(t, "s3://lake")
		f.vend = func(string) map[string]any { return map[string]any{"config": c.tables} }
		f.hook = func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/v1/config" {
				reply(w, map[string]any{"defaults": props{"prefix": "main|wh"}, "overrides": c.servers})
			}
			return r.URL.Path == "/v1/config"
		}
		tbl := open(t, Config{URI: f.url, Properties: c.ours}).Table("shop.orders")
		require.Regexp(t, c.want, tbl.KeepsFiles(testkit.Must(tbl.Create(t.Context(), orders()))))
	}
}

func TestSecuritySettingsAreNotIgnored(t *testing.T) {
	f := newFakeREST(t, "s3://lake")
	_, err := Open(t.Context(), Config{URI: f.url, Properties: map[string]string{"rest.auth.type": "google"}})
	require.ErrorContains(t, err, "rest.auth.type")

	f.vend = func(string) map[string]any {
		return map[string]any{"config": map[string]string{
			"s3.sse.type": "custom", "s3.endpoint": f.url, "s3.access-key-id": "key", "s3.secret-access-key": "secret-key",
		}}
	}
	tbl := open(t, Config{URI: f.url}).Table("shop.orders")
	err = tbl.Put(t.Context(), testkit.Must(tbl.Create(t.Context(), orders())).Location()+"/file", []byte("rows"))
	require.ErrorIs(t, err, ErrRefused)
	require.ErrorContains(t, err, "s3.sse.type")
}
