package stream

import (
	"context"
	"maps"

	"ingest/checkpoint"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
	"ingest/internal/table/mapping"
)

// firstRecords returns the records to create the table from.
func (p *Pipeline) firstRecords(ctx context.Context, logs []source.Log) (_ []*record.Record, err error) {
	var from checkpoint.Offsets
	if route := p.cfg.Route; route != nil {
		if route.sample, err = p.format.Matching(ctx, route.sample, false); err != nil || len(route.sample) > 0 {
			return route.sample, err
		}
		from, err = p.firstOffsets(ctx, nil, logs)
	} else {
		from, err = p.cfg.Kafka.HoldStart(ctx, p.cfg.Name, logs, p.cfg.Start)
	}
	if err != nil || p.router != nil {
		return nil, err
	}
	return p.sample(ctx, logs, from)
}

// sample returns records to infer a new table's schema from. Only records that match `where` and are not deletes will do,
// and the first of those may be anywhere in the topics. So sample reads on until it finds some, and remembers how far it
// found none, for the next attempt to resume there.
func (p *Pipeline) sample(ctx context.Context, logs []source.Log, from checkpoint.Offsets) (kept []*record.Record, err error) {
	if len(p.cfg.Where) == 0 && p.cfg.WhereSQL == "" && p.cfg.Route == nil && !p.cfg.KeepsLast() {
		return p.checkedSample(ctx, logs, from)
	}
	// After the first match, at most moreSamples samples are read in all.
	const enoughRecords, enoughBytes, moreSamples = 1000, 4 << 20, 10
	from = maps.Clone(from)
	for name, passed := range p.unsampled {
		if passed.ID == from[name].ID {
			from[name] = passed
		}
	}
	for samples, size := 0, 0; len(kept) < enoughRecords && size < enoughBytes && samples < moreSamples; {
		sample, err := p.checkedSample(ctx, logs, from)
		if err != nil || len(sample) == 0 {
			return kept, err
		}
		matching, err := p.format.Matching(ctx, sample, p.unsampled == nil && samples == 0 && p.cfg.Route == nil)
		if err != nil {
			return nil, err
		}
		for _, r := range matching {
			kept, size = append(kept, r.Clone()), size+len(r.Value)
		}
		if from = offsetsAfter(from, sample); len(kept) == 0 {
			p.unsampled = from
		} else {
			samples++
		}
	}
	return kept, nil
}

// checkedSample returns the records after from, for a table that does not exist yet.
func (p *Pipeline) checkedSample(ctx context.Context, logs []source.Log, from checkpoint.Offsets) ([]*record.Record, error) {
	sample, err := p.cfg.Kafka.Sample(ctx, logs, from)
	if err == nil && p.paths.Due() {
		err = mapping.CheckPaths(ctx, p.paths, p.cfg.Kafka, p.cfg.Topics, nil, sample)
	}
	return sample, err
}

// offsetsAfter returns offsets, advanced past records.
func offsetsAfter(offsets checkpoint.Offsets, records []*record.Record) checkpoint.Offsets {
	ends := map[string]map[int32]checkpoint.Position{}
	for _, r := range records {
		if ends[r.Topic] == nil {
			ends[r.Topic] = map[int32]checkpoint.Position{}
		}
		ends[r.Topic][r.Partition] = checkpoint.Position{Next: r.Offset + 1, Epoch: checkpoint.NoEpoch}
	}
	for topic, positions := range ends {
		offsets = offsets.Move(topic, offsets[topic].ID, positions)
	}
	return offsets
}
