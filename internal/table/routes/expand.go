package routes

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/table/sink"
)

// Table is any table that a command works on, with what its router knows, if it has or is one.
type Table struct {
	config.Table
	// Routes is nil without `route`.
	Routes *Index
	// Err says why a router's tables could not be listed.
	Err error
}

// Expand returns a config entry's table, followed, if that is a router, by its routed tables.
func Expand(ctx context.Context, open func(name string) sink.Table, entry config.Table) []Table {
	if !entry.IsRouter() {
		return []Table{{Table: entry}}
	}
	x, _, err := Load(ctx, open(entry.Name))
	if err != nil {
		return []Table{{Table: entry, Routes: &Index{}, Err: err}}
	}
	return append([]Table{{Table: entry, Routes: x}}, x.Tables(entry)...)
}

// Tables returns a router's tables in the order of their names. It leaves out a route whose name the config now gives to
// another entry.
func (x *Index) Tables(router config.Table) (tables []Table) {
	for _, value := range x.Values() {
		if routed, err := router.ForRoute(value); err == nil {
			tables = append(tables, Table{Table: routed, Routes: x})
		}
	}
	slices.SortStableFunc(tables, func(a, b Table) int { return strings.Compare(a.Name, b.Name) })
	return tables
}

// Effective returns how far a table has come, given its own offsets. Only for a routed table is that not own. One that was
// dropped starts anew with what Kafka still has.
func (t Table) Effective(ctx context.Context, kafka *source.Cluster, own checkpoint.Offsets) (checkpoint.Offsets, error) {
	if !t.IsRouted() {
		return own, nil
	}
	if len(own) == 0 && t.Routes.Created(t.RouteValue) {
		logs, err := kafka.Logs(ctx, t.Topics)
		if err == nil {
			own, err = kafka.Resolve(ctx, logs, config.Start{})
		}
		if err != nil {
			return nil, err
		}
	}
	return t.Routes.Effective(t.RouteValue, own), nil
}

// Dropped reports whether a routed table has existed, and does no longer.
func (t Table) Dropped(meta table.Metadata) bool {
	return t.IsRouted() && meta == nil && t.Routes.Created(t.RouteValue)
}

// Reached reports whether offsets are at or past a goal in each of its partitions.
func Reached(offsets, goal checkpoint.Offsets) bool {
	for name, topic := range goal {
		for p, at := range topic.Positions {
			if !sameTopic(offsets[name].ID, topic.ID) || offsets[name].Next(p) < at.Next {
				return false
			}
		}
	}
	return true
}
