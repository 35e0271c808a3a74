package kafka

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/config"
)

// startOAuthBroker accepts one client response, laid out as in RFC 7628.
func startOAuthBroker(t *testing.T, pairs string) []string {
	return startWithLogin(t, "OAUTHBEARER", func(message []byte) ([]byte, bool) {
		switch string(message) {
		case "n,,\x01" + pairs + "\x01\x01":
			return nil, true
		case "\x01": // the client has seen the refusal
			return nil, false
		}
		return []byte(`{"status":"invalid_token"}`), true
	})
}

func TestOAuthToken(t *testing.T) {
	cfg := config.Kafka{
		Brokers: startOAuthBroker(t, "auth=Bearer good\x01logicalCluster=c1"),
		SASL:    config.SASL{Mechanism: config.OAuthBearer, Token: "good", Extensions: map[string]string{"logicalCluster": "c1"}},
	}
	require.NoError(t, try(t, cfg))

	cfg.SASL.Token = "wrong-secret"
	err := try(t, cfg)
	require.ErrorContains(t, err, "check the credentials")
	require.NotContains(t, err.Error(), "wrong-secret")
}

func TestOAuthTokenFileIsReadAtEachLogin(t *testing.T) {
	cfg := config.Kafka{
		Brokers: startOAuthBroker(t, "auth=Bearer new"),
		SASL:    config.SASL{Mechanism: config.OAuthBearer, TokenFile: tempFile(t, "old\n")},
	}
	opts := options(t, cfg)
	require.ErrorContains(t, connect(t, opts), "check the credentials")
	write(t, cfg.SASL.TokenFile, "new\r\n")
	require.NoError(t, connect(t, opts))

	write(t, cfg.SASL.TokenFile, "\n")
	_, err := Options(cfg)
	require.ErrorContains(t, err, "is empty")
}

type tokenServer struct {
	issued atomic.Int32
	down   atomic.Bool
}

func (s *tokenServer) start(t *testing.T) config.SASL {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := r.BasicAuth()
		switch {
		case s.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case id != "loader" || secret != "right" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka read":
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, secret+r.FormValue("client_secret"))
		default:
			fmt.Fprintf(w, `{"access_token":"token-%d","token_type":"Bearer","expires_in":3600}`, s.issued.Add(1))
		}
	}))
	t.Cleanup(server.Close)
	return config.SASL{Mechanism: config.OAuthBearer, TokenURL: server.URL, ClientID: "loader", ClientSecret: "right", Scope: "kafka read"}
}

func TestOAuthClientCredentials(t *testing.T) {
	var server tokenServer
	cfg := config.Kafka{Brokers: startOAuthBroker(t, "auth=Bearer token-1"), SASL: server.start(t)}
	opts := options(t, cfg)
	require.Zero(t, server.issued.Load(), "Options dials nothing")
	require.NoError(t, connect(t, opts))
	require.NoError(t, connect(t, opts))
	require.EqualValues(t, 1, server.issued.Load(), "clients share a token")

	cfg.SASL.ClientSecret = "wrong-secret"
	err := try(t, cfg)
	require.ErrorContains(t, err, `status 401, error "invalid_client"; check client_id`)
	require.NotContains(t, err.Error(), "wrong-secret")
}

func TestOAuthTokenIsRefreshedBeforeItExpires(t *testing.T) {
	var server tokenServer
	cache := newTokenCache(server.start(t))
	now := time.Now()
	cache.now = func() time.Time { return now }
	for _, step := range []struct {
		wait time.Duration
		down bool
		want string // "" for an error
	}{
		{0, false, "token-1"},
		{40 * time.Minute, false, "token-1"},
		{10 * time.Minute, false, "token-2"},
		{50 * time.Minute, true, "token-2"},
		{11 * time.Minute, true, ""},
		{0, false, "token-3"},
	} {
		now = now.Add(step.wait)
		server.down.Store(step.down)
		token, err := cache.get(t.Context())
		require.Equal(t, step.want, token)
		require.Equal(t, step.want == "", err != nil, "error: %v", err)
	}
}
