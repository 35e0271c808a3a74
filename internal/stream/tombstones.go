package stream

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/kafka/source"
	"ingest/internal/table/position"
)

var errTombstonesDue = fmt.Errorf("%w: it has to note how long Kafka keeps its tombstones", checkpoint.ErrStale)

// trackTombstones commits an update of the table's checkpoint.Tombstones in the cases that ordinary checkpoints do not
// cover: on the first run, when a topic's settings change, and while the table is idle. asked is a time just before logs
// were listed.
func (p *Pipeline) trackTombstones(ctx context.Context, offsets checkpoint.Offsets, logs []source.Log, asked time.Time,
) (checkpoint.Offsets, error) {
	for _, log := range logs {
		ends := make([]int64, len(log.Partitions))
		for i, b := range log.Partitions {
			ends[i] = b.Stable
		}
		p.writer.Committer.NoteEnds(log.Topic, ends, asked)
	}
	renewed, err := p.renewTombstones(ctx, p.writer.Committer.Metadata(), logs, offsets, asked)
	if err != nil || renewed.String() == offsets.String() {
		return offsets, err
	}
	return renewed, p.writer.Committer.Move(ctx, committer.Move{From: offsets, To: renewed})
}

// renewTombstones is position.RenewTombstones, which for a routed table goes by how far it has really come.
func (p *parts) renewTombstones(ctx context.Context, meta table.Metadata, logs []source.Log, own checkpoint.Offsets, asked time.Time,
) (checkpoint.Offsets, error) {
	effective, err := p.effective(ctx, own)
	if err != nil {
		return nil, err
	}
	renewed, err := position.RenewTombstones(ctx, p.cfg.Kafka, p.entry(), meta, logs, effective, asked)
	for name, topic := range renewed {
		if topic.Tombstones != effective[name].Tombstones {
			own = own.WithTombstones(name, topic.Tombstones)
		}
	}
	return own, err
}

// TombstonesExpired implements Subscriber.
func (s *session) TombstonesExpired(topic string) bool {
	offsets := s.latest.offsets()
	if route := s.cfg.Route; route != nil {
		offsets = route.effective(offsets)
	}
	return offsets[topic].Tombstones.Expired(time.Now())
}

// Probe implements Subscriber. It ends the session if trackTombstones has something to commit.
func (s *session) Probe(ctx context.Context) error {
	if !s.entry().KeepsLast() {
		return nil
	}
	offsets, asked := s.latest.offsets(), time.Now()
	logs, err := s.cfg.Kafka.Logs(ctx, s.cfg.Topics)
	if err != nil {
		return nil //nolint:nilerr // the consumer's polls report an outage
	}
	renewed, err := s.renewTombstones(ctx, s.latest.metadata(), logs, offsets, asked)
	if err == nil && renewed.String() != offsets.String() {
		return errTombstonesDue
	}
	return nil
}
