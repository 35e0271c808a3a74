package server

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/pipeline"
)

func TestRoutes(t *testing.T) {
	for _, c := range []struct {
		state        pipeline.State
		method, path string
		want         int
	}{
		{pipeline.Starting, http.MethodGet, "/healthz", http.StatusOK},
		{pipeline.Starting, http.MethodGet, "/readyz", http.StatusServiceUnavailable},
		{pipeline.Halted, http.MethodGet, "/readyz", http.StatusOK},
		{pipeline.Running, http.MethodPost, "/api/status", http.StatusMethodNotAllowed},
		{pipeline.Running, http.MethodGet, "/other", http.StatusNotFound},
	} {
		got := httptest.NewRecorder()
		handler := Handler(func() []pipeline.Progress { return []pipeline.Progress{{State: pipeline.Running}, {State: c.state}} })
		handler.ServeHTTP(got, httptest.NewRequest(c.method, c.path, nil))
		require.Equal(t, c.want, got.Code, c)
	}
}
