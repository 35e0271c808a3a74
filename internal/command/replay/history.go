package replay

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/record/decode"
	"ingest/internal/stream"
)

// history is what Kafka says has happened to a letter's key since.
type history struct {
	inKafka bool // its own record is, so all later ones are
	touched bool
	// neverSet are the columns that every later change has left unchanged.
	neverSet []int
}

func (h *history) touch(e *effect) {
	if !h.touched {
		h.touched, h.neverSet = true, slices.Clone(e.unchanged)
	}
	h.neverSet = slices.DeleteFunc(h.neverSet, func(id int) bool { return !slices.Contains(e.unchanged, id) })
}

// readSince gives claims their histories, up to the table's position. It reads
// their own partitions from their offsets, and all from their times: a key may move.
func (t *trial) readSince(ctx context.Context, claims []*claim) error {
	if len(claims) == 0 {
		return nil
	}
	first := slices.MinFunc(claims, func(a, b *claim) int { return a.record.Timestamp.Compare(b.record.Timestamp) })
	from := checkpoint.Offsets{}
	for topic := range t.offsets {
		logs, err := t.Kafka.Logs(ctx, []string{topic})
		if errors.Is(err, source.ErrNoTopic) {
			continue
		} else if err != nil {
			return err
		}
		if id := t.offsets[topic].ID; id != "" && logs[0].ID != "" && id != logs[0].ID {
			continue
		}
		byTime, err := t.Kafka.Resolve(ctx, logs, config.Start{Time: first.record.Timestamp})
		if err != nil {
			return err
		}
		positions := maps.Clone(byTime[topic].Positions)
		for _, c := range claims {
			if p := c.record.Partition; c.record.Topic == topic && int(p) < len(logs[0].Partitions) {
				positions[p] = checkpoint.Position{Next: max(min(positions[p].Next, c.record.Offset), logs[0].Partitions[p].Start)}
			}
		}
		from[topic] = checkpoint.Topic{Positions: positions}
	}
	to := maps.Clone(t.offsets)
	maps.DeleteFunc(to, func(topic string, _ checkpoint.Topic) bool { return from[topic].Positions == nil })
	complete, err := t.read(ctx, claims, from, to)
	for _, c := range claims {
		c.inKafka = c.inKafka && complete
	}
	return err
}

// read adds the records in [from, to) to the claims' histories, and reports whether Kafka had them all.
func (t *trial) read(ctx context.Context, claims []*claim, from, to checkpoint.Offsets) (complete bool, err error) {
	if len(claims) == 0 {
		return true, nil
	}
	meta, cfg := t.committer.Metadata(), t.Table
	cfg.Evolve = false // the table has what its records needed
	decoder, err := stream.NewDecoder(cfg, t.format, meta.CurrentSchema(), meta.Schemas(), meta.LastColumnID(), meta.Version())
	if err != nil {
		return false, err
	}
	r := reading{trial: t, decoder: decoder, all: claims, byKey: map[string][]*claim{}, byKafkaKey: map[kafkaKey][]*claim{}, byPlace: map[place][]*claim{}}
	for _, c := range claims {
		r.byKey[c.key] = append(r.byKey[c.key], c)
		r.byKafkaKey[kafkaKeyOf(c.record)] = append(r.byKafkaKey[kafkaKeyOf(c.record)], c)
		r.byPlace[placeOf(c.record)] = append(r.byPlace[placeOf(c.record)], c)
	}
	complete = true
	for topic, at := range to {
		for partition, end := range at.Positions {
			err := t.Kafka.Read(ctx, topic, at.ID, partition, max(from[topic].Next(partition), 0), end.Next, func(record *kgo.Record) error {
				return r.add(ctx, record)
			})
			if errors.Is(err, source.ErrUnreadable) {
				complete = false
			} else if err != nil {
				return false, err
			}
		}
	}
	return complete, r.flush(ctx)
}

type place struct {
	topic     string
	partition int32
	offset    int64
}

func placeOf(r *kgo.Record) place { return place{r.Topic, r.Partition, r.Offset} }

// reading holds records from Kafka against claims.
type reading struct {
	*trial
	decoder    decode.ContextDecoder
	all        []*claim
	byKey      map[string][]*claim
	byKafkaKey map[kafkaKey][]*claim
	byPlace    map[place][]*claim

	batch []*kgo.Record
	size  int
}

func (r *reading) add(ctx context.Context, record *kgo.Record) error {
	if own := r.byPlace[placeOf(record)]; own != nil {
		for _, c := range own {
			c.inKafka = true
		}
		return nil
	}
	const overhead = 200
	if r.batch, r.size = append(r.batch, record), r.size+overhead+len(record.Key)+len(record.Value); r.size < chunkBytes {
		return nil
	}
	return r.flush(ctx)
}

func (r *reading) flush(ctx context.Context) error {
	records := r.batch
	if r.batch, r.size = nil, 0; len(records) == 0 {
		return nil
	}
	result, err := r.decoder.Decode(ctx, records)
	if err != nil {
		return err
	}
	defer result.Release()
	effects, err := r.effects(ctx, r.decoder, r.committer.Metadata().CurrentSchema(), records, result)
	if err != nil {
		return err
	}
	for _, reject := range result.Rejects {
		record := records[reject.Index]
		if err := r.tell(ctx, r.byKafkaKey[kafkaKeyOf(record)], record, nil); err != nil {
			return err
		}
	}
	for i, record := range records {
		for _, e := range effects[i] {
			claims := r.byKey[e.key]
			if e.op == decode.Truncate {
				claims = r.all
			}
			if err := r.tell(ctx, claims, record, &e); err != nil {
				return err
			}
		}
	}
	return nil
}

// tell shows a record to claims, unless it is still a letter itself.
func (r *reading) tell(ctx context.Context, claims []*claim, record *kgo.Record, e *effect) error {
	if len(claims) == 0 {
		return nil
	}
	if isLetter, err := r.isWaiting(ctx, record); err != nil || isLetter {
		return err
	}
	for _, c := range claims {
		c.meet(record, e)
	}
	return nil
}

// meet notes a record that the table has passed and that may have c's key. e is nil if it cannot be decoded.
func (c *claim) meet(r *kgo.Record, e *effect) {
	switch own := c.record; {
	case r.Topic != own.Topic || r.Partition != own.Partition:
		if !r.Timestamp.Before(own.Timestamp) {
			c.doubt = &otherLog
		}
	case r.Offset < own.Offset:
	case e == nil:
		c.doubt = &laterUnread // an earlier config may have taken it
	default:
		c.touch(e)
	}
}
