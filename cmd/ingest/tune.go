package main

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/command/tune"
)

func (a *app) tuneCommand() *cobra.Command {
	var question tune.Question
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Show what each checkpoint interval would give and cost a table",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if rate := question.Rate; cmd.Flags().Changed("rate") && (math.IsNaN(rate) || rate < 1e-6 || rate > 1e9) {
				return usagef("--rate must be between 0.000001 and 1000000000 records a second")
			}
			for _, interval := range question.Intervals {
				if interval < 100*time.Millisecond || interval > 24*time.Hour {
					return usagef("--interval: %s is not between 100ms and 24h", interval)
				}
			}
			return a.connect(readOnly, findTables, requireOneTable, listTables, func(ctx context.Context, s *scope) error {
				if t := s.tables[0]; t.IsRouter() {
					return cmp.Or(t.Err, usagef("%s stands for many tables; choose one with --table", t.RouteTemplate))
				}
				ctx, cancel := context.WithTimeout(ctx, 5*inspect.Timeout)
				defer cancel()
				advice, err := tune.Table(ctx, s.Services, s.tables[0].Table, question)
				if err != nil {
					return err
				}
				a.printAdvice(advice)
				return a.finish(advice, true)
			})
		},
	}
	a.tableFlags(cmd, "the `TABLE` to tune")
	cmd.Flags().DurationSliceVar(&question.Intervals, "interval", nil, "also show this `INTERVAL`; may be repeated")
	cmd.Flags().Float64Var(&question.Rate, "rate", 0, "assume so many `RECORDS` a second, in place of the topics' own rate")
	return a.withJSONFlag(cmd)
}

func (a *app) printAdvice(advice tune.Advice) {
	decimals := max(0, 2-int(math.Floor(math.Log10(advice.Rate))))
	a.printf("%s, at %s records a second", advice.Table, humanize.CommafWithDigits(advice.Rate, decimals))
	a.printf("")
	rows := [][]string{{"INTERVAL", "FRESHNESS", "FILE SIZE", "FILES/DAY", "SNAPSHOTS/DAY", "REQUESTS/DAY", "COMPACTED/DAY"}}
	for _, o := range advice.Options {
		var marks []string
		if o.Interval == advice.Current {
			marks = append(marks, "now")
		}
		if o.Interval == advice.Recommended {
			marks = append(marks, "recommended")
		}
		interval := seconds(o.Interval)
		if len(marks) > 0 {
			interval += " (" + strings.Join(marks, ", ") + ")"
		}
		rows = append(rows, []string{
			interval, seconds(o.Freshness), size(int64(o.FileBytes)),
			count(o.Files), count(o.Snapshots), count(o.Requests), size(int64(o.Compaction)),
		})
	}
	a.printColumns(rows)
	a.printf("")
	a.printf("Recommended: %s, as %s.", seconds(advice.Recommended), advice.Why)
	a.printf("This assumes:")
	for _, assumption := range advice.Assumptions {
		a.printf("  %s", assumption)
	}
}
