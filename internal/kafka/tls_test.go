package kafka

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
)

type identity struct {
	tls.Certificate
	certPEM, keyPEM string
}

// issue makes a certificate for a host name or address. With no issuer it makes an authority.
func issue(t *testing.T, issuer *identity, name string) *identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	parent, signer := template, any(key)
	if issuer != nil {
		parent, signer = issuer.Leaf, issuer.PrivateKey
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	require.NoError(t, err)
	return &identity{pair, string(certPEM), string(keyPEM)}
}

func serverTLS(t *testing.T, ca *identity, name string) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{issue(t, ca, name).Certificate}}
}

func TestTLS(t *testing.T) {
	ca := issue(t, nil, "ca")
	cluster := startCluster(t, kfake.TLS(serverTLS(t, ca, "127.0.0.1")), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "u", "p"))
	cfg := config.Kafka{Brokers: cluster.ListenAddrs(), SASL: config.SASL{Mechanism: config.ScramSHA512, Username: "u", Password: "p"}}
	require.ErrorContains(t, try(t, cfg), "set kafka.tls.enabled")

	cfg.TLS = config.TLS{CAFile: tempFile(t, issue(t, nil, "other").certPEM)}
	require.ErrorContains(t, try(t, cfg), "set kafka.tls.ca_file")

	cfg.TLS = config.TLS{CAFile: tempFile(t, "\ufeff"+ca.certPEM)}
	require.NoError(t, try(t, cfg))
}

func TestServerName(t *testing.T) {
	ca := issue(t, nil, "ca")
	cfg := config.Kafka{
		Brokers: startCluster(t, kfake.TLS(serverTLS(t, ca, "broker.test"))).ListenAddrs(),
		TLS:     config.TLS{CAFile: tempFile(t, ca.certPEM)},
	}
	require.ErrorContains(t, try(t, cfg), "kafka.tls.server_name")
	cfg.TLS.ServerName = "broker.test"
	require.NoError(t, try(t, cfg))
}

func TestTLSToAPlaintextPort(t *testing.T) {
	// The hello looks like the start of a huge request. kfake waits for the rest.
	cfg := config.Kafka{Brokers: startCluster(t).ListenAddrs(), TLS: config.TLS{Enabled: true}}
	require.ErrorContains(t, connect(t, append(options(t, cfg), kgo.DialTimeout(200*time.Millisecond))), "remove kafka.tls")

	// Apache Kafka hangs up.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var server sync.WaitGroup
	defer server.Wait()
	defer listener.Close()
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Read(make([]byte, 4))
			conn.Close()
		}
	})
	cfg.Brokers = []string{listener.Addr().String()}
	require.ErrorContains(t, try(t, cfg), "remove kafka.tls")
}

func TestMutualTLSWithRotation(t *testing.T) {
	ca := issue(t, nil, "ca")
	server := serverTLS(t, ca, "127.0.0.1")
	server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	server.ClientCAs.AddCert(ca.Leaf)
	cfg := config.Kafka{
		Brokers: startCluster(t, kfake.TLS(server)).ListenAddrs(),
		TLS:     config.TLS{CAFile: tempFile(t, ca.certPEM)},
	}
	require.ErrorContains(t, try(t, cfg), "cert_file")

	stranger, trusted := issue(t, issue(t, nil, "other"), "client"), issue(t, ca, "client")
	cfg.TLS.CertFile, cfg.TLS.KeyFile = tempFile(t, stranger.certPEM), tempFile(t, stranger.keyPEM)
	opts := options(t, cfg)
	require.ErrorContains(t, connect(t, opts), "cert_file")

	write(t, cfg.TLS.CertFile, trusted.certPEM)
	write(t, cfg.TLS.KeyFile, trusted.keyPEM)
	require.NoError(t, connect(t, opts))

	write(t, cfg.TLS.CertFile, issue(t, ca, "client").certPEM)
	require.NoError(t, connect(t, opts), "halfway through a rotation, the last pair serves")
}

func TestBadTLSFiles(t *testing.T) {
	a, b := issue(t, nil, "a"), issue(t, nil, "b")
	for want, cfg := range map[string]config.TLS{
		"kafka.tls.ca_file: open":  {CAFile: t.TempDir() + "/missing"},
		"holds no PEM certificate": {CAFile: tempFile(t, "\xfe\xed\xfe\xed")},
		"does not match":           {CertFile: tempFile(t, a.certPEM), KeyFile: tempFile(t, b.keyPEM)},
		"not its content":          {CertFile: tempFile(t, a.certPEM), KeyFile: a.keyPEM},
	} {
		_, err := Options(config.Kafka{TLS: cfg})
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "BEGIN")
	}
}
