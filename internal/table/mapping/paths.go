package mapping

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
	"ingest/internal/record/format"
)

// CheckPaths returns a halt if the records show that a path under `where`, `drop` or `keep`, or in an expression, is a mistake.
// A few records may just lack a rare field, so the topics' oldest and newest records are checked too before halting.
func CheckPaths(ctx context.Context, paths *format.PathChecker, kafka *source.Cluster, topics []string,
	schema *iceberg.Schema, records []*record.Record) error {
	err := paths.Check(ctx, schema, records)
	if _, halts := errors.AsType[*checkpoint.Halt](err); !halts {
		return err
	}
	if records, err = bothEnds(ctx, kafka, topics, 10_000); err != nil {
		return err
	}
	return paths.Check(ctx, schema, records)
}

// bothEnds returns a sample of the topics' oldest records, and then about that many of their newest.
func bothEnds(ctx context.Context, kafka *source.Cluster, topics []string, newest int64) ([]*record.Record, error) {
	logs, err := kafka.Logs(ctx, topics)
	if err != nil {
		return nil, err
	}
	first, err := kafka.Sample(ctx, logs, nil)
	if err != nil {
		return nil, err
	}
	last, err := kafka.Newest(ctx, logs, newest)
	return append(first, last...), err
}
