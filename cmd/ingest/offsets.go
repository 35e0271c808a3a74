package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
)

func (a *app) offsetsCommand() *cobra.Command {
	show := a.onTables(&cobra.Command{
		Use:   "show",
		Short: "Show where each table stands in each partition",
		Long: `Show where each table stands in each partition.

NEXT is the first offset that the table lacks. Kafka holds the offsets from START
to END, and an open transaction keeps those from STABLE on unreadable. LAG counts
the readable offsets that the table lacks. A routed table that has all its records
stands with its router.`,
	}, readOnly, findTables, listTables, a.showOffsets)
	return parentOf("offsets", "Show or move a table's position in Kafka", show, a.offsetsSetCommand())
}

func (a *app) showOffsets(ctx context.Context, s *scope) error {
	tables := inspect.Each(ctx, s.Services, s.tables, inspect.OffsetsOf)
	rows := [][]string{{"TABLE", "TOPIC", "PARTITION", "NEXT", "START", "STABLE", "END", "LAG"}}
	for _, t := range tables {
		for _, p := range t.Partitions {
			rows = append(rows, []string{
				t.Table, p.Topic, fmt.Sprint(p.Partition),
				orDash(p.Next, offset), offset(p.Start), offset(p.Stable), offset(p.End), count(p.Lag),
			})
		}
	}
	a.printColumns(rows)
	return finishWithProblems(a, s, tables)
}

func (a *app) offsetsSetCommand() *cobra.Command {
	var target inspect.Target
	var to string
	var partition int32
	var yes bool
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Move a table's position, after saying what would be skipped or read twice",
		Example: `  ingest offsets set --table shop.orders --to 2026-01-31T00:00:00Z
  ingest offsets set --table shop.orders --partition 3 --to 1200 --yes
  ingest offsets set --table shop.orders --group connect-orders-sink --yes
  ingest offsets set --table shop.orders --accept-loss --yes
  ingest offsets set --table shop.stock --rebuild --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if target.ControlTopic != "" && target.Group == "" {
				return usagef("--connect-control-topic is used only with --group")
			}
			if n, err := strconv.ParseInt(to, 10, 64); err == nil {
				target.Offset = &n
			} else if to == "unread" {
				target.Unread = true
			} else if target.Group == "" && !target.AcceptLoss && !target.Rebuild {
				start, err := config.ParseStart(to)
				if err != nil {
					return usagef("--to: %q %w", to, err)
				}
				target.Start = &start
			}
			if cmd.Flags().Changed("partition") {
				target.Partition = &partition
			}
			target.Topic = a.topic
			return a.connect(!yes, findTables, requireOneTable, listTables, func(ctx context.Context, s *scope) error {
				return a.setOffsets(ctx, s, target, yes)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&a.table, "table", "", "the `TABLE` to move (default: the config's only one)")
	flags.StringVar(&to, "to", "", "`WHERE`: earliest, latest, a time, one partition's offset, or on a mirror unread")
	flags.StringVar(&target.Group, "group", "", "move to the committed offsets of this consumer `GROUP`")
	flags.StringVar(&target.ControlTopic, "connect-control-topic", "",
		"with --group: the Kafka Connect sink's control `TOPIC`, if it has never committed")
	flags.BoolVar(&target.AcceptLoss, "accept-loss", false, "move just past the records that Kafka has lost")
	flags.BoolVar(&target.Rebuild, "rebuild", false, "remove all rows, and move to the beginning of every topic")
	flags.StringVar(&a.topic, "topic", "", "move only in this `TOPIC`")
	flags.Int32Var(&partition, "partition", 0, "move only in this `PARTITION`")
	flags.StringVar(&a.brokers, "brokers", "", "with --topic, in place of a config file: `HOST:PORT`[,...]")
	flags.BoolVar(&yes, "yes", false, "make the move")
	cmd.MarkFlagsOneRequired("to", "group", "accept-loss", "rebuild")
	cmd.MarkFlagsMutuallyExclusive("to", "group", "accept-loss", "rebuild")
	cmd.MarkFlagsMutuallyExclusive("partition", "rebuild")
	return a.withJSONFlag(cmd)
}

func (a *app) setOffsets(ctx context.Context, s *scope, target inspect.Target, yes bool) error {
	if t := s.tables[0]; t.IsRouter() && !s.cfg.SelectsRouted(t.Table) {
		return fmt.Errorf("%s: %w", t.Name, t.Err)
	}
	move, err := inspect.MoveTable(ctx, s.Services, s.tables[0], target, yes, a.log)
	if move == nil {
		return err
	}
	if len(move.Steps) > 0 || len(move.Tables) == 0 {
		a.printMove(move)
	}
	for _, routed := range move.Tables {
		a.printf("")
		a.printf("%s:", routed.Table)
		a.printMove(routed)
	}
	if err = errors.Join(err, a.finish(move, true)); err != nil || yes || len(move.Steps)+len(move.Tables) == 0 {
		return err
	}
	return usagef("nothing was changed: add --yes to make this move")
}

func (a *app) printMove(move *inspect.Move) {
	if len(move.Steps) == 0 {
		a.printf("%s has lost no records, so there is nothing to accept.", move.Table)
		return
	}
	rows := [][]string{{"TOPIC", "PARTITION", "FROM", "TO", "SKIPPED", "READ TWICE"}}
	for _, s := range move.Steps {
		rows = append(rows, []string{
			s.Topic, fmt.Sprint(s.Partition), orDash(s.From, offset), offset(s.To), count(s.Skipped), count(s.Repeated),
		})
	}
	a.printColumns(rows)
	if move.Lost != "" {
		a.printf("Lost: %s.", move.Lost)
	}
	if move.Caution != "" {
		a.printf("Caution: %s.", move.Caution)
	}
	if move.Applied {
		a.printf("Moved %s. A running daemon follows by itself.", move.Table)
	}
}
