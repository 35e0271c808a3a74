package inspect

import (
	"context"
	"slices"

	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/kafka/source"
	"ingest/internal/record/registry"
)

// Reached says which of a config's services answer.
type Reached struct {
	Services []Answer
	// Control is nil if Kafka does not answer.
	Control *source.ControlCheck
}

// Answer is the result of pinging one service. Service is the name of its block in the config.
type Answer struct {
	Service string `json:"service"`
	Error   string `json:"error,omitempty"`
}

// Reach pings each service, and waits at most Timeout for each.
func Reach(ctx context.Context, s *daemon.Services, cfg *config.Config) (r Reached) {
	try := func(service string, ping func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		err := ping(ctx)
		r.Services = append(r.Services, Answer{service, errorText(err)})
		return err == nil
	}
	if try("kafka", s.Kafka.Ping) {
		r.Control = new(s.Kafka.CheckControl(ctx))
	}
	try("catalog", s.Catalog.Ping)
	if len(cfg.Registry.URLs) > 0 {
		try("schema_registry", func(ctx context.Context) error { return registry.Check(ctx, cfg.Registry) })
	}
	return r
}

// All reports whether every service answered.
func (r Reached) All() bool {
	return !slices.ContainsFunc(r.Services, func(a Answer) bool { return a.Error != "" })
}
