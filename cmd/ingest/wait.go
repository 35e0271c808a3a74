package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
)

func (a *app) waitCommand() *cobra.Command {
	var tables selection
	var through string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Block until a table is complete through an event time, then print its snapshot ID",
		Long: `Block until a table is complete through an event time, then print its snapshot ID.

That is when its watermark has passed the time, or when the clock has passed the
time plus watermark.lateness and the table has since caught up with Kafka.`,
		Example: `  ingest wait --table shop.orders --through 2026-03-02T00:00:00Z --timeout 2h`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			at, err := config.ParseStart(through)
			if err != nil || at.Time.IsZero() {
				return usageError{
					fmt.Errorf("--through: %q is not a time such as 2026-03-01 or 2026-03-01T08:00:00Z, in 1970 or later", through),
				}
			}
			if timeout < 0 {
				return usageError{errors.New("--timeout cannot be negative")}
			}
			return a.wait(cmd, tables, at.Time, timeout)
		},
	}
	tables.flagsForOne(cmd, "the `TABLE` to wait for")
	cmd.Flags().StringVar(&through, "through", "", "the event `TIME`; UTC unless it has a zone, and a date means its first moment")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up, with exit status 1, after this long (default never)")
	_ = cmd.MarkFlagRequired("through") // fails only for a flag that does not exist
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) wait(cmd *cobra.Command, tables selection, through time.Time, timeout time.Duration) error {
	cfg, services, err := a.connect(cmd, tables, true)
	if err != nil {
		return err
	}
	defer services.Close()
	if tables.table == "" {
		if _, err := cfg.Table(""); err != nil {
			return usageError{err}
		}
	}
	ctx := cmd.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	complete, err := inspect.Wait(ctx, services, cfg, through, a.logger(a.stderr))
	if err != nil && ctx.Err() == nil {
		return err
	} else if err != nil {
		return fmt.Errorf("not complete through %s after %s: %w", through.Format(time.RFC3339Nano), timeout, err)
	}
	if a.json {
		return a.printJSON(complete)
	}
	a.printf("%d", complete.SnapshotID)
	return nil
}
