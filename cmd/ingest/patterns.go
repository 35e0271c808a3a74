package main

import (
	"context"
	"fmt"

	"ingest/catalog"
	"ingest/internal/config"
	"ingest/internal/daemon"
)

// expandPatterns replaces the config's patterns with the tables of the topics in Kafka now.
func expandPatterns(ctx context.Context, cfg *config.Config, services *daemon.Services) ([]config.Refusal, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	tables, refused, err := services.Find(ctx, cfg)
	if err == nil {
		err = services.SettleStarts(ctx, cfg, tables, false)
	}
	if err != nil {
		return nil, err
	}
	cfg.Tables, cfg.Patterns = append(cfg.Tables, tables...), nil
	if names := cfg.Unmatched(tables, refused); len(names) > 0 {
		return nil, usageError{fmt.Errorf("no topic in Kafka leads to table %q", names[0])}
	}
	return refused, nil
}

// onlyTable expands the config's patterns for a command that takes exactly one table, and returns that table.
func onlyTable(ctx context.Context, cfg *config.Config, services *daemon.Services) (config.Table, error) {
	refused, err := expandPatterns(ctx, cfg, services)
	if err != nil {
		return config.Table{}, err
	}
	if len(cfg.Tables) == 0 && len(refused) > 0 {
		return config.Table{}, refused[0]
	}
	table, err := cfg.Table("")
	if err != nil {
		return config.Table{}, usageError{err}
	}
	return table, nil
}

// withRefused adds the refused topics, if any, to a command's JSON.
func withRefused(report map[string]any, refused []config.Refusal) map[string]any {
	if len(refused) > 0 {
		report["refused"] = refused
	}
	return report
}

// expandStoredPatterns replaces the config's patterns with the tables that they have filled. It needs no Kafka.
func expandStoredPatterns(ctx context.Context, cfg *config.Config, cat *catalog.Catalog) error {
	tables, err := daemon.Stored(ctx, cat, cfg)
	if err != nil {
		return err
	}
	cfg.Tables, cfg.Patterns = tables, nil
	if names := cfg.Unmatched(tables, nil); len(names) > 0 {
		return usageError{fmt.Errorf("the catalog has no table %q that a topic_pattern has filled", names[0])}
	}
	return nil
}
