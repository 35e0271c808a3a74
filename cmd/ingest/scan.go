package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"ingest/catalog"
	"ingest/internal/scan"
)

func (a *app) scanCommand() *cobra.Command {
	var name string
	var limit uint32
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Print a table's rows",
		Long:  "Print the rows of any table in the catalog. With no config file, the catalog is the one in ./warehouse.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Scanning needs no Kafka, so after the no-file form of `run` it needs no flags for it.
			var tables selection
			if _, err := os.Stat(a.configPath); errors.Is(err, fs.ErrNotExist) && !cmd.Flags().Changed("config") && name != "" {
				tables = selection{brokers: "localhost:9092", topic: "unused"}
			}
			cfg, services, err := a.connect(cmd, tables, true)
			if err != nil {
				return err
			}
			defer services.Close()
			if name == "" {
				only, err := cfg.Table("")
				if err != nil {
					return usageError{err}
				}
				name = only.Name
			}
			return a.scan(cmd.Context(), services.Catalog, name, int64(limit))
		},
	}
	cmd.Flags().StringVar(&name, "table", "", "the `TABLE` to print (default: the config's only one)")
	cmd.Flags().Uint32Var(&limit, "limit", 0, "print at most `N` rows (default: all)")
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON Lines")
	return cmd
}

func (a *app) scan(ctx context.Context, cat *catalog.Catalog, name string, limit int64) error {
	table := cat.Table(name)
	meta, err := table.Load(ctx)
	if errors.Is(err, catalog.ErrNoTable) {
		return fmt.Errorf("the catalog has no table %s: `ingest run` creates a table at its first record", name)
	} else if err != nil {
		return err
	}
	files, err := table.FS(ctx)
	if err != nil {
		return err
	}
	rows := scan.Rows(ctx, meta, files, limit)
	if a.json {
		return scan.WriteJSON(a.stdout, meta.CurrentSchema(), rows)
	}
	return scan.WriteTable(a.stdout, meta.CurrentSchema(), rows, terminalWidth(a.stdout))
}
