// Package tune predicts what each checkpoint interval would give and cost a table.
package tune

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/freshness"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/iceberg/tableprop"
	"ingest/internal/kafka/source"
)

var usualIntervals = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour,
}

const (
	minCommits = 3
	// These are assumed for a topic with no records.
	assumedRate, assumedRowBytes = 100, 100
	// With no target, an interval is good if it has files this large, or this few a day.
	goodFileBytes, goodFiles = 1 << 20, 10_000
)

// Question holds what the user wants to know. Its zero value asks about the table as it is.
type Question struct {
	// Intervals are shown beside the usual ones.
	Intervals []time.Duration
	// Rate, in records a second, replaces the topics' own.
	Rate float64
}

// Advice is the answer for one table. Durations are in seconds.
type Advice struct {
	Table string  `json:"table"`
	Rate  float64 `json:"records_per_second"`
	// Current is the configured interval, or the one that the target leads to.
	Current     float64  `json:"current_seconds"`
	Options     []Option `json:"intervals"`
	Recommended float64  `json:"recommended_seconds"`
	Why         string   `json:"why"`
	Assumptions []string `json:"assumptions"`
}

// Option is what one interval gives and costs.
type Option struct {
	Interval float64 `json:"interval_seconds"`
	// Freshness is at p99.
	Freshness float64 `json:"freshness_seconds"`
	// FileBytes and Files are of the data files that checkpoints add, before compaction.
	FileBytes float64 `json:"file_bytes"`
	Files     float64 `json:"files_per_day"`
	Snapshots float64 `json:"snapshots_per_day"`
	Requests  float64 `json:"store_requests_per_day"`
	// Compaction counts the bytes that compaction reads.
	Compaction float64 `json:"compaction_bytes_per_day"`
}

// Table answers a question from the table's history and its topics. It changes nothing.
func Table(ctx context.Context, s *daemon.Services, cfg config.Table, q Question) (Advice, error) {
	a := Advice{Table: cfg.Name}
	m, err := a.learn(ctx, s, cfg, q.Rate)
	if err != nil {
		return a, err
	}
	a.advise(m, cfg, q.Intervals)
	return a, nil
}

func (a *Advice) assume(format string, args ...any) {
	a.Assumptions = append(a.Assumptions, fmt.Sprintf(format, args...))
}

func (a *Advice) learn(ctx context.Context, s *daemon.Services, cfg config.Table, rate float64) (m model, err error) {
	t := s.Catalog.Table(cfg.Name)
	meta, err := t.Load(ctx)
	var past history
	if errors.Is(err, catalog.ErrNoTable) {
		meta = nil
	} else if err != nil {
		return m, fmt.Errorf("catalog: %w", err)
	} else if past, err = readHistory(ctx, t, meta); err != nil {
		return m, err
	}
	began := time.Now()
	_, _ = t.Load(ctx) // only timed, now that the connection is open
	// A commit stores data files, then manifests, and the catalog reads, writes and swaps.
	m.commit = (50*time.Millisecond + 4*past.roundTrip + 2*time.Since(began)).Seconds()

	logs, err := s.Kafka.Logs(ctx, cfg.Topics)
	if err != nil {
		return m, err
	}
	traffic, err := s.Kafka.Traffic(ctx, logs)
	if err != nil {
		return m, err
	}
	if len(past.commits) >= minCommits {
		m.timeline = timelineOf(past.since, past.commits)
	}
	if m.rate, m.timeline = a.pickRate(traffic, m.timeline); rate > 0 {
		m.rate, a.Assumptions = rate, []string{fmt.Sprintf("Records arrive at the given rate of %g a second.", rate)}
	}

	if m.timeline != nil {
		a.assume("Partitions and file sizes are like those of the table's last %d checkpoints, which cover %s.",
			len(m.timeline), rounded(m.timeline.length()))
	} else if m.timeline, meta, err = a.sample(ctx, s.Kafka, cfg, meta, logs, m.rate); err != nil {
		return m, err
	}
	var columns int
	var properties iceberg.Properties
	if meta != nil {
		fields, _ := iceberg.IndexByID(meta.CurrentSchema()) // without it, files only seem smaller
		columns, properties, m.period = len(fields), meta.Properties(), periodOf(meta.PartitionSpec())
	}
	m.target = float64(tableprop.TargetFileSize(properties, cfg.Compaction.TargetFileSize))
	m.fitSizes(columns)
	a.assume("A commit takes %s, going by reads of the catalog and the store from here.", rounded(m.commit))
	a.assume("One daemon writes the table, keeps up, and has the memory for a whole checkpoint.")
	return m, nil
}

