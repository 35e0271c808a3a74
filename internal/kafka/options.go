// Package kafka turns the config's connection settings into franz-go options,
// and explains the failures that wrong settings cause.
package kafka

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"ingest/internal/config"
)

// Options returns the options that connect a client: seeds, client ID, rack,
// TLS and SASL. It reads the files that cfg names, and dials nothing.
//
// Call it once and give the result to every client, so that they share one
// OAuth token or one set of AWS credentials. Appending to the result copies it.
func Options(cfg config.Kafka) ([]kgo.Opt, error) {
	opts := []kgo.Opt{kgo.SeedBrokers(cfg.Brokers...), kgo.ClientID("ingest")}
	if cfg.Rack != "" {
		opts = append(opts, kgo.Rack(cfg.Rack))
	}
	if cfg.TLS != (config.TLS{}) {
		tlsConfig, err := NewTLSConfig("kafka.tls", cfg.TLS)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(tlsConfig))
	}
	if cfg.SASL.Mechanism != "" {
		mechanism, err := newMechanism(cfg.SASL)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return slices.Clip(opts), nil
}

func newMechanism(cfg config.SASL) (sasl.Mechanism, error) {
	switch cfg.Mechanism {
	case config.Plain:
		return plain.Auth{User: cfg.Username, Pass: cfg.Password}.AsMechanism(), nil
	case config.ScramSHA256:
		return scram.Auth{User: cfg.Username, Pass: cfg.Password}.AsSha256Mechanism(), nil
	case config.ScramSHA512:
		return scram.Auth{User: cfg.Username, Pass: cfg.Password}.AsSha512Mechanism(), nil
	case config.OAuthBearer:
		return newOAuth(cfg)
	case config.AWSMSKIAM:
		return newMSKIAM(cfg)
	}
	return nil, fmt.Errorf("kafka.sasl.mechanism: unknown mechanism %q", cfg.Mechanism)
}
