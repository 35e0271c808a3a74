package server

import (
	"encoding/json"
	"net/http"
	"time"

	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
)

// briefHistory is how many points a list of all tables shows of each.
const briefHistory = 30

func serveStatus(w http.ResponseWriter, r *http.Request, tables []*metrics.Table) {
	query, out := r.URL.Query(), health.Status{Time: time.Now().UTC(), Tables: []health.Diagnosed{}}
	for _, t := range tables {
		if query.Has("table") && query.Get("table") != t.Name() {
			continue
		}
		report := t.Report()
		if !isLocal(r) {
			report = report.Public() // before the findings, which repeat its errors
		}
		findings := health.Diagnose(report)
		if query.Has("brief") {
			report.Partitions, report.History = report.Partitions[:0], report.History[max(0, len(report.History)-briefHistory):]
			if !query.Has("members") {
				report.Members = nil
			}
		}
		out.Tables = append(out.Tables, health.Diagnosed{Report: report, Findings: findings})
	}
	body, err := json.Marshal(out)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(append(body, '\n')) // fails only if the client has gone
}
