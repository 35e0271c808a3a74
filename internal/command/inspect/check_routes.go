package inspect

import (
	"context"

	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/record"
	"ingest/internal/record/format"
	"ingest/internal/table/routes"
)

// routedSample is one table's part of its router's sample.
type routedSample struct {
	table   routes.Table
	router  *format.Format
	records []*record.Record
}

// CheckTables checks the tables that cfg selects. A router's sample also serves for its tables, and for those that it would make.
func CheckTables(ctx context.Context, s *daemon.Services, cfg *config.Config) []Check {
	entries := make([]routes.Table, len(cfg.Tables))
	for i, entry := range cfg.Tables {
		entries[i] = routes.Expand(ctx, s.Open, entry)[0]
	}
	checks := []Check{}
	for i, c := range Each(ctx, s, entries, CheckTable) {
		var tables []routes.Table
		samples := map[string]*routedSample{}
		for _, sample := range c.routed {
			if cfg.SelectsRouted(sample.table.Table) {
				tables, samples[sample.table.Name] = append(tables, sample.table), &sample
			}
		}
		if c.routed = nil; !entries[i].IsRouter() || cfg.SelectsRouted(entries[i].Table) || c.Error != "" {
			checks = append(checks, c)
		}
		checks = append(checks, Each(ctx, s, tables, func(ctx context.Context, s *daemon.Services, t routes.Table) Check {
			return checkTable(ctx, s, t, samples[t.Name])
		})...)
	}
	return checks
}

// route splits a router's sample as a daemon would.
func (c *Check) route(ctx context.Context, s *daemon.Services, cfg routes.Table, f *format.Format, sample []*record.Record) error {
	split, err := SplitSample(ctx, s, cfg, f, sample, nil)
	if err != nil {
		return err
	}
	c.Routes, c.Filtered = map[string]int{}, split.Filtered
	for _, t := range split.Tables {
		part := routedSample{table: t, router: f}
		for _, i := range split.Records[t.RouteValue] {
			part.records = append(part.records, sample[i])
			c.Routes[t.Name]++
		}
		c.routed = append(c.routed, part)
	}
	return c.reject(cfg.Table, sample, split.Rejects)
}
