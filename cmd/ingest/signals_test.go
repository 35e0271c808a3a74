package main

import (
	"log/slog"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOneSignalDeliveredTwiceDoesNotAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, acts := make(chan os.Signal), make(chan string, 3)
		go watchSignals(t.Context(), signals, func() { acts <- "stop" }, func() { acts <- "abort" }, slog.New(slog.DiscardHandler))
		signals <- syscall.SIGTERM
		signals <- syscall.SIGTERM
		require.Equal(t, "stop", <-acts)
		time.Sleep(time.Second) // on synctest's clock
		require.Empty(t, acts)
		signals <- syscall.SIGTERM
		require.Equal(t, "abort", <-acts)
	})
}
