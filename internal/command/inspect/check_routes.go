package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"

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
	routing, err := f.Route(ctx, sample, nil)
	if err != nil {
		return err
	}
	admitted := cfg.Routes.At(cfg.Routes.Offsets)
	rejects, taken := map[int]record.Reject{}, map[int]bool{}
	for _, reject := range routing.Rejects {
		rejects[reject.Index] = reject
	}
	for _, value := range routing.Values {
		routed, reason, refused := admitted.Admit(cfg.Table, value)
		if refused == nil && admitted.Notes(value) == nil {
			if meta, err := load(ctx, s.Catalog, routed.Name); err != nil {
				return err
			} else if meta != nil {
				reason, refused = routes.BadRoute, routes.CheckOwner(routed, meta)
			}
		}
		if refused == nil {
			admitted.Add(routes.Note{Route: value, Table: routed.Name})
		}
		for _, i := range routing.Records[value] {
			if taken[i] = true; refused == nil {
				continue
			}
			reject, err := f.Reject(ctx, sample[i], reason, refused.Error())
			if err != nil {
				return err
			}
			reject.Index = i
			rejects[i] = reject
		}
	}
	c.Routes, c.Filtered = map[string]int{}, len(sample)-len(routing.Rejects)-len(taken)-len(routing.Everywhere)
	for _, t := range admitted.Tables(cfg.Table) {
		part := routedSample{table: t, router: f}
		for _, i := range routing.Records[t.RouteValue] {
			part.records = append(part.records, sample[i])
			c.Routes[t.Name]++
		}
		c.routed = append(c.routed, part)
	}
	byIndex := func(a, b record.Reject) int { return cmp.Compare(a.Index, b.Index) }
	return c.reject(cfg.Table, sample, slices.SortedFunc(maps.Values(rejects), byIndex))
}
