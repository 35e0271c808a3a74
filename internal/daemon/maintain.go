package daemon

import (
	"context"
	"log/slog"
	"slices"

	"ingest/internal/config"
	"ingest/internal/maintain"
	"ingest/internal/table/deadletter"
)

// MaintainOnce makes one pass over the config's tables, or the named ones, and
// over their dead letters. It does not reach Kafka.
func MaintainOnce(
	ctx context.Context, cfg *config.Config, names []string, opts maintain.Options, log *slog.Logger,
) ([]maintain.Report, error) {
	cat, err := OpenCatalog(ctx, cfg.Catalog, opts.DryRun)
	if err != nil {
		return nil, err
	}
	defer cat.Close()
	tables, err := Stored(ctx, cat, cfg)
	if err != nil {
		return nil, err
	}
	unlisted := map[string]bool{}
	if len(names) > 0 {
		var chosen []config.Table
		for i, name := range names {
			if table, listed := settingsOf(cfg, tables, name); !slices.Contains(names[:i], name) {
				chosen, unlisted[name] = append(chosen, table), !listed
			}
		}
		tables = chosen
	}

	maintenance := maintain.NewResources(cat, NewBudget(cfg.Memory), cfg.StateDir, log)
	reports := []maintain.Report{}
	for _, table := range tables {
		log.Info("maintaining", "table", table.Name)
		report := maintenance.Maintainer(table).Once(ctx, opts)
		if !report.Exists && report.Error == "" && unlisted[table.Name] {
			report.Error = "the catalog has no such table; check the name, and the config's `catalog`"
		}
		if reports = append(reports, report); ctx.Err() != nil {
			break
		}
		if !report.Exists {
			continue
		}
		for _, owned := range ownedBy(table) {
			if report := maintenance.Maintainer(owned).Once(ctx, opts); report.Exists || report.Error != "" {
				reports = append(reports, report)
			}
		}
	}
	return reports, nil
}

// ownedBy returns the maintenance settings of a table's dead-letter and receipts tables.
func ownedBy(table config.Table) []config.Table {
	receipts := maintain.DeadLetters(table)
	receipts.Name = deadletter.ReceiptsName(table.Name)
	return []config.Table{maintain.DeadLetters(table), receipts}
}

// settingsOf returns the settings of any table. It reports false if the config has no entry for it, and the defaults apply.
func settingsOf(cfg *config.Config, tables []config.Table, name string) (config.Table, bool) {
	for _, table := range tables {
		for _, own := range append(ownedBy(table), table) {
			if own.Name == name {
				return own, true
			}
		}
	}
	table := cfg.Defaults
	table.Name, table.SortBy = name, nil // that would change the order of a table that is not ours
	return table, false
}
