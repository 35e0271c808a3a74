package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/kafka/source"
)

func (a *app) checkCommand() *cobra.Command {
	return a.onTables(&cobra.Command{
		Use:   "check",
		Short: "Try the config against Kafka, the registry and the catalog, changing nothing",
	}, readOnly, a.check)
}

func (a *app) check(ctx context.Context, s *scope) error {
	reached := inspect.Reach(ctx, s.Services, s.cfg)
	checks := []inspect.Check{}
	ok := reached.All()
	if ok {
		if err := findTables(ctx, s); err != nil {
			return err
		}
		checks = inspect.CheckTables(ctx, s.Services, s.cfg)
		ok = len(s.refused) == 0 && !slices.ContainsFunc(checks, func(c inspect.Check) bool { return c.Error != "" })
	}

	a.printf("config: ok")
	for _, r := range reached.Services {
		a.printf("%s: %s", strings.ReplaceAll(r.Service, "_", " "), cmp.Or(r.Error, "ok"))
	}
	if reached.Control != nil {
		a.printControl(*reached.Control)
	}
	for _, refusal := range s.refused {
		a.printf("error: %s", refusal)
	}
	if ok && len(s.cfg.Tables) == 0 {
		a.printf("warning: no topic matches a topic_pattern yet")
	}
	idle := 0
	for _, c := range checks {
		if c.Router != "" && c.Sampled == 0 && c.Error == "" && len(c.Warnings) == 0 && !slices.Contains(s.cfg.Routed(), c.Table) {
			idle++
		} else {
			a.printCheck(c)
		}
	}
	if idle > 0 {
		a.printf("")
		a.printf("Routed tables with no sampled record, and nothing wrong: %s", count(idle))
	}
	for _, name := range s.cfg.Routed() {
		if ok && !slices.ContainsFunc(checks, func(c inspect.Check) bool { return c.Table == name }) {
			a.printf("warning: no record has been routed to %s, and no sampled one would be", name)
		}
	}
	result := map[string]any{"ok": ok, "services": reached.Services, "control_topic": reached.Control, "tables": checks}
	return a.finish(s.withRefused(result), ok)
}

// printControl reports on the control topic. A problem with it does not fail the check: a single member needs none,
// and several members still deliver exactly once without it.
func (a *app) printControl(c source.ControlCheck) {
	if c.State == source.ControlOff || c.State == source.ControlDenied {
		c.Detail += ". Several members would each commit their own batches"
	}
	a.printf("control topic: %s", c.Detail)
}

func (a *app) printCheck(c inspect.Check) {
	a.printf("")
	if c.Exists {
		a.printf("%s exists", c.Table)
	} else {
		a.printf("%s would be created", c.Table)
	}
	var rows [][]string
	for _, column := range c.Columns {
		kind := column.Type
		if column.Required {
			kind += " not null"
		}
		if column.Key {
			kind += ", key"
		}
		if column.New && c.Exists {
			kind += " (would be added)"
		}
		rows = append(rows, []string{"    " + column.Name, kind})
	}
	a.printColumns(rows)
	if len(c.PartitionBy) > 0 {
		a.printf("  partitioned by: %s", strings.Join(c.PartitionBy, ", "))
	}
	for _, r := range c.Rejected {
		a.printf("  bad records: %s with reason %s, such as %s", count(r.Count), r.Reason, r.Example)
	}
	for _, warning := range c.Warnings {
		a.printf("  warning: %s", warning)
	}
	for _, note := range c.Notes {
		a.printf("  note: %s", note)
	}
	if c.Error != "" {
		a.printf("  error: %s", c.Error)
		return
	}
	a.printf("  to read: %s offsets, of which %s records were sampled", count(c.Lag), count(c.Sampled))
	if c.Filtered > 0 {
		a.printf("  `where` leaves out %s of those", count(c.Filtered))
	}
	if c.Routes != nil {
		a.printf("  they go to %s tables", count(len(c.Routes)))
	}
	if c.Router != "" {
		return // its guarantee is its router's
	}
	a.printf("  guarantee:")
	for promise := range strings.SplitSeq(c.Guarantee, "; ") {
		a.printf("    %s", promise)
	}
}
