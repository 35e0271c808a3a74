package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/routes"
)

// A scope is what a command works on: the config with only the selected tables, and its services.
type scope struct {
	*daemon.Services
	cfg     *config.Config
	refused []config.Refusal // the topics that findTables found no table for
	// tables are cfg's, with each router followed by its routed tables, as listTables found them.
	tables []routes.Table
}

// A step is a part of a command's work.
type step func(context.Context, *scope) error

// Whether a command may write to the catalog.
const readOnly, readWrite = true, false

// connect opens the scope, and runs the steps until one fails.
func (a *app) connect(access bool, steps ...step) error {
	cfg, err := a.load()
	if err != nil {
		return usageError{err}
	}
	services, err := daemon.Connect(a.cmd.Context(), cfg, access)
	if err != nil {
		return usageError{err}
	}
	defer services.Close()
	s := &scope{Services: services, cfg: cfg}
	for _, do := range steps {
		if err := do(a.cmd.Context(), s); err != nil {
			return err
		}
	}
	return nil
}

// onTables completes a command that takes no flags but those that choose its tables, and --json.
func (a *app) onTables(cmd *cobra.Command, access bool, steps ...step) *cobra.Command {
	cmd.RunE = func(*cobra.Command, []string) error { return a.connect(access, steps...) }
	a.tablesFlags(cmd, "only this `TABLE`")
	return a.withJSONFlag(cmd)
}

func (a *app) load() (*config.Config, error) {
	names := a.tables
	if a.table != "" {
		names = []string{a.table}
	}
	if a.brokers != "" {
		if a.cmd.Flags().Changed("config") {
			return nil, errors.New("give either a config file or --brokers, not both")
		}
		if len(names) > 1 {
			return nil, errors.New("with --brokers, --table names the one table to fill; for several, write a config file")
		}
		return config.FromFlags(a.brokers, a.topic, cmp.Or(names...))
	}
	cfg, err := config.Load(a.configPath, inspect.CheckKeyColumn)
	if err != nil || len(names) == 0 {
		return cfg, err
	}
	return cfg, cfg.Select(names...)
}

// loadWithoutKafka falls back on the config that `ingest run --brokers` uses, unless the command needs a file's tables.
func (a *app) loadWithoutKafka(needsTables bool) (*config.Config, error) {
	if _, err := os.Stat(a.configPath); a.cmd.Flags().Changed("config") || !errors.Is(err, fs.ErrNotExist) {
		return config.LoadWithoutKafka(a.configPath, inspect.CheckKeyColumn)
	}
	if needsTables {
		return nil, fmt.Errorf("there is no %s in this directory: "+
			"name a config with -c FILE, or a table in ./warehouse with --table", a.configPath)
	}
	return config.Default(), nil
}

// findTables replaces the config's patterns with the tables of the topics in Kafka now.
func findTables(ctx context.Context, s *scope) error {
	ctx, cancel := context.WithTimeout(ctx, inspect.Timeout)
	defer cancel()
	tables, refused, err := s.Find(ctx, s.cfg)
	if err == nil {
		err = s.SettleStarts(ctx, s.cfg, tables, false)
	}
	if err != nil {
		return err
	}
	s.cfg.Tables, s.cfg.Patterns, s.refused = append(s.cfg.Tables, tables...), nil, refused
	if names := s.cfg.Unmatched(tables, refused); len(names) > 0 {
		return usagef("no topic in Kafka leads to table %q", names[0])
	}
	return nil
}

// findStoredTables replaces the config's patterns with the tables that they have filled. It needs no Kafka.
func findStoredTables(ctx context.Context, s *scope) error {
	tables, err := daemon.Stored(ctx, s.Catalog, s.cfg)
	if err != nil {
		return err
	}
	s.cfg.Tables, s.cfg.Patterns = tables, nil
	if names := s.cfg.Unmatched(tables, nil); len(names) > 0 {
		return usagef("the catalog has no table %q that a topic_pattern has filled", names[0])
	}
	return nil
}

// listTables sets the scope's tables. It comes after findTables or findStoredTables.
func listTables(ctx context.Context, s *scope) error {
	ctx, cancel := context.WithTimeout(ctx, inspect.Timeout)
	defer cancel()
	s.tables = daemon.Expand(ctx, s.Catalog, s.cfg, s.cfg.Tables)
	for _, name := range s.cfg.Routed() {
		if !slices.ContainsFunc(s.tables, func(t routes.Table) bool { return t.Name == name || t.Err != nil && t.CanRouteTo(name) }) {
			return usagef("no record has been routed to table %q", name)
		}
	}
	return nil
}

// isChosen reports whether a table is worth a line even with nothing to say of it: it is not just one of a router's many.
func (s *scope) isChosen(t routes.Table) bool {
	return !t.IsRouted() || slices.Contains(s.cfg.Routed(), t.Name)
}

// requireOneTable fails unless the scope has exactly one table, or one routed entry.
func requireOneTable(_ context.Context, s *scope) error {
	if len(s.cfg.Tables) == 0 && len(s.refused) > 0 {
		return s.refused[0]
	}
	if _, err := s.cfg.Table(""); err != nil {
		return usageError{err}
	}
	return nil
}

// withRefused adds the refused topics, if any, to a command's JSON.
func (s *scope) withRefused(report map[string]any) map[string]any {
	if len(s.refused) > 0 {
		report["refused"] = s.refused
	}
	return report
}
