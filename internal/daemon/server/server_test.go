package server

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
)

func serving(tables *[]health.Progress) func(method, path string) *httptest.ResponseRecorder {
	handler := Handler(func() (meters []*metrics.Table) {
		for _, p := range *tables {
			meters = append(meters, metrics.NewTable(metrics.Config{Name: p.Table, Describe: func(r *health.Report) { r.Progress = p }}))
		}
		return meters
	}, prometheus.NewRegistry())
	return func(method, path string) *httptest.ResponseRecorder {
		got := httptest.NewRecorder()
		handler.ServeHTTP(got, httptest.NewRequest(method, path, nil))
		return got
	}
}

func TestRoutes(t *testing.T) {
	for _, c := range []struct {
		state        string
		method, path string
		want         int
	}{
		{health.Starting, http.MethodGet, "/healthz", http.StatusOK},
		{health.Halted, http.MethodGet, "/healthz", http.StatusOK},
		{health.Starting, http.MethodGet, "/readyz", http.StatusServiceUnavailable},
		{health.Halted, http.MethodGet, "/readyz", http.StatusOK},
		{health.Running, http.MethodPost, "/api/status", http.StatusMethodNotAllowed},
		{health.Running, http.MethodGet, "/other", http.StatusNotFound},
		{health.Running, http.MethodGet, "/", http.StatusOK},
		{health.Running, http.MethodGet, "/metrics", http.StatusOK},
	} {
		ask := serving(&[]health.Progress{{State: health.Running}, {State: c.state}})
		require.Equal(t, c.want, ask(c.method, c.path).Code, c)
	}
}

func TestStatusHasFindingsAndNoSecrets(t *testing.T) {
	ask := serving(&[]health.Progress{
		{Table: "a.fine", State: health.Running},
		{Table: "a.b", State: health.Halted, Error: `Get "https://me:hunter2@store.example/x?sig=hunter2": refused`},
	})
	for path, want := range map[string]int{"/api/status": 2, "/api/status?brief": 2, "/api/status?table=a.b": 1, "/api/status?table=gone": 0} {
		body := ask(http.MethodGet, path).Body
		require.NotContains(t, body.String(), "hunter2")
		var got health.Status
		require.NoError(t, json.Unmarshal(body.Bytes(), &got))
		require.Len(t, got.Tables, want, path)
		require.False(t, got.Time.IsZero())
		for _, table := range got.Tables {
			require.Equal(t, table.Table == "a.b", len(table.Findings) > 0, table.Findings)
		}
	}
}

func TestSeriesGoWithTheirTable(t *testing.T) {
	tables := []health.Progress{{Table: "a.stays", State: health.Running}, {Table: "a.\"goes\n\xff", State: health.Halted}}
	ask := serving(&tables)
	require.Contains(t, ask(http.MethodGet, "/metrics").Body.String(), `ingest_state{state="halted",table="a.\"goes\n`+"\uFFFD"+`"} 1`)
	tables = tables[:1]
	body := ask(http.MethodGet, "/metrics").Body.String()
	require.NotContains(t, body, "goes")
	require.Contains(t, body, `ingest_freshness_seconds{table="a.stays"} 0`)
	require.Contains(t, body, "go_goroutines")
}

func TestChangesByKeyAreExported(t *testing.T) {
	meter := metrics.NewTable(metrics.Config{Name: "a.b", Describe: func(r *health.Report) { r.Replaced, r.Deleted = 3, 5 }})
	got := httptest.NewRecorder()
	Handler(func() []*metrics.Table { return []*metrics.Table{meter} }, prometheus.NewRegistry()).ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Contains(t, got.Body.String(), `ingest_replaced_rows_total{table="a.b"} 3`)
	require.Contains(t, got.Body.String(), `ingest_deleted_rows_total{table="a.b"} 5`)
}
