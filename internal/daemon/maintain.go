package daemon

import (
	"context"
	"log/slog"
	"slices"

	"ingest/internal/config"
	"ingest/internal/maintain"
	"ingest/internal/pipeline"
	"ingest/writer"
)

// MaintainOnce makes one pass over the config's tables, or the named one, and
// over their dead letters. It does not reach Kafka.
func MaintainOnce(ctx context.Context, cfg *config.Config, name string, opts maintain.Options, log *slog.Logger) ([]maintain.Report, error) {
	cat, err := OpenCatalog(ctx, cfg.Catalog, opts.DryRun)
	if err != nil {
		return nil, err
	}
	defer cat.Close()
	tables, listed := cfg.Tables, true
	if name != "" {
		var table config.Table
		table, listed = settingsOf(cfg, name)
		tables = []config.Table{table}
	}

	crew := maintain.NewCrew(cat, writer.NewBudget(bufferBytes(cfg.Memory)), cfg.StateDir, log)
	var reports []maintain.Report
	for _, table := range tables {
		log.Info("maintaining", "table", table.Name)
		report := crew.Keeper(table).Once(ctx, opts)
		if !report.Exists && report.Error == "" && !listed {
			report.Error = "the catalog has no such table; check the name, and the config's `catalog`"
		}
		if reports = append(reports, report); ctx.Err() != nil {
			break
		}
		if !report.Exists {
			continue
		}
		if letters := crew.Keeper(maintain.DeadLetters(table)).Once(ctx, opts); letters.Exists || letters.Error != "" {
			reports = append(reports, letters)
		}
	}
	return reports, nil
}

// settingsOf returns the settings of any table, and whether the config has them from an entry.
func settingsOf(cfg *config.Config, name string) (config.Table, bool) {
	for _, table := range cfg.Tables {
		for _, own := range []config.Table{table, maintain.DeadLetters(table)} {
			if own.Name == name {
				return own, true
			}
		}
	}
	table := cfg.Defaults
	table.Name, table.SortBy = name, nil // that would change the order of a table that is not ours
	return table, false
}

// strained reports that some table has more to read than it can take in.
func (d *Daemon) strained() bool {
	return slices.ContainsFunc(d.pipelines, (*pipeline.Pipeline).Strained)
}
