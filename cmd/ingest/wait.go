package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/command/inspect"
)

func (a *app) waitCommand() *cobra.Command {
	var through string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Block until a table is complete through an event time, then print its snapshot ID",
		Long: `Block until a table is complete through an event time, then print its snapshot ID.

That is when its watermark has passed the time, or when the clock has passed the
time plus watermark.lateness and the table has since caught up with Kafka. An entry
with route is complete when its router and all its tables are.`,
		Example: `  ingest wait --table shop.orders --through 2026-03-02T00:00:00Z --timeout 2h`,
		RunE: func(*cobra.Command, []string) error {
			at, err := parseTime("--through", through)
			if err != nil {
				return err
			}
			if timeout < 0 {
				return usagef("--timeout cannot be negative")
			}
			return a.connect(readOnly, func(ctx context.Context, s *scope) error { return a.wait(ctx, s, at, timeout) })
		},
	}
	a.tableFlags(cmd, "the `TABLE` to wait for")
	cmd.Flags().StringVar(&through, "through", "", "the event `TIME`; UTC unless it has a zone, and a date means its first moment")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up, with exit status 1, after this long (default never)")
	_ = cmd.MarkFlagRequired("through") // fails only for a flag that does not exist
	return a.withJSONFlag(cmd)
}

func (a *app) wait(ctx context.Context, s *scope, through time.Time, timeout time.Duration) error {
	// A table of a pattern may be named before its topic exists.
	if err := requireOneTable(ctx, s); err != nil && a.table == "" {
		return err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	complete, err := inspect.Wait(ctx, s.Services, s.cfg, through, a.log)
	if err != nil && ctx.Err() == nil {
		return err
	} else if err != nil {
		return fmt.Errorf("not complete through %s after %s: %w", through.Format(time.RFC3339Nano), timeout, err)
	}
	a.printf("%d", complete.SnapshotID)
	return a.finish(complete, true)
}
