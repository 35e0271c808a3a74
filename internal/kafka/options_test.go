package kafka

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
)

func TestPlaintext(t *testing.T) {
	opts := options(t, config.Kafka{Brokers: startCluster(t).ListenAddrs(), Rack: "zone-b"})
	require.NoError(t, connect(t, opts))
	require.Equal(t, len(opts), cap(opts), "callers append to the shared slice")

	client, err := kgo.NewClient(opts...)
	require.NoError(t, err)
	defer client.Close()
	require.Equal(t, "zone-b", client.OptValue(kgo.Rack))
	require.Equal(t, "ingest", client.OptValue(kgo.ClientID))
}

func TestPasswords(t *testing.T) {
	for _, mechanism := range []string{config.Plain, config.ScramSHA256, config.ScramSHA512} {
		t.Run(mechanism, func(t *testing.T) {
			cluster := startCluster(t, kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "loader", "p,a=ss word"))
			cfg := config.Kafka{Brokers: cluster.ListenAddrs()}
			require.ErrorContains(t, try(t, cfg), "set kafka.sasl")

			cfg.SASL = config.SASL{Mechanism: mechanism, Username: "loader", Password: "p,a=ss word"}
			require.NoError(t, try(t, cfg))

			cfg.SASL.Password = "wrong-secret"
			err := try(t, cfg)
			require.ErrorContains(t, err, "kafka.sasl")
			require.NotContains(t, err.Error(), "wrong-secret")
		})
	}
}

func TestExplainWrongMechanism(t *testing.T) {
	cluster := startCluster(t, kfake.EnableSASL())
	err := try(t, config.Kafka{Brokers: cluster.ListenAddrs(), SASL: config.SASL{Mechanism: config.OAuthBearer, Token: "t"}})
	require.ErrorContains(t, err, "set kafka.sasl.mechanism")
}

func TestExplainMissingACL(t *testing.T) {
	cluster := startCluster(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "guest", "pw"))
	err := try(t, config.Kafka{Brokers: cluster.ListenAddrs(), SASL: config.SASL{Mechanism: config.Plain, Username: "guest", Password: "pw"}})
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	require.ErrorContains(t, err, "ACLs Read and Describe")
}

func TestExplainRefusedConnection(t *testing.T) {
	cluster := startCluster(t)
	brokers := cluster.ListenAddrs()
	cluster.Close()
	require.ErrorContains(t, try(t, config.Kafka{Brokers: brokers}), "nothing listens there")
}

func TestExplain(t *testing.T) {
	for cause, want := range map[error]string{
		kerr.GroupAuthorizationFailed:                          "kafka.group",
		kerr.IllegalSaslState:                                  "remove kafka.sasl",
		&net.DNSError{Err: "no such host", Name: "broker"}:     "advertised.listeners resolve",
		&net.OpError{Op: "dial", Err: errors.New("timed out")}: "firewalls",
	} {
		err := Explain(fmt.Errorf("list offsets: %w", cause))
		require.ErrorIs(t, err, cause)
		require.ErrorContains(t, err, want)
		require.Equal(t, err, Explain(err), "a remedy is added once")
	}
	other := errors.New("disk full")
	require.Same(t, other, Explain(other))
	require.NoError(t, Explain(nil))
}
