package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/daemon"
	ice "ingest/internal/iceberg"
	"ingest/internal/table/routes"
)

// routedGoal is where a router stood when it was first complete. A routed table is complete once it has its records up to
// there. The goal must not move on with the router, or a busy table might never reach it.
type routedGoal struct {
	Complete
	offsets checkpoint.Offsets
	reached map[string]bool // by table
}

// checkRouted is check for a routed entry, or for the one table of it that was chosen.
func (w *waiter) checkRouted(ctx context.Context, router config.Table) (Complete, error) {
	passed := w.clockHasPassed(router)
	x, meta, err := routes.Load(ctx, w.services.Open(router.Name))
	if err != nil {
		return Complete{}, err
	}
	sameGeneration := func(a, b checkpoint.Topic) bool { return a.Generation == b.Generation }
	var lacking error
	if w.routed == nil || !maps.EqualFunc(w.routed.offsets, x.Offsets, sameGeneration) {
		var complete Complete
		w.routed = nil
		if complete, lacking = w.checkTable(ctx, routes.Table{Table: router}, meta, passed); lacking == nil {
			complete.Tables = map[string]int64{}
			w.routed = &routedGoal{complete, x.Offsets, map[string]bool{}}
		}
	}
	tables := x.Tables(router)
	if !w.cfg.SelectsRouted(router) {
		i := slices.IndexFunc(tables, func(t routes.Table) bool { return w.cfg.SelectsRouted(t.Table) })
		if i < 0 {
			return Complete{}, fmt.Errorf("no record has been routed to %s yet", w.cfg.Routed()[0])
		}
		return w.checkOneRouted(ctx, tables[i], passed)
	} else if lacking != nil {
		return Complete{}, lacking
	}

	type result struct {
		snapshotID int64
		err        error
	}
	tables = slices.DeleteFunc(tables, func(t routes.Table) bool { return w.routed.reached[t.Name] })
	for i, r := range Each(ctx, w.services, tables, func(ctx context.Context, s *daemon.Services, t routes.Table) result {
		meta, err := load(ctx, s.Catalog, t.Name)
		if err != nil {
			return result{err: err}
		}
		return result{ice.HeadOf(meta).ID(), w.whyNotAtGoal(ctx, t, meta)}
	}) {
		lacking, w.routed.reached[tables[i].Name] = cmp.Or(lacking, r.err), r.err == nil
		if r.err == nil && r.snapshotID != -1 {
			w.routed.Tables[tables[i].Name] = r.snapshotID
		}
	}
	return w.routed.Complete, lacking
}

// checkOneRouted accepts the router's word too, as an idle table's own watermark does not move.
func (w *waiter) checkOneRouted(ctx context.Context, t routes.Table, passed bool) (Complete, error) {
	meta, err := load(ctx, w.services.Catalog, t.Name)
	if err != nil {
		return Complete{}, err
	}
	if id := ice.HeadOf(meta).ID(); id != -1 && w.routed != nil && w.whyNotAtGoal(ctx, t, meta) == nil {
		return Complete{Table: t.Name, SnapshotID: id, Watermark: w.routed.Watermark, By: w.routed.By}, nil
	}
	return w.checkTable(ctx, t, meta, passed)
}

func (w *waiter) whyNotAtGoal(ctx context.Context, t routes.Table, meta table.Metadata) (err error) {
	var own checkpoint.Offsets
	if meta != nil {
		if own, err = committer.New(meta, committer.Config{Table: w.services.Open(t.Name)}).Recover(ctx); err != nil {
			return fmt.Errorf("table %s: %w", t.Name, err)
		}
	}
	effective, err := t.Effective(ctx, w.services.Kafka, own)
	if err == nil && !routes.Reached(effective, w.routed.offsets) {
		return fmt.Errorf("table %s lacks records that were routed to it", t.Name)
	}
	return err
}
