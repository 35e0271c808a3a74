package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
	"ingest/internal/daemon"
)

// report is a command that inspects each table, and prints the results in columns.
type report[T interface{ TableProblems() inspect.Problems }] struct {
	use, short, long string
	inspectTable     func(context.Context, *daemon.Services, config.Table) T
	header           []string
	rows             func(T) [][]string
	// more, if set, prints what follows those lines.
	more func([]T)
}

func (r report[T]) command(a *app) *cobra.Command {
	var tables selection
	cmd := &cobra.Command{
		Use:   r.use,
		Short: r.short,
		Long:  r.long,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, services, err := a.connect(cmd, tables, true)
			if err != nil {
				return err
			}
			defer services.Close()
			refused, err := expandPatterns(cmd.Context(), cfg, services)
			if err != nil {
				return err
			}
			return r.print(a, cfg, eachTable(cmd.Context(), cfg, services, r.inspectTable), refused)
		},
	}
	tables.flags(cmd, "only this `TABLE`")
	a.jsonFlag(cmd)
	return cmd
}

// print returns an error if a table could not be inspected. A halted table is reported, but is not an error.
func (r report[T]) print(a *app, cfg *config.Config, tables []T, refused []config.Refusal) (err error) {
	rows := [][]string{r.header}
	var notes []string
	for i, t := range tables {
		rows = append(rows, r.rows(t)...)
		name, problems := cfg.Tables[i].Name, t.TableProblems()
		if problems.Halt != "" {
			notes = append(notes, name+" is halted: "+problems.Halt)
		}
		if problems.Error != "" {
			notes, err = append(notes, name+": "+problems.Error), errReported
		}
	}
	for _, refusal := range refused {
		notes = append(notes, refusal.Error())
	}
	if a.json {
		return cmp.Or(a.printJSON(withRefused(map[string]any{"tables": tables}, refused)), err)
	}
	a.printColumns(rows)
	if r.more != nil {
		r.more(tables)
	}
	for _, note := range notes {
		a.printf("%s", note)
	}
	return err
}
