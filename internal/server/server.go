// Package server answers a daemon's HTTP probes. It is read-only.
package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"ingest/internal/pipeline"
)

// Handler serves the routes for the tables that progress describes.
func Handler(progress func() []pipeline.Progress) http.Handler {
	mux := http.NewServeMux()
	// A halted table leaves the process healthy: a restart would not lift the
	// halt, and would disturb the other tables.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if slices.ContainsFunc(progress(), func(p pipeline.Progress) bool { return p.State == pipeline.Starting }) {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /api/status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_ = json.NewEncoder(w).Encode(map[string]any{"tables": progress()}) // fails only if the client has gone
	})
	return mux
}

// Start serves handler on address until stop is called.
func Start(address string, handler http.Handler, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the HTTP server stopped", "error", err)
		}
	})
	log.Info("serving HTTP", "address", listener.Addr().String())
	return func() {
		_ = server.Close() // nothing is left to do about it
		serving.Wait()
	}, nil
}
