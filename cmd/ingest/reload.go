package main

import (
	"context"
	"errors"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"ingest/internal/daemon"
)

// reloadOn gives the daemon the config file anew at each signal, until stop is called.
func (a *app) reloadOn(signals <-chan os.Signal, d *daemon.Daemon, registry *prometheus.Registry) (stop func()) {
	succeeded := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "ingest_config_reload_successful", Help: "0 if the last SIGHUP met a config that was refused, else 1.",
	})
	succeeded.Set(1)
	registry.MustRegister(succeeded)
	return background(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
			}
			if err := a.reload(d); err != nil {
				succeeded.Set(0)
				a.log.Error("the config was not reloaded, and nothing has changed", "why", err)
			} else {
				succeeded.Set(1)
				a.log.Info("reloaded the config")
			}
		}
	})
}

func (a *app) reload(d *daemon.Daemon) error {
	if a.brokers != "" {
		return errors.New("with --brokers there is no file to read")
	}
	cfg, err := a.load()
	if err != nil {
		return err
	}
	return d.Reload(cfg)
}
