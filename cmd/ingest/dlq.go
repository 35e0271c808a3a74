package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/command/replay"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/internal/table/tablewriter"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List or replay dead letters",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageError{errors.New("use `ingest dlq list` or `ingest dlq replay`")}
		},
	}
	cmd.AddCommand(
		a.lettersCommand("list", "Show the dead letters by cause, with an example of each", true, a.listLetters),
		a.lettersCommand("replay", "Try the dead letters again under the present config, adding each exactly once", false, a.replayLetters),
	)
	return cmd
}

func (a *app) lettersCommand(
	use, short string, readOnly bool, run func(context.Context, *config.Config, *daemon.Services) error,
) *cobra.Command {
	var tables selection
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, services, err := a.connect(cmd, tables, readOnly)
			if err != nil {
				return err
			}
			defer services.Close()
			if err := expandStoredPatterns(cmd.Context(), cfg, services.Catalog); err != nil {
				return err
			}
			return run(cmd.Context(), cfg, services)
		},
	}
	tables.flags(cmd, "only this `TABLE`")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) listLetters(ctx context.Context, cfg *config.Config, s *daemon.Services) (err error) {
	all := []inspect.Letters{}
	for _, table := range cfg.Tables {
		t := inspect.LettersOf(ctx, s.Catalog, table.Name)
		if all = append(all, t); t.Error != "" {
			err = errReported
		}
		switch {
		case a.json:
		case t.Error != "":
			a.printf("%s: %s", t.Table, t.Error)
		default:
			a.printf("%s: %s dead letters", t.Table, count(t.Count))
			a.printCauses(t.Causes)
		}
	}
	if a.json {
		return cmp.Or(a.printJSON(map[string]any{"tables": all}), err)
	}
	return err
}

func (a *app) printCauses(causes deadletter.Causes) {
	for _, c := range causes {
		cause := c.Reason
		if c.Field != "" {
			cause += " in " + c.Field
		}
		a.printf("  %s %s, from %s to %s", count(c.Count), cause, c.First.UTC().Format(time.RFC3339), c.Last.UTC().Format(time.RFC3339))
		a.printf("    such as topic %s partition %d offset %d: %s", c.Example.Topic, c.Example.Partition, c.Example.Offset, c.Example.Error)
		if c.Example.Value != "" {
			a.printf("    value: %s", c.Example.Value)
		}
	}
}

// replayLetters reports the dead letters that are still bad, but does not fail because of them.
func (a *app) replayLetters(ctx context.Context, cfg *config.Config, s *daemon.Services) (err error) {
	defer daemon.LimitMemory(cfg.Memory)()
	budget := daemon.NewBudget(cfg.Memory)
	memory, indexMemory := budget.Account(), budget.Account()
	all := []replay.Outcome{}
	for _, table := range cfg.Tables {
		t, failed := replay.Run(ctx, s.Kafka, tablewriter.Config{
			Table: table, Memory: memory, Log: a.logger(a.stderr), StateDir: cfg.StateDir, IndexMemory: indexMemory,
			Open: func(name string) sink.Table { return s.Catalog.Table(name) },
		})
		if failed != nil {
			t.Error, err = failed.Error(), errReported
		}
		if all = append(all, t); !a.json {
			a.printReplay(t)
		}
	}
	if a.json {
		return cmp.Or(a.printJSON(map[string]any{"tables": all}), err)
	}
	return err
}

func (a *app) printReplay(t replay.Outcome) {
	a.printf("%s: %s replayed, %s still bad", t.Table, count(t.Replayed), count(t.Failing.Count()))
	a.printCauses(t.Failing)
	for _, line := range []struct {
		n    int64
		text string
	}{
		{t.Filtered, "left out by `where`"},
		{t.Superseded, "superseded by later records of their keys"},
		{t.Duplicates, "dropped as duplicates of keys in the table"},
		{t.Unfilled, "unchanged values had no earlier row, and are null"},
		{t.InTable, "in the table already"},
		{t.Ahead, "not tried, as `ingest run` has yet to read their records again"},
	} {
		if line.n > 0 {
			a.printf("  %s %s", count(line.n), line.text)
		}
	}
	if t.Error != "" {
		a.printf("  error: %s", t.Error)
	}
}
