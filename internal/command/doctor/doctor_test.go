package doctor

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
)

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"ingest-0:9464":                      "http://ingest-0:9464",
		" HTTP://ingest-0:9464/ ":            "http://ingest-0:9464",
		"ingest-0:9464/metrics":              "http://ingest-0:9464",
		"https://ops/lake/api/status?brief":  "https://ops/lake",
		"https://me:secret@ops/#shop.orders": "https://ops",
		":9464":                              "http://127.0.0.1:9464",
		"0.0.0.0:9464":                       "http://127.0.0.1:9464",
		"[::]:9464":                          "http://127.0.0.1:9464",
		"[::1]:9464":                         "http://[::1]:9464",
	} {
		address, err := Parse(text)
		require.NoError(t, err, text)
		require.Equal(t, want, address.String())
	}
	for _, text := range []string{"", "ftp://ops", "ops:port", "http://me:secret word@ops", "http://me:1/secret@ops"} {
		_, err := Parse(text)
		require.ErrorContains(t, err, "HOST:PORT", text)
		require.NotContains(t, err.Error(), "secret")
	}
}

func askServer(ctx context.Context, t *testing.T, user string, handler http.HandlerFunc) Daemon {
	server := httptest.NewServer(handler)
	defer server.Close()
	address, err := Parse(strings.Replace(server.URL, "//", "//"+user, 1))
	require.NoError(t, err)
	return Ask(ctx, []Address{address})[0]
}

func TestWrongAnswers(t *testing.T) {
	text := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
	}
	for _, c := range []struct {
		want    string
		handler http.HandlerFunc
	}{
		{"404 Not Found", http.NotFound},
		{"302 Found", http.RedirectHandler("/login", http.StatusFound).ServeHTTP},
		{"not ingest's status", text("<html>")},
		{"not ingest's status", text(`{"status":"ok"}`)},
		{"upgrade the daemon", text(`{"tables":[{"table":"shop.orders","state":"running"}]}`)},
		{"over 64 MiB", text(`"` + strings.Repeat("a", maxAnswer))},
	} {
		if c.want != "over 64 MiB" || !testing.Short() {
			require.Contains(t, askServer(t.Context(), t, "", c.handler).Error, c.want)
		}
	}
}

func TestSilentDaemon(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	d := askServer(ctx, t, "", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	require.Contains(t, d.Error, "no answer within")
}

func TestPasswordIsSentAndNotShown(t *testing.T) {
	d := askServer(t.Context(), t, "me:secret@", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "secret" {
			_, _ = io.WriteString(w, `{"tables":[{"table":"shop.orders","source":{"lag":7},"findings":[]}]}`)
		}
	})
	require.Len(t, d.Tables, 1)
	require.Equal(t, Table{Table: "shop.orders", Lag: 7, Findings: []health.Finding{}, report: d.Tables[0].report}, d.Tables[0])
	require.NotContains(t, d.URL, "secret")
}

func TestComplaintsAreGroupedGravestFirst(t *testing.T) {
	slow := health.Finding{Cause: "slow_store", Severity: "warning", Evidence: "2 s"}
	halt := health.Finding{Cause: "halted", Severity: "critical", Evidence: "gone"}
	require.Equal(t, []Problem{
		{Cause: "halted", Severity: "critical", Cases: []Case{{"b", "clicks", "gone"}}},
		{Cause: "slow_store", Severity: "warning", Cases: []Case{{"a", "orders", "2 s"}, {"b", "orders", "2 s"}}},
	}, Problems([]Daemon{
		{URL: "a", Tables: []Table{{Table: "orders", Findings: []health.Finding{slow}}}},
		{URL: "b", Tables: []Table{{Table: "orders", Findings: []health.Finding{slow}}, {Table: "clicks", Findings: []health.Finding{halt}}}},
	}))
}
