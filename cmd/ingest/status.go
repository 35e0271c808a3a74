package main

import (
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
)

func (a *app) statusCommand() *cobra.Command {
	return report[inspect.Status]{
		use:          "status",
		short:        "Show each table's lag, freshness, watermark, figures, group and halt; needs no running daemon",
		inspectTable: inspect.StatusOf,
		header: []string{
			"TABLE", "LAG", "FRESHNESS", "WATERMARK", "ROWS", "FILES", "SIZE", "SNAPSHOTS", "DEAD LETTERS", "MEMBERS", "LAST COMMIT",
		},
		rows: statusRows,
		more: a.printMembers,
	}.command(a)
}

func statusRows(t inspect.Status) [][]string {
	last := "-"
	if t.LastCommit != nil {
		last = humanize.Time(*t.LastCommit)
	} else if !t.Exists && t.Error == "" {
		last = "not created yet"
	}
	freshness, watermark := "-", "-"
	if t.Freshness != nil {
		freshness = seconds(*t.Freshness)
	}
	if t.Watermark != nil {
		watermark = t.Watermark.Format(time.RFC3339)
	}
	members := "-"
	if t.Group != nil && t.Group.Members != nil {
		members = count(int64(len(t.Group.Members)))
	}
	return [][]string{{
		t.Table, orDash(t.Lag, count), freshness, watermark, orDash(t.Rows, count), orDash(t.Files, count), orDash(t.Bytes, size),
		count(int64(t.Snapshots)), orDash(t.DeadLetters, count), members, last,
	}}
}
