package inspect

import (
	"cmp"
	"context"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/daemon"
	"ingest/internal/record"
	"ingest/internal/table/routes"
)

// NextRecords returns a sample of the records that a config entry would read next, and its table's metadata if there is
// any. It changes nothing.
func NextRecords(ctx context.Context, s *daemon.Services, cfg routes.Table) ([]*record.Record, table.Metadata, error) {
	v, err := loadView(ctx, s, cfg)
	if err = cmp.Or(err, v.halt); err != nil {
		return nil, nil, err
	}
	next, err := v.next(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	sample, err := s.Kafka.Sample(ctx, v.logs, next)
	return sample, v.meta, err
}
