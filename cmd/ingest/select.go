package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
	"ingest/internal/daemon"
)

// inspectTimeout bounds the time that a command spends on one table, so that it ends even during an outage.
const inspectTimeout = time.Minute

// selection holds the flags that choose a command's tables: some of the config file's, or with --brokers and --topic
// one table and no file.
type selection struct {
	brokers, topic string
	table          string   // of a command that takes one
	tables         []string // of a command that takes several
}

// flags adds the flags of a command that takes several tables.
func (s *selection) flags(cmd *cobra.Command, tableUsage string) {
	cmd.Flags().StringArrayVar(&s.tables, "table", nil, tableUsage+"; may be repeated")
	s.topicFlags(cmd)
}

// flagsForOne adds the flags of a command that takes one table.
func (s *selection) flagsForOne(cmd *cobra.Command, tableUsage string) {
	cmd.Flags().StringVar(&s.table, "table", "", tableUsage)
	s.topicFlags(cmd)
}

func (s *selection) topicFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.brokers, "brokers", "", "with --topic, in place of a config file: `HOST:PORT`[,...]")
	cmd.Flags().StringVar(&s.topic, "topic", "", "with --brokers: the `TOPIC` to read")
	cmd.MarkFlagsRequiredTogether("brokers", "topic")
}

// names returns the tables that --table named.
func (s *selection) names() []string {
	if s.table != "" {
		return []string{s.table}
	}
	return s.tables
}

// connect returns the config with only the selected tables, and its services, which the caller closes.
func (a *app) connect(cmd *cobra.Command, s selection, readOnly bool) (*config.Config, *daemon.Services, error) {
	cfg, err := a.load(cmd, s)
	if err != nil {
		return nil, nil, usageError{err}
	}
	services, err := daemon.Connect(cmd.Context(), cfg, readOnly)
	if err != nil {
		return nil, nil, usageError{err}
	}
	return cfg, services, nil
}

func (a *app) load(cmd *cobra.Command, s selection) (*config.Config, error) {
	names := s.names()
	if s.brokers != "" {
		if cmd.Flags().Changed("config") {
			return nil, errors.New("give either a config file or --brokers, not both")
		}
		if len(names) > 1 {
			return nil, errors.New("with --brokers, --table names the one table to fill; for several, write a config file")
		}
		return config.FromFlags(s.brokers, s.topic, cmp.Or(names...))
	}
	cfg, err := config.Load(a.configPath, inspect.CheckKeyColumn)
	if err != nil || len(names) == 0 {
		return cfg, err
	}
	return cfg, cfg.Select(names...)
}

// hasConfig reports whether a file was named, or the default one is there.
func (a *app) hasConfig(cmd *cobra.Command) bool {
	_, err := os.Stat(a.configPath)
	return cmd.Flags().Changed("config") || !errors.Is(err, fs.ErrNotExist)
}

// loadWithoutKafka falls back on the default catalog, which `ingest run --brokers` writes to.
func (a *app) loadWithoutKafka(cmd *cobra.Command, tableNamed bool) (*config.Config, error) {
	if a.hasConfig(cmd) {
		return config.LoadWithoutKafka(a.configPath, inspect.CheckKeyColumn)
	}
	if !tableNamed {
		return nil, fmt.Errorf("there is no %s in this directory: "+
			"name a config with -c FILE, or a table in ./warehouse with --table", a.configPath)
	}
	return config.Default(), nil
}

// eachTable reports on the config's tables, several at once, in their order.
func eachTable[T any](
	ctx context.Context, cfg *config.Config, s *daemon.Services, report func(context.Context, *daemon.Services, config.Table) T,
) []T {
	out := make([]T, len(cfg.Tables))
	var group errgroup.Group
	group.SetLimit(16)
	for i, table := range cfg.Tables {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
			defer cancel()
			out[i] = report(ctx, s, table)
			return nil
		})
	}
	_ = group.Wait() // reports carry their own errors
	return out
}
