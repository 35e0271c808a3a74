package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/daemon/health"
	"ingest/internal/daemon/server"
)

func (a *app) runCommand() *cobra.Command {
	var untilCaughtUp bool
	var profile string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Stream the configured topics into their tables",
		Example: `  ingest run -c ingest.yaml
  ingest run --brokers localhost:9092 --topic orders --table shop.orders --until-caught-up`,
		RunE: func(*cobra.Command, []string) error {
			stopProfile, err := startProfile(profile)
			if err != nil {
				return usageError{err}
			}
			// SIGHUP must not end the process. One that arrives before the daemon is ready waits in the channel.
			began, hangups := time.Now(), make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			err = a.connect(readWrite, func(ctx context.Context, s *scope) error { return a.run(ctx, s, untilCaughtUp, began, hangups) })
			return errors.Join(err, stopProfile())
		},
	}
	a.tablesFlags(cmd, "run only this `TABLE` (with --brokers, the table to write, by default default.TOPIC)")
	cmd.Flags().BoolVar(&untilCaughtUp, "until-caught-up", false, "commit all that is readable now, then exit")
	cmd.Flags().BoolVar(&a.json, "json", false, "print the closing summary as JSON")
	cmd.Flags().StringVar(&profile, "cpu-profile", "", "write a Go CPU profile of the run to `FILE`")
	return cmd
}

func (a *app) run(ctx context.Context, s *scope, untilCaughtUp bool, began time.Time, hangups <-chan os.Signal) error {
	cfg, log := s.cfg, a.log
	if routed := cfg.Routed(); len(routed) > 0 {
		return usagef("%s is a routed table, and runs only with the others of its entry; give --table the entry's name, with {route}", routed[0])
	}
	defer daemon.LimitMemory(cfg.Memory)()
	abort, stop, release := onSignals(ctx, log)
	defer release()
	d := daemon.New(cfg, s.Services, untilCaughtUp, log)
	registry := prometheus.NewRegistry()
	defer a.reloadOn(hangups, d, registry)()
	if cfg.HTTP.Listen != "" {
		stopServer, err := serve(cfg.HTTP.Listen, untilCaughtUp, server.Handler(d.Meters, registry), log)
		if err != nil {
			return fmt.Errorf("http.listen: %w; set it to a free address of this machine, or to off", err)
		}
		defer stopServer()
	}

	log.Info("started", "tables", len(cfg.Tables), "patterns", len(cfg.Patterns))
	stopMeter := func() {}
	if untilCaughtUp {
		stopMeter = a.meter.start("catching up", func() (read, total int64) {
			for _, p := range d.Progress() {
				read, total = read+p.Backlog-p.Unread, total+p.Backlog
			}
			return read, total
		}, log)
	}
	err := d.Run(abort, stop)
	stopMeter()
	if err == nil && untilCaughtUp && stop.Err() != nil {
		err = errors.New("stopped before it caught up; run it again to go on")
	}
	return errors.Join(err, a.printSummary(d.Progress(), time.Since(began)))
}

// serve starts the HTTP server. If a daemon cannot listen on the address that its config chose, it fails, since probes
// and alerts would otherwise watch another process. With the default address or --until-caught-up, another daemon may
// well hold the port, so serve falls back to a free one.
func serve(address string, untilCaughtUp bool, handler http.Handler, log *slog.Logger) (stop func(), err error) {
	stop, err = server.Start(address, handler, log)
	if err != nil && (untilCaughtUp || address == config.Default().HTTP.Listen) {
		log.Warn("cannot listen on http.listen; taking a free port on loopback", "error", err)
		return server.Start("127.0.0.1:0", handler, log)
	}
	return stop, err
}

func (a *app) printSummary(tables []health.Progress, took time.Duration) error {
	rows := [][]string{{"TABLE", "ROWS", "DEAD LETTERS", "SKIPPED", "FILES", "SIZE", "SNAPSHOTS", "STATE"}}
	var total, filtered, duplicates, replaced, deleted int64
	for _, t := range tables {
		rows = append(rows, []string{
			t.Table, count(t.Rows), count(t.DeadLetters), count(t.Skipped),
			count(t.Files), size(t.Bytes), count(t.Snapshots), t.State,
		})
		total, filtered = total+t.Rows, filtered+t.Filtered
		duplicates, replaced, deleted = duplicates+t.Duplicates, replaced+t.Replaced, deleted+t.Deleted
	}
	a.printColumns(rows)
	if filtered > 0 {
		a.printf("Left out %s records that do not meet `where`, or change nothing.", count(filtered))
	}
	if duplicates > 0 {
		a.printf("Left out %s duplicates.", count(duplicates))
	}
	if replaced+deleted > 0 {
		a.printf("Replaced %s rows by key, and deleted %s.", count(replaced), count(deleted))
	}
	if slices.ContainsFunc(tables, func(t health.Progress) bool { return t.Sent }) {
		a.printf("Rows that this member wrote and another committed are counted by that one.")
	}
	a.printf("Committed %s rows in %s (%s a second).", count(total), took.Round(10*time.Millisecond), count(float64(total)/took.Seconds()))
	return a.finish(map[string]any{"tables": tables, "seconds": took.Seconds()}, true)
}
