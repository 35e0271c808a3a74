package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/maintain"
)

func (a *app) compactCommand() *cobra.Command {
	var names []string
	var opts maintain.Options
	cmd := &cobra.Command{
		Use:   "compact",
		Short: "Merge small files, expire snapshots and delete dead files; needs no Kafka",
		Long: "Make one maintenance pass over the config's tables and their dead letters. It is safe beside a running daemon,\n" +
			"beside another pass, and if it is killed. With no config file, the catalog is the one in ./warehouse.",
		Example: "  ingest compact --dry-run\n  ingest compact --table shop.orders --full",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.loadWithoutKafka(cmd, len(names) > 0)
			if err != nil {
				return usageError{err}
			}
			return a.compact(cmd, cfg, names, opts)
		},
	}
	cmd.Flags().StringArrayVar(&names, "table", nil, "only this `TABLE`, which the config need not list; may be repeated")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "print the plan, and change nothing")
	cmd.Flags().BoolVar(&opts.Full, "full", false,
		"merge all small files, apply all deletes and sort all unsorted files, whatever that costs")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) compact(cmd *cobra.Command, cfg *config.Config, names []string, opts maintain.Options) error {
	if len(names) == 0 && len(cfg.Tables)+len(cfg.Patterns) == 0 {
		return usageError{errors.New("the config lists no tables; name one with --table")}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer daemon.LimitMemory(cfg.Memory)()
	meter := &progressMeter{out: a.stderr}
	log := a.logger(meter)
	var progress gauge
	opts.Progress = progress.set
	stopMeter := meter.start("compacting", progress.get, log)
	reports, err := daemon.MaintainOnce(ctx, cfg, names, opts, log)
	stopMeter()
	if err != nil {
		return err
	}

	if a.json {
		err = a.printJSON(map[string]any{"tables": reports, "dry_run": opts.DryRun})
	} else {
		for _, r := range reports {
			a.printMaintenance(r, opts.DryRun)
		}
	}
	if err == nil && slices.ContainsFunc(reports, func(r maintain.Report) bool { return r.Error != "" }) {
		err = errReported
	}
	return err
}

func (a *app) printMaintenance(r maintain.Report, dryRun bool) {
	a.printf("%s", r.Table)
	if r.Before != nil {
		if dryRun && len(r.Rewrites) > 0 {
			rows := [][]string{{"  PARTITION", "FILES", "SIZE", "ROWS", "REASON"}}
			for _, w := range r.Rewrites {
				rows = append(rows, []string{
					"  " + cmp.Or(w.Partition, "(all)"), count(int64(w.Files)), size(w.Bytes), count(w.Rows), w.Reason,
				})
			}
			a.printColumns(rows)
		}
		rows := [][]string{{"", "DATA FILES", "DELETE FILES", "SIZE", "MANIFESTS", "SNAPSHOTS"}, shapeRow("before", r.Before)}
		if r.After != nil {
			rows = append(rows, shapeRow("after", r.After))
		}
		a.printColumns(rows)

		var files, bytes int64
		for _, w := range r.Rewrites {
			files, bytes = files+int64(w.Files), bytes+w.Bytes
		}
		text := "  Rewrote %s files (%s), expired %s snapshots and deleted %s files (%s); %s more wait out retention.file_grace."
		if dryRun {
			text = "  Would rewrite %s files (%s), expire %s snapshots and delete %s files (%s); %s more wait out retention.file_grace."
		}
		a.printf(text, count(files), size(bytes), count(int64(r.ExpiredSnapshots)),
			count(int64(r.DeletedFiles)), size(r.DeletedBytes), count(int64(r.MarkedFiles)))
	} else if r.Error == "" {
		a.printf("  not created yet")
	}
	for _, note := range r.Notes {
		a.printf("  Note: %s", note)
	}
	if r.Error != "" {
		fmt.Fprintf(a.stderr, "ingest: %s: %s\n", printable(r.Table), printableLines(r.Error))
	}
}

func shapeRow(title string, s *maintain.Shape) []string {
	return []string{"  " + title, count(s.DataFiles), count(s.DeleteFiles), size(s.Bytes), count(s.Manifests), count(s.Snapshots)}
}
