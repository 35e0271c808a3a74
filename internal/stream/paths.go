package stream

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
	"ingest/internal/record/format"
)

// CheckPaths returns a halt if the records show that a path under `where` or `drop` is a mistake.
// A few records may just lack a rare field, so the topics' oldest and newest records are checked too before halting.
func CheckPaths(ctx context.Context, paths *format.PathChecker, kafka *source.Cluster, topics []string,
	schema *iceberg.Schema, records []*record.Record) error {
	err := paths.Check(ctx, schema, records)
	if _, halts := errors.AsType[*checkpoint.Halt](err); !halts {
		return err
	}
	logs, err := kafka.Logs(ctx, topics)
	if err != nil {
		return err
	}
	oldest, err := kafka.Sample(ctx, logs, nil)
	if err != nil {
		return err
	}
	newest, err := kafka.Newest(ctx, logs, 10_000)
	if err != nil {
		return err
	}
	return paths.Check(ctx, schema, append(oldest, newest...))
}

// checkPaths runs CheckPaths on the first records that a process reads, and on any that bring new fields.
func (a *assembler) checkPaths(ctx context.Context, j *job) error {
	if !a.paths.Due() && j.result.Needs == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, a.cfg.Checkpoint.Timeout)
	defer cancel()
	return CheckPaths(ctx, a.paths, a.cfg.Kafka, a.cfg.Topics, j.layout.meta.CurrentSchema(), j.chunk.Records)
}

// checkedSample returns the records after from, for a table that does not exist yet.
func (p *Pipeline) checkedSample(ctx context.Context, logs []source.Log, from checkpoint.Offsets) ([]*record.Record, error) {
	sample, err := p.cfg.Kafka.Sample(ctx, logs, from)
	if err == nil && p.paths.Due() {
		err = CheckPaths(ctx, p.paths, p.cfg.Kafka, p.cfg.Topics, nil, sample)
	}
	return sample, err
}
