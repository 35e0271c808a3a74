package stream

import (
	"time"

	"ingest/freshness"
	"ingest/internal/config"
	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
	"ingest/internal/table/sink"
)

// Meter returns the table's meter. It may be called at any time.
func (p *Pipeline) Meter() *metrics.Table { return p.meter }

// newMeter returns the table's meter, and wraps cfg.Open so that calls to the tables it opens are timed.
func newMeter(cfg *Config, describe func(*health.Report)) *metrics.Table {
	meter, open := metrics.NewTable(metrics.Config{
		Name: cfg.Name, Topics: cfg.Topics, Writers: cfg.Writers, RateLimit: cfg.RateLimit,
		TargetFileSize: cfg.Compaction.TargetFileSize, Describe: describe,
	}), cfg.Open
	cfg.Open = func(name string) sink.Table { return meter.Timed(open(name)) }
	return meter
}

// describe completes the meter's report.
func (p *Pipeline) describe(r *health.Report, rule freshness.WatermarkRule) {
	r.Progress = p.Progress()
	r.MemoryUsed, r.MemoryShare = p.cfg.Memory.Used(), p.cfg.Memory.Share()

	now, w := time.Now(), p.latest.watermark.Load()
	if !w.Time.IsZero() {
		r.Watermark.At, r.Watermark.Delay = w.Time, now.Sub(w.Time).Seconds()
	}
	for i := range r.Partitions {
		one := &r.Partitions[i]
		// A record can claim a time before the year 0, which JSON cannot encode.
		if at := w.Highest(one.Topic, one.Partition).Add(-rule.Lateness); at.After(time.Time{}) {
			one.Watermark = at
		}
		if one.Idle = one.End >= 0 && w.Idle(rule, one.Topic, one.Partition, one.Committed, one.End, now); one.Idle {
			r.Watermark.IdlePartitions++
		}
	}
}

// measure notes that a job's records have joined the open batch.
func (a *assembler) measure(j *job) {
	pending, records := &a.open.pending, 0
	if pending.Last, pending.Backlog = j.read, j.backlog; pending.First.IsZero() {
		pending.First = j.read
	}
	for _, span := range j.spans {
		records += span.Records
		if span.Oldest != metrics.NoTime && (pending.Oldest.IsZero() || span.Oldest < pending.Oldest.UnixMicro()) {
			pending.Oldest = time.UnixMicro(span.Oldest)
		}
	}
	var bad map[string]int64
	if len(j.changes.Rejects)+len(j.late) > 0 {
		bad = map[string]int64{}
	}
	for _, reject := range j.changes.Rejects {
		bad[reject.Reason]++
	}
	if len(j.late) > 0 && a.cfg.Watermark.OnLate == config.DeadLetter {
		bad[reasonLate] = int64(len(j.late))
	}
	var rows int64
	if j.changes.Rows != nil {
		rows = j.changes.Rows.NumRows()
	}
	a.open.measured.Sample(records, j.times)
	a.meter.Decoded(&a.open.measured, int64(records+j.chunk.Unselected), rows, j.chunk.Payload(), int64(len(j.late)), bad)
	a.meter.Buffered(j.chunk.Ranges, j.spans)
}

// measureCommit notes that batches have just reached the table.
func (c *commitStage) measureCommit(batches []*batch) {
	began := time.Now().Add(-c.member.Took())
	for _, b := range batches {
		c.meter.Committed(&b.measured, began, c.lettersStoredAt, c.cfg.EventTime != "")
	}
	c.pace.observeCommit(batches[0], began)
}
