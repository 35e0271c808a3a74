// Package preview shows what a config would make of some records. It takes them along the daemon's own path, with each
// table's schema evolving in memory, and writes nothing.
package preview

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/internal/command/inspect"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/record"
	"ingest/internal/record/format"
	"ingest/internal/table/mapping"
	"ingest/internal/table/routes"
)

// Entry is what one entry of the config would make of the records.
type Entry struct {
	Records int
	// Tables has the entry's table, or its router and then the routed tables by name.
	Tables []*Table
}

// Outcomes returns the outcomes of all tables, in the order of their records.
func (e Entry) Outcomes() (all []Outcome) {
	for _, t := range e.Tables {
		all = append(all, t.Outcomes...)
	}
	slices.SortStableFunc(all, func(a, b Outcome) int { return cmp.Compare(a.index, b.index) })
	return all
}

// OfKafka previews the records that an entry would read next, against its tables as they are.
func OfKafka(ctx context.Context, s *daemon.Services, entry routes.Table) Entry {
	records, meta, err := inspect.NextRecords(ctx, s, entry)
	if err != nil {
		return Entry{Tables: []*Table{{Config: entry.Table, Err: err}}}
	}
	return (&trial{services: s, records: records}).entry(ctx, entry.Table, meta)
}

// A trial takes some records through one entry.
type trial struct {
	services *daemon.Services // nil if no table exists, and there is no Kafka
	records  []*record.Record
	memo     record.Memo
}

func (tr *trial) entry(ctx context.Context, cfg config.Table, meta table.Metadata) Entry {
	t := &Table{Config: cfg, Exists: meta != nil}
	var routed []*Table
	f, err := tr.newFormat(ctx, cfg, meta)
	switch {
	case err != nil:
	case cfg.IsRouter():
		routed, err = tr.route(ctx, t, f, meta)
	default:
		err = tr.fill(ctx, t, f, meta)
	}
	t.Err = err
	return Entry{Records: len(tr.records), Tables: append([]*Table{t}, routed...)}
}

// newFormat returns the entry's format, unless the records show a mistake in its paths. That could reveal a hidden field.
func (tr *trial) newFormat(ctx context.Context, cfg config.Table, meta table.Metadata) (*format.Format, error) {
	if tr.services == nil {
		f, err := mapping.NewFormat(cfg, nil)
		if err != nil {
			return nil, err
		}
		return f, f.NewPathChecker().Check(ctx, nil, tr.records)
	}
	f, err := mapping.NewFormat(cfg, tr.services.Kafka)
	if err != nil {
		return nil, err
	} else if meta == nil || cfg.IsRouter() {
		return f, mapping.CheckPaths(ctx, f.NewPathChecker(), tr.services.Kafka, cfg.Topics, nil, tr.records)
	}
	return f, mapping.CheckPaths(ctx, f.NewPathChecker(), tr.services.Kafka, cfg.Topics, meta.CurrentSchema(), tr.records)
}

// route gives the router its dead letters, and returns its tables.
func (tr *trial) route(ctx context.Context, router *Table, f *format.Format, meta table.Metadata) (tables []*Table, err error) {
	index := &routes.Index{}
	if meta != nil {
		if index, err = routes.Read(ctx, tr.services.Catalog.Table(router.Config.Name), meta); err != nil {
			return nil, err
		}
	}
	routing, err := f.Route(ctx, tr.records, &tr.memo)
	if err != nil {
		return nil, err
	}
	rejects := slices.Clone(routing.Rejects)
	for _, value := range routing.Values {
		cfg, reason, refusal := index.Admit(router.Config, value)
		var stored table.Metadata
		if refusal == nil {
			if stored, err = tr.load(ctx, cfg.Name); err != nil {
				return nil, err
			} else if stored != nil {
				reason, refusal = routes.BadRoute, routes.CheckOwner(cfg, stored)
			}
		}
		if refusal == nil {
			index.Add(routes.Note{Route: value, Table: cfg.Name})
			t := &Table{Config: cfg, Exists: stored != nil}
			t.Err, tables = tr.fill(ctx, t, f.ForRoute(cfg), stored), append(tables, t)
			continue
		}
		for _, i := range routing.Records[value] {
			reject, err := f.Reject(ctx, tr.records[i], reason, refusal.Error())
			if err != nil {
				return nil, err
			}
			reject.Index = i
			rejects = append(rejects, reject)
		}
	}
	slices.SortStableFunc(rejects, func(a, b record.Reject) int { return cmp.Compare(a.Index, b.Index) })
	rejects = slices.CompactFunc(rejects, func(a, b record.Reject) bool { return a.Index == b.Index })
	for _, reject := range rejects {
		router.Outcomes = append(router.Outcomes, router.rejected(reject, reject.Index, tr.records[reject.Index]))
	}
	router.Filtered = len(tr.records) - placed(routing)
	slices.SortFunc(tables, func(a, b *Table) int { return cmp.Compare(a.Config.Name, b.Config.Name) })

	end, err := router.halt()
	for _, t := range tables {
		t.Outcomes = slices.DeleteFunc(t.Outcomes, func(o Outcome) bool { return o.index >= end })
	}
	return tables, err
}

// placed counts the records that have a route or a reject.
func placed(routing *format.Routing) int {
	indexes := slices.Clone(routing.Everywhere)
	for _, some := range routing.Records {
		indexes = append(indexes, some...)
	}
	for _, reject := range routing.Rejects {
		indexes = append(indexes, reject.Index)
	}
	slices.Sort(indexes)
	return len(slices.Compact(indexes))
}

// load returns nil for a table that does not exist.
func (tr *trial) load(ctx context.Context, name string) (table.Metadata, error) {
	if tr.services == nil {
		return nil, nil
	}
	meta, err := tr.services.Catalog.Table(name).Load(ctx)
	if errors.Is(err, catalog.ErrNoTable) {
		return nil, nil
	}
	return meta, err
}
