package stream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/iceberg/figures"
	"ingest/internal/iceberg/lineage"
	"ingest/internal/iceberg/stored"
	"ingest/internal/kafka/source"
)

// usualTombstoneRetention is Kafka's default delete.retention.ms, which is assumed where Kafka does not say.
const usualTombstoneRetention = 24 * time.Hour

var errTombstonesDue = fmt.Errorf("%w: it has to note how long Kafka keeps its tombstones", checkpoint.ErrStale)

func (p *Pipeline) appliesTombstones() bool {
	return p.cfg.Mode == config.Upsert || p.cfg.Mode == config.Debezium
}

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
		p.committer.NoteEnds(log.Topic, ends, asked)
	}
	renewed, err := p.renewTombstones(ctx, p.committer.Metadata(), offsets, logs, asked)
	if err != nil || renewed.String() == offsets.String() {
		return offsets, err
	}
	return renewed, p.committer.Move(ctx, committer.Move{From: offsets, To: renewed})
}

func (p *Pipeline) renewTombstones(ctx context.Context, meta table.Metadata, offsets checkpoint.Offsets, logs []source.Log, now time.Time,
) (_ checkpoint.Offsets, err error) {
	var retentions map[string]time.Duration
	if p.appliesTombstones() {
		if retentions, err = p.cfg.Kafka.TombstoneRetentions(ctx, p.cfg.Topics); err != nil {
			return nil, err
		}
	}
	for _, log := range logs {
		was := offsets[log.Topic].Tombstones
		retention, known := retentions[log.Topic]
		if !known {
			retention = cmp.Or(was.Retention, usualTombstoneRetention)
		}
		is := checkpoint.Tombstones{CaughtUp: was.CaughtUp, Retention: retention}
		switch rows := figures.Records.Now(meta); {
		case !p.appliesTombstones():
			is = checkpoint.Tombstones{}
		case retention == was.Retention && !was.Expired(now.Add(retention/2)), log.Replaces(offsets[log.Topic]):
			continue
		case source.Lag([]source.Log{log}, offsets) == 0:
			is.CaughtUp = now
		case rows != nil && *rows == 0:
			is = is.Loading(now)
		case was.Retention == 0:
			is = firstTombstones(meta, is)
		case was.Expired(now):
			continue // raising the retention does not bring back tombstones that are gone
		}
		offsets = offsets.WithTombstones(log.Topic, is)
	}
	return offsets, nil
}

// firstTombstones initializes t for a table that has never recorded when it was caught up. It uses the time of the table's
// last checkpoint or offset move.
func firstTombstones(meta table.Metadata, t checkpoint.Tombstones) checkpoint.Tombstones {
	if last := lastCheckpoint(meta); lineage.Summary(last)[stored.KeyMove] != "" {
		return t.Loading(time.UnixMilli(last.TimestampMs))
	} else if last != nil {
		t.CaughtUp = time.UnixMilli(last.TimestampMs)
	}
	return t
}

// lastCheckpoint returns the newest snapshot that read records or moved offsets, or else the oldest remaining snapshot.
func lastCheckpoint(meta table.Metadata) (s *table.Snapshot) {
	for s = range lineage.Of(meta) {
		if lineage.Summary(s)[stored.KeyOffsets] != "" && s.Summary.Operation != table.OpReplace {
			break
		}
	}
	return s
}

func (s *session) offsetsSeen() checkpoint.Offsets {
	s.seenMu.Lock()
	defer s.seenMu.Unlock()
	return s.seenOffsets
}

func (s *session) tombstonesExpired(topic string) bool {
	return s.offsetsSeen()[topic].Tombstones.Expired(time.Now())
}

// tombstonesDue returns an error that ends the session if trackTombstones has something to commit.
func (s *session) tombstonesDue(ctx context.Context) error {
	if !s.appliesTombstones() {
		return nil
	}
	offsets, asked := s.offsetsSeen(), time.Now()
	logs, err := s.cfg.Kafka.Logs(ctx, s.cfg.Topics)
	if err != nil {
		return nil //nolint:nilerr // the consumer's polls report an outage
	}
	if renewed, err := s.renewTombstones(ctx, s.lastSeen(), offsets, logs, asked); err == nil && renewed.String() != offsets.String() {
		return errTombstonesDue
	}
	return nil
}
