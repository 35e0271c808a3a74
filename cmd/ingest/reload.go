package main

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"ingest/internal/daemon"
)

// catchHangups keeps SIGHUP from ending the process. A signal that arrives before the daemon is ready waits in the channel.
func catchHangups() (hangups <-chan os.Signal, release func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals, func() { signal.Stop(signals) }
}

// onHangups calls reload for each signal, until stop is called.
func onHangups(hangups <-chan os.Signal, registry *prometheus.Registry, log *slog.Logger, reload func() error) (stop func()) {
	succeeded := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "ingest_config_reload_successful", Help: "0 if the last SIGHUP met a config that was refused, else 1.",
	})
	succeeded.Set(1)
	registry.MustRegister(succeeded)
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-hangups:
			}
			if err := reload(); err != nil {
				succeeded.Set(0)
				log.Error("the config was not reloaded, and nothing has changed", "why", err)
			} else {
				succeeded.Set(1)
				log.Info("reloaded the config")
			}
		}
	})
	return func() {
		close(done)
		running.Wait()
	}
}

func (a *app) reload(cmd *cobra.Command, tables selection, d *daemon.Daemon) error {
	if tables.brokers != "" {
		return errors.New("with --brokers there is no file to read")
	}
	cfg, err := a.load(cmd, tables)
	if err != nil {
		return err
	}
	return d.Reload(cfg)
}
