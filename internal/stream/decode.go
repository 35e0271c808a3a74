package stream

import (
	"context"
	"time"

	"ingest/internal/config"
	"ingest/internal/daemon/metrics"
	"ingest/internal/record"
)

// decode decodes a job for a layout, and works out its event times. Late records get no rows, unless on_late keeps them.
func (s *session) decode(ctx context.Context, j *job, l *layout) {
	defer s.meter.End(s.meter.Begin(metrics.Decoding))
	j.layout, j.events, j.late = l, nil, nil
	if j.result, j.decodeErr = l.decoder.Decode(ctx, j.chunk.Records); j.decodeErr != nil || j.result.Needs != nil {
		return
	}
	if l.eventTime != nil {
		j.events = j.eventTimes()
	}
	earliest, w := s.stampRanges(j), s.watermark.Load()
	if w.Time.IsZero() || earliest >= w.Time.UnixMicro() {
		return
	}
	j.watermark = w.Time
	for i := range j.taken {
		r := j.chunk.Records[i]
		if _, event := j.times(i); event != metrics.NoTime && w.Late(r.Topic, r.Partition, r.Offset, time.UnixMicro(event)) {
			j.late = append(j.late, i)
		}
	}
	if len(j.late) > 0 && s.cfg.Watermark.OnLate != config.Keep {
		j.decodeWithoutLate(ctx)
	}
}

// decodeWithoutLate decodes the chunk again, leaving out its late records. Unlike removing their rows, this works for
// every format and column type, and it costs nothing while no record is late.
func (j *job) decodeWithoutLate(ctx context.Context) {
	var records []*record.Record
	var indexes []int
	for i, late := 0, j.late; i < len(j.chunk.Records); i++ {
		if len(late) > 0 && late[0] == i {
			late = late[1:]
		} else {
			records, indexes = append(records, j.chunk.Records[i]), append(indexes, i)
		}
	}
	j.result.Release()
	j.result, j.decodeErr = j.layout.decoder.Decode(ctx, records)
	for n, reject := range j.result.Rejects {
		j.result.Rejects[n].Index = indexes[reject.Index]
	}
	for n, i := range j.result.Filtered {
		j.result.Filtered[n] = indexes[i]
	}
}
