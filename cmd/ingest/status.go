package main

import (
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ingest/internal/inspect"
)

func (a *app) statusCommand() *cobra.Command {
	var tables selection
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each table's lag and figures; needs no running daemon",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, services, err := a.connect(cmd, tables, true)
			if err != nil {
				return err
			}
			defer services.Close()
			return a.printStatus(eachTable(cmd.Context(), cfg, services, inspect.StatusOf))
		},
	}
	tables.flags(cmd, "only this `TABLE`")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) printStatus(tables []inspect.Status) (err error) {
	if a.json {
		err = a.printJSON(map[string]any{"tables": tables})
	} else {
		rows := [][]string{{"TABLE", "LAG", "ROWS", "FILES", "SIZE", "SNAPSHOTS", "DEAD LETTERS", "LAST COMMIT"}}
		for _, t := range tables {
			last := "-"
			if t.LastCommit != nil {
				last = humanize.Time(*t.LastCommit)
			} else if !t.Exists && t.Error == "" {
				last = "not created yet"
			}
			rows = append(rows, []string{
				t.Table, known(t.Lag, count), known(t.Rows, count), known(t.Files, count), known(t.Bytes, size),
				count(int64(t.Snapshots)), known(t.DeadLetters, count), last,
			})
		}
		a.printColumns(rows)
	}
	for _, t := range tables {
		if a.printProblems(t.Table, t.Halt, t.Error) {
			err = errReported
		}
	}
	return err
}
