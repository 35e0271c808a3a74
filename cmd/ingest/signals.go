package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

// onSignals returns two contexts: stop ends at the first SIGINT or SIGTERM, and abort at the second.
func onSignals(parent context.Context, log *slog.Logger) (abort, stop context.Context, release func()) {
	abort, cancelAbort := context.WithCancel(parent)
	stop, cancelStop := context.WithCancel(abort)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer signal.Stop(signals)
		for _, act := range []func(){
			func() { log.Info("committing what is buffered; a second signal aborts"); cancelStop() },
			cancelAbort,
		} {
			select {
			case <-signals:
				act()
			case <-abort.Done():
				return
			}
		}
	}()
	return abort, stop, func() {
		cancelStop()
		cancelAbort()
		<-done
	}
}