// pickRate returns the offsets a second. It also returns past, unless that timeline is from much heavier traffic.
func (a *Advice) pickRate(traffic source.Traffic, past timeline) (float64, timeline) {
	measured := traffic.To.Sub(traffic.From).Seconds()
	// Timestamps from before the checkpoints that read them say nothing of when records arrive.
	if past != nil && (traffic.Offsets < 2 || float64(traffic.To.UnixMilli())/1000 < past[0].from) {
		a.assume("Records arrive as fast as the table has taken them, since Kafka has none with a recent timestamp.")
		return past.rate(), past
	}
	if traffic.Offsets < 2 {
		a.assume("Records arrive at %d a second, since Kafka has too few to measure. Set --rate to what you expect.", assumedRate)
		return assumedRate, nil
	}
	rate := float64(traffic.Offsets) / max(measured, 1)
	a.assume("Records arrive all day as in the %s up to %s, by their Kafka timestamps.",
		rounded(measured), traffic.To.UTC().Format(time.RFC3339))
	if measured < 60 {
		a.assume("That is a short time to measure: if those records were a burst, set --rate.")
	}
	if past != nil && past.rate() > 3*rate {
		past = nil // a backfill's checkpoints, or a rush hour's
	}
	return rate, past
}

// sample builds a timeline from the topics' newest records, in place of history. It also returns meta, or the metadata
// that the table would get.
func (a *Advice) sample(
	ctx context.Context, kafka *source.Cluster, cfg config.Table, meta table.Metadata, logs []source.Log, rate float64,
) (timeline, table.Metadata, error) {
	records, err := kafka.Newest(ctx, logs, trialRecords)
	if err != nil {
		return nil, nil, err
	}
	if len(records) == 0 {
		const rows = 1000
		a.assume("There is too little history and no record to sample, "+
			"so a row takes %d bytes and a checkpoint touches one partition.", assumedRowBytes)
		return timeline{{to: rows / rate, offsets: rows, files: []file{{rows: rows, bytes: rows * assumedRowBytes}}}}, meta, nil
	}
	a.assume("There is too little history at this rate, "+
		"so partitions and file sizes are those of a trial with the topics' last %d records.", len(records))
	return trial(ctx, cfg, meta, records, rate)
}

func periodOf(spec iceberg.PartitionSpec) (period float64) {
	periods := map[string]float64{"hour": 3600, "day": day, "month": 30 * day, "year": 365 * day}
	for _, field := range spec.Fields() {
		if p := periods[field.Transform.String()]; p > 0 && (period == 0 || p < period) {
			period = p
		}
	}
	return period
}

func (a *Advice) advise(m model, cfg config.Table, asked []time.Duration) {
	current, target := cfg.Checkpoint.Interval, cfg.Checkpoint.Freshness
	if target > 0 {
		pacer, commit := freshness.NewPacer(target), rounded(m.commit)
		for range 2 { // the pacer trusts a commit's duration once it has seen it twice
			pacer.Observe(freshness.Pending{}, commit, commit)
		}
		current = pacer.Interval().Round(10 * time.Millisecond)
	}
	if cfg.Keyed() {
		a.assume("The table has keys. Delete files, their compaction and the key index's time are not counted.")
	}
	a.Rate, a.Current = m.rate, current.Seconds()
	for _, interval := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(usualIntervals, asked, []time.Duration{current})))) {
		// The daemon takes four checkpoints per grace period at least.
		o := m.predict(min(interval, cfg.Retention.FileGrace/4).Seconds())
		o.Interval = interval.Seconds()
		a.Options = append(a.Options, o)
	}

	good := slices.IndexFunc(a.Options, func(o Option) bool {
		return o.Interval >= max(1, 2*m.commit) && (o.FileBytes >= goodFileBytes || o.Files <= goodFiles)
	})
	switch {
	case target > 0 && a.Current+m.commit <= target.Seconds():
		a.Recommended = a.Current
		a.Why = fmt.Sprintf("checkpoint.freshness is %s, and the daemon settles near this interval by itself", target)
	case target > 0:
		a.Recommended = a.Current
		a.Why = fmt.Sprintf("commits are too slow for checkpoint.freshness of %s, and this comes closest; raise the target to %s",
			target, rounded(3*m.commit))
	case good >= 0:
		a.Recommended, a.Why = a.Options[good].Interval, "it is the shortest with files of 1 MiB or more, or at most 10,000 files a day"
	default:
		a.Recommended = a.Options[len(a.Options)-1].Interval
		a.Why = "every interval makes many small files; partition the table more coarsely"
	}
}

// rounded turns seconds into a duration that reads well.
func rounded(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d > 10*time.Second {
		return d.Round(time.Second)
	}
	return d.Round(10 * time.Millisecond)
}
