package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
	"ingest/internal/kafka/source"
)

func (a *app) checkCommand() *cobra.Command {
	var tables selection
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Try the config against Kafka, the registry and the catalog, changing nothing",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.check(cmd, tables) },
	}
	tables.flags(cmd, "only this `TABLE`")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) check(cmd *cobra.Command, tables selection) error {
	cfg, services, err := a.connect(cmd, tables, true)
	if err != nil {
		return err
	}
	defer services.Close()
	reached := inspect.Reach(cmd.Context(), services, cfg, inspectTimeout)
	checks := []inspect.Check{}
	var refused []config.Refusal
	ok := reached.All()
	if ok {
		if refused, err = expandPatterns(cmd.Context(), cfg, services); err != nil {
			return err
		}
		checks = eachTable(cmd.Context(), cfg, services, inspect.CheckTable)
		ok = len(refused) == 0 && !slices.ContainsFunc(checks, func(c inspect.Check) bool { return c.Error != "" })
	}

	if a.json {
		out := map[string]any{"ok": ok, "services": reached.Services, "control_topic": reached.Control, "tables": checks}
		err = a.printJSON(withRefused(out, refused))
	} else {
		a.printf("config: ok")
		for _, r := range reached.Services {
			a.printf("%s: %s", strings.ReplaceAll(r.Service, "_", " "), cmp.Or(r.Error, "ok"))
		}
		if reached.Control != nil {
			a.printControl(*reached.Control)
		}
		for _, refusal := range refused {
			a.printf("error: %s", refusal)
		}
		if ok && len(checks) == 0 {
			a.printf("warning: no topic matches a topic_pattern yet")
		}
		for _, c := range checks {
			a.printCheck(c)
		}
	}
	if err == nil && !ok {
		return errReported
	}
	return err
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
		a.printf("  bad records: %s with reason %s, such as %s", count(int64(r.Count)), r.Reason, r.Example)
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
	a.printf("  to read: %s offsets, of which %s records were sampled", count(c.Lag), count(int64(c.Sampled)))
	if c.Filtered > 0 {
		a.printf("  `where` leaves out %s of those", count(int64(c.Filtered)))
	}
	a.printf("  guarantee:")
	for promise := range strings.SplitSeq(c.Guarantee, "; ") {
		a.printf("    %s", promise)
	}
}
