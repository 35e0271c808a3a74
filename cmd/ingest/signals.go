package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// A repeat of the same signal within duplicateWindow counts as the same request, because timeout(1) signals both its
// child and the child's process group.
const duplicateWindow = 200 * time.Millisecond

// onSignals returns two contexts: stop ends at the first SIGINT or SIGTERM, and abort at the second.
func onSignals(parent context.Context, log *slog.Logger) (abort, stop context.Context, release func()) {
	abort, cancelAbort := context.WithCancel(parent)
	stop, cancelStop := context.WithCancel(abort)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	return abort, stop, background(func(ctx context.Context) {
		defer cancelAbort()
		defer signal.Stop(signals)
		watchSignals(ctx, signals, cancelStop, cancelAbort, log)
	})
}

// watchSignals returns after the second signal, or when ctx ends.
func watchSignals(ctx context.Context, signals <-chan os.Signal, stop, abort func(), log *slog.Logger) {
	var first os.Signal
	var at time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case got := <-signals:
			if first == nil {
				log.Info("committing what is buffered; a second signal aborts")
				stop()
				first, at = got, time.Now()
			} else if got != first || time.Since(at) > duplicateWindow {
				log.Warn("aborting; the next run reads what is not committed")
				abort()
				return
			}
		}
	}
}
