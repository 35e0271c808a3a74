package stream

import (
	"context"
	"slices"
	"time"

	"ingest/internal/config"
	"ingest/internal/daemon/metrics"
	"ingest/internal/record"
	"ingest/internal/record/format"
	"ingest/internal/table/tablewriter"
)

// decode decodes a job for a layout, and works out its event times. Late records get no rows, unless on_late keeps them.
func (s *parts) decode(ctx context.Context, j *job, l *tablewriter.Layout) {
	defer s.meter.End(s.meter.Begin(metrics.Decoding))
	j.layout, j.events, j.late = l, nil, nil
	if s.router != nil {
		if j.routing, j.decodeErr = s.router.format.Route(ctx, j.chunk.Records, j.chunk.Memo()); j.decodeErr == nil {
			j.changes = record.Changes{Rejects: slices.Clone(j.routing.Rejects)}
			s.stampRanges(j)
		}
		return
	}
	decoder := format.Selected(l.Decoder, j.chunk.Records, j.chunk.Memos())
	if j.changes, j.decodeErr = decoder.Decode(ctx, j.chunk.Records); j.decodeErr != nil || j.changes.Needs != nil {
		return
	}
	if l.EventTime != nil {
		j.events = j.eventTimes()
	}
	earliest, w := s.stampRanges(j), s.latest.watermark.Load()
	if w.Time.IsZero() || earliest >= w.Time.UnixMicro() {
		return
	}
	j.watermark = w.Time
	for _, change := range j.changes.All() {
		i, r := change.Source, j.chunk.Records[change.Source]
		if _, event := j.times(i); event != metrics.NoTime && w.Late(r.Topic, r.Partition, r.Offset, time.UnixMicro(event)) {
			j.late = append(j.late, i)
		}
	}
	if j.late = slices.Compact(j.late); len(j.late) > 0 && s.cfg.Watermark.OnLate != config.Keep {
		j.decodeErr = j.changes.Select(func(i int) bool { _, late := slices.BinarySearch(j.late, i); return !late })
	}
}
