package position

import (
	"cmp"
	"context"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/config"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/stored"
	"ingest/internal/kafka/source"
)

// usualTombstoneRetention is Kafka's default delete.retention.ms, which is assumed where Kafka does not say.
const usualTombstoneRetention = 24 * time.Hour

// RenewTombstones returns offsets with an up-to-date checkpoint.Tombstones for each log. now is a time just before logs were listed.
func RenewTombstones(ctx context.Context, kafka *source.Cluster, cfg config.Table, meta table.Metadata,
	logs []source.Log, offsets checkpoint.Offsets, now time.Time,
) (_ checkpoint.Offsets, err error) {
	var retentions map[string]time.Duration
	if cfg.KeepsLast() {
		if retentions, err = kafka.TombstoneRetentions(ctx, cfg.Topics); err != nil {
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
		switch rows := ice.HeadOf(meta).Total(ice.Records); {
		case !cfg.KeepsLast():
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
	if last := lastCheckpoint(meta); ice.Summary(last)[stored.KeyMove] != "" {
		return t.Loading(time.UnixMilli(last.TimestampMs))
	} else if last != nil {
		t.CaughtUp = time.UnixMilli(last.TimestampMs)
	}
	return t
}

// lastCheckpoint returns the newest snapshot that read records or moved offsets, or else the oldest remaining snapshot.
func lastCheckpoint(meta table.Metadata) (s *table.Snapshot) {
	for s = range ice.HeadOf(meta).Ancestry() {
		if ice.Summary(s)[stored.KeyOffsets] != "" && s.Summary.Operation != table.OpReplace {
			break
		}
	}
	return s
}
