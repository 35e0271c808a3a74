package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/freshness"
	"ingest/internal/config"
	"ingest/internal/daemon"
	ice "ingest/internal/iceberg"
	"ingest/internal/kafka/source"
	"ingest/internal/retry"
	"ingest/internal/table/routes"
)

const (
	// The pause between attempts is a tenth of the wait so far, within these bounds.
	shortestPause = 100 * time.Millisecond
	longestPause  = 5 * time.Second

	// The first attempt gets at least firstAttemptTimeout, so that a table that is already complete passes however
	// short the timeout is.
	firstAttemptTimeout = 5 * time.Second
	logEvery            = time.Minute
)

// Complete is a snapshot that is complete through some event time.
type Complete struct {
	Table      string    `json:"table"`
	SnapshotID int64     `json:"snapshot_id"`
	Watermark  time.Time `json:"watermark,omitzero"`
	// By is "watermark" or "caught_up".
	By string `json:"by"`
	// Tables has, for a router, the snapshot IDs of its tables.
	Tables map[string]int64 `json:"tables,omitempty"`
}

// Wait returns once the config's only table is complete through an event time. It waits out outages and halts, except
// the halt for a table that a newer version of ingest has written. If ctx ends, the error says what was still lacking.
func Wait(ctx context.Context, s *daemon.Services, cfg *config.Config, through time.Time, log *slog.Logger) (Complete, error) {
	w := waiter{services: s, cfg: cfg, through: through, goals: map[string]source.Log{}}
	var lacking error
	var logged time.Time
	for began := time.Now(); ; {
		parent, limit := ctx, Timeout
		if deadline, set := ctx.Deadline(); set && lacking == nil && time.Until(deadline) < firstAttemptTimeout {
			parent, limit = context.WithoutCancel(ctx), firstAttemptTimeout
		}
		attempt, cancel := context.WithTimeout(parent, limit)
		complete, err := w.check(attempt)
		cancel()
		if err == nil || errors.Is(err, checkpoint.ErrNewer) {
			return complete, err
		}
		if ctx.Err() != nil {
			return Complete{}, cmp.Or(lacking, err) // the error of an attempt that was cut short says little
		}
		if lacking = err; time.Since(logged) > logEvery {
			log.Info("waiting", "why", lacking)
			logged = time.Now()
		}
		if !retry.Sleep(ctx, min(max(time.Since(began)/10, shortestPause), longestPause)) {
			return Complete{}, lacking
		}
	}
}

type waiter struct {
	services *daemon.Services
	cfg      *config.Config
	through  time.Time
	// goals holds each topic's end offsets as they were first seen after the clock passed through plus the lateness.
	goals map[string]source.Log
	// routed is set once a router has been complete.
	routed *routedGoal
}

// check makes one attempt. Its error says why the table is not complete.
func (w *waiter) check(ctx context.Context) (Complete, error) {
	cfg, err := w.table(ctx)
	if err != nil {
		return Complete{}, err
	}
	if cfg.IsRouter() {
		return w.checkRouted(ctx, cfg)
	}
	passed := w.clockHasPassed(cfg)
	meta, err := load(ctx, w.services.Catalog, cfg.Name)
	if err != nil {
		return Complete{}, err
	}
	return w.checkTable(ctx, routes.Table{Table: cfg}, meta, passed)
}

func (w *waiter) clockHasPassed(cfg config.Table) bool {
	return time.Now().After(w.through.Add(cfg.Watermark.Lateness))
}

// checkTable is check for one version of a table. passed is what clockHasPassed said before that was loaded.
func (w *waiter) checkTable(ctx context.Context, t routes.Table, meta table.Metadata, passed bool) (Complete, error) {
	cfg, head := t.Table, ice.HeadOf(meta)
	if head.Snapshot == nil {
		return Complete{}, fmt.Errorf("table %s has no snapshot yet", cfg.Name)
	}
	mark, err := committer.Watermark(meta)
	if err != nil {
		return Complete{}, err
	}
	complete := Complete{Table: cfg.Name, SnapshotID: head.ID(), Watermark: mark.Time, By: "watermark"}
	offsets, err := committer.New(meta, committer.Config{Table: w.services.Catalog.Table(cfg.Name)}).Recover(ctx)
	if err != nil {
		return Complete{}, err
	}
	if offsets, err = t.Effective(ctx, w.services.Kafka, offsets); err != nil {
		return Complete{}, err
	}
	if cfg.Topics, err = w.sourceTopics(ctx, cfg, mark, offsets); err != nil {
		return Complete{}, err
	}
	why := whyNotByWatermark(cfg, mark, offsets, w.through)
	if cfg.IsRouter() && cfg.EventTime != "" {
		why, complete.Watermark = errors.New("a router has no watermark of event_time"), time.Time{}
	}
	if why == nil {
		return complete, nil
	}
	if !passed {
		return Complete{}, fmt.Errorf("%w, and the clock has not passed %s",
			why, w.through.Add(cfg.Watermark.Lateness).Format(time.RFC3339Nano))
	}
	if err := w.whyNotCaughtUp(ctx, cfg, offsets); err != nil {
		return Complete{}, fmt.Errorf("%w, and %w", why, err)
	}
	complete.By = "caught_up"
	return complete, nil
}

