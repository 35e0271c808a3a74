package main

import (
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ingest/internal/inspect"
)

func (a *app) statusCommand() *cobra.Command {
	return report[inspect.Status]{
		use:    "status",
		short:  "Show each table's lag and figures; needs no running daemon",
		look:   inspect.StatusOf,
		header: []string{"TABLE", "LAG", "ROWS", "FILES", "SIZE", "SNAPSHOTS", "DEAD LETTERS", "LAST COMMIT"},
		rows:   statusRows,
	}.command(a)
}

func statusRows(t inspect.Status) [][]string {
	last := "-"
	if t.LastCommit != nil {
		last = humanize.Time(*t.LastCommit)
	} else if !t.Exists && t.Error == "" {
		last = "not created yet"
	}
	return [][]string{{
		t.Table, known(t.Lag, count), known(t.Rows, count), known(t.Files, count), known(t.Bytes, size),
		count(int64(t.Snapshots)), known(t.DeadLetters, count), last,
	}}
}
