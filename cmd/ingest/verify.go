package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/command/verify"
	"ingest/internal/daemon"
)

func (a *app) verifyCommand() *cobra.Command {
	var from string
	var options verify.Config
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Audit tables against Kafka: every record once, and every file there",
		Long: `Audit tables against Kafka: every record once, and every file there.

It accounts for each committed record that Kafka still has below the offsets of a
table's current snapshot, and says what it could not audit. It changes nothing, and
may run beside a daemon. The exit status is 0 if every verdict is sound or partial,
and 1 if one is unsound or inconclusive, or a pattern's topic was refused a table.`,
		Example: "  ingest verify --table shop.orders\n  ingest verify --deep --from 2026-03-01 --json",
		RunE: func(*cobra.Command, []string) (err error) {
			if from != "" {
				if options.From, err = parseTime("--from", from); err != nil {
					return err
				}
			}
			return a.connect(readOnly, findTables, listTables, func(ctx context.Context, s *scope) error {
				return a.verify(ctx, s, options)
			})
		},
	}
	a.tablesFlags(cmd, "only this `TABLE`")
	cmd.Flags().BoolVar(&options.Deep, "deep", false, "compare each row's values with its record's too")
	cmd.Flags().StringVar(&from, "from", "", "only records from this Kafka `TIME` on; UTC unless it has a zone")
	return a.withJSONFlag(cmd)
}

func (a *app) verify(ctx context.Context, s *scope, options verify.Config) error {
	ok := len(s.refused) == 0 // their records are in no table
	if ok && len(s.cfg.Tables) == 0 {
		return errors.New("there is no table to audit: no topic in Kafka leads to one")
	}
	defer daemon.LimitMemory(s.cfg.Memory)()
	options.Kafka, options.Memory, options.SpillDir = s.Kafka, daemon.NewBudget(s.cfg.Memory).Account(), s.cfg.StateDir
	options.Open, options.Selects = s.Open, s.cfg.SelectsRouted

	reports := []verify.Report{}
	for _, options.Table = range s.cfg.Tables {
		var progress gauge
		options.Progress = progress.set
		stopMeter := a.meter.start("verifying", progress.get, a.log.With("table", options.Name))
		audited := verify.Run(ctx, options)
		stopMeter()
		for _, report := range audited {
			reports, ok = append(reports, report), ok && report.Passed()
			a.printAudit(report)
		}
	}
	for _, r := range s.refused {
		a.printf("Not audited: %s", r)
	}
	return a.finish(s.withRefused(map[string]any{"tables": reports}), ok)
}

func (a *app) printAudit(r verify.Report) {
	if r.SnapshotID == nil {
		a.printf("%s: %s", r.Table, r.Verdict)
	} else {
		a.printf("%s: %s at snapshot %d", r.Table, r.Verdict, *r.SnapshotID)
	}
	if n := r.Records; n.Total > 0 {
		parts := []string{count(n.InTable) + " in the table"}
		if n.Routed > 0 {
			parts[0] = count(n.Routed) + " routed to its tables"
		}
		for _, part := range []struct {
			n    int64
			text string
		}{
			{n.DeadLettered, "dead-lettered"}, {n.Filtered, "filtered"}, {n.Superseded, "superseded"},
			{n.Deletes, "deletes"}, {n.Missing, "missing"}, {n.Unaudited, "not audited"},
		} {
			if part.n > 0 {
				parts = append(parts, count(part.n)+" "+part.text)
			}
		}
		a.printf("  %s records: %s", count(n.Total), strings.Join(parts, ", "))
	}
	if r.SnapshotID != nil {
		rows := "rows"
		if r.Deep {
			rows = "rows with their values"
		}
		a.printf("  Checked %s %s, %s files and the offsets of %s snapshots.", count(r.Rows), rows, count(r.Files), count(r.Snapshots))
	}
	if r.Lag > 0 {
		a.printf("  The table has yet to read %s later offsets.", count(r.Lag))
	}
	for _, m := range r.Moves {
		a.printf("  Snapshot %d set the offsets: %s", m.SnapshotID, m.Reason)
	}
	a.printFindings("Fault", r.Faults)
	a.printFindings("Not audited", r.Unaudited)
	if r.Error != "" {
		a.printf("  Error: %s", r.Error)
	}
}

// printFindings prints one heading for each run of findings that have the same kind and detail.
func (a *app) printFindings(title string, findings []verify.Finding) {
	const most = 10 // of ranges or files; the JSON has more
	for i, f := range findings {
		if i == 0 || f.Kind != findings[i-1].Kind || f.Detail != findings[i-1].Detail {
			a.printf("  %s (%s): %s", title, f.Kind, f.Detail)
		}
		switch {
		case f.Ranges != nil:
			var ranges []string
			for _, r := range f.Ranges[:min(len(f.Ranges), most)] {
				if text := offset(r.First); r.Last == r.First {
					ranges = append(ranges, text)
				} else {
					ranges = append(ranges, text+"-"+offset(r.Last))
				}
			}
			text := strings.Join(ranges, ", ")
			if more := int64(len(f.Ranges)-len(ranges)) + f.MoreRanges; more > 0 {
				text += fmt.Sprintf(" and %s more ranges", count(more))
			}
			if len(f.Columns) > 0 {
				text += ", in " + strings.Join(f.Columns, ", ")
			}
			a.printf("    topic %s partition %d: %s at %s", f.Topic, *f.Partition, count(f.Count), text)
		case f.Partition != nil:
			a.printf("    topic %s partition %d: %s", f.Topic, *f.Partition, count(f.Count))
		case f.Files != nil:
			for _, file := range f.Files[:min(len(f.Files), most)] {
				a.printf("    %s", file)
			}
			if f.Count > most {
				a.printf("    and %s more", count(f.Count-most))
			}
		case f.SnapshotID != nil && f.Count > 1:
			a.printf("    snapshot %d and %s before it", *f.SnapshotID, count(f.Count-1))
		case f.SnapshotID != nil:
			a.printf("    snapshot %d", *f.SnapshotID)
		case f.Topic != "":
			a.printf("    topic %s", f.Topic)
		case f.Count > 0:
			a.printf("    %s in all", count(f.Count))
		}
	}
}
