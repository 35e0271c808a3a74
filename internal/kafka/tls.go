package kafka

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ingest/internal/config"
)

// NewTLSConfig reads the files that cfg names. block is cfg's path in the config, such as "kafka.tls", for error messages.
func NewTLSConfig(block string, cfg config.TLS) (*tls.Config, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cfg.ServerName}
	if cfg.CAFile != "" {
		pem, err := readFile(block+".ca_file", cfg.CAFile)
		if err != nil {
			return nil, err
		}
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s.ca_file: %s holds no PEM certificate; export a JKS or PKCS#12 store as PEM", block, cfg.CAFile)
		}
	}
	if cfg.CertFile == "" {
		return c, nil
	}

	first, err := loadKeyPair(block, cfg)
	if err != nil {
		return nil, err
	}
	var current atomic.Pointer[tls.Certificate]
	current.Store(first)
	// Each handshake reads the files again, to pick up a rotated certificate.
	// While only one of the two has been replaced, the last good pair serves.
	c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if pair, err := loadKeyPair(block, cfg); err == nil {
			current.Store(pair)
		}
		return current.Load(), nil
	}
	return c, nil
}

func loadKeyPair(block string, cfg config.TLS) (*tls.Certificate, error) {
	cert, err := readFile(block+".cert_file", cfg.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := readFile(block+".key_file", cfg.KeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s.cert_file and key_file must be a PEM certificate and its unencrypted key: %w", block, err)
	}
	return &pair, nil
}

// readFile reads the text file that a setting names.
func readFile(setting, path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && (len(path) > 200 || strings.Contains(path, "\n")) {
		// This is probably the key or token itself, so leave it out.
		return nil, fmt.Errorf("%s: %w; give a file's path, not its content", setting, pathErr.Err)
	}
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	return data, nil
}