// table returns the table's settings. A pattern's topics may change during the wait.
func (w *waiter) table(ctx context.Context) (config.Table, error) {
	if len(w.cfg.Tables) > 0 {
		return w.cfg.Tables[0], nil
	}
	tables, refused, err := w.services.Find(ctx, w.cfg)
	switch {
	case err != nil:
		return config.Table{}, err
	case len(tables) > 0:
		return tables[0], nil
	case len(refused) > 0:
		return config.Table{}, refused[0]
	}
	return config.Table{}, errors.New("no topic in Kafka leads to the table")
}

// sourceTopics returns the table's topics, plus those that another process seems to read into it.
func (w *waiter) sourceTopics(
	ctx context.Context, cfg config.Table, mark freshness.Watermark, offsets checkpoint.Offsets,
) ([]string, error) {
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(offsets)), func(topic string) bool {
		rule := freshness.WatermarkRule{IdleAfter: cfg.Watermark.IdleAfter}
		return slices.Contains(cfg.Topics, topic) || mark.Abandoned(rule, topic, time.Now())
	})
	if len(others) == 0 {
		return cfg.Topics, nil
	}
	existing, err := w.services.Kafka.Topics(ctx)
	return slices.Concat(cfg.Topics, slices.DeleteFunc(others, func(topic string) bool { return !slices.Contains(existing, topic) })), err
}

func whyNotByWatermark(cfg config.Table, mark freshness.Watermark, offsets checkpoint.Offsets, through time.Time) error {
	if mark.Time.IsZero() {
		return errors.New("the table has no watermark")
	}
	// A record at the watermark itself is still on time.
	if !mark.Time.After(through) {
		return fmt.Errorf("the watermark is at %s", mark.Time.Format(time.RFC3339Nano))
	}
	// The watermark does not go back when offsets are rewound or a topic is added, so check the offsets too.
	for _, topic := range cfg.Topics {
		at, known := offsets[topic]
		for partition, p := range at.Positions {
			known = known && p.Next >= mark.Excused(topic, partition)
		}
		if !known {
			return fmt.Errorf("the watermark is ahead of records of topic %q that are still to be read", topic)
		}
	}
	return nil
}

// whyNotCaughtUp compares the table with the log end offsets, not the last stable offsets: a transaction that was open
// when the clock passed may hold earlier records.
func (w *waiter) whyNotCaughtUp(ctx context.Context, cfg config.Table, offsets checkpoint.Offsets) error {
	logs, err := w.services.Kafka.Logs(ctx, cfg.Topics)
	if err != nil {
		return err
	}
	var behind error
	for _, log := range logs {
		goal, set := w.goals[log.Topic]
		if !set || goal.ID != log.ID {
			goal, w.goals[log.Topic] = log, log
		}
		for p, now := range log.Partitions[:min(len(log.Partitions), len(goal.Partitions))] {
			next, end := max(0, offsets[log.Topic].Next(int32(p))), min(goal.Partitions[p].End, now.End)
			switch {
			case next >= end:
			case next >= now.Stable:
				behind = fmt.Errorf("an open transaction holds topic %q partition %d at offset %d", log.Topic, p, now.Stable)
			case behind == nil:
				behind = fmt.Errorf("the table has topic %q partition %d up to offset %d of %d", log.Topic, p, next, end)
			}
		}
	}
	// A position in a log that was cut or replaced proves nothing.
	gaps, err := w.services.Kafka.Gaps(ctx, logs, offsets)
	if err == nil && len(gaps) > 0 {
		err = fmt.Errorf("records were lost: %s", gaps)
	}
	return cmp.Or(err, behind)
}
