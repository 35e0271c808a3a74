package deadletter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	ice "ingest/internal/iceberg"
	"ingest/internal/record/decode"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// Queue commits letters to one dead-letter table, which it creates at first need.
//
// The dead-letter table records no Kafka offsets of its own. A letter is skipped only if a row with its topic ID,
// partition and offset exists. Skipping everything below an offset would lose a record that was good before a crash and is
// bad after a change of config.
type Queue struct {
	// These are needed only for writing.
	Memory    *writer.Account
	Timeout   time.Duration
	FileGrace time.Duration
	Turns     *committer.Turns
	Log       *slog.Logger

	main              string // the table whose letters these are
	letters, receipts sink.Table
	index             index
}

// NewQueue returns the queue of the named table.
func NewQueue(table string, open func(name string) sink.Table) *Queue {
	return &Queue{main: table, letters: open(TableName(table)), receipts: open(ReceiptsName(table))}
}

// Commit returns once the table holds each letter exactly once.
func (q *Queue) Commit(ctx context.Context, letters []Letter) error {
	for len(letters) > 0 {
		err := q.try(ctx, letters)
		if err == nil {
			break
		}
		// ErrStale means that another writer committed first, perhaps these same letters.
		if !errors.Is(err, checkpoint.ErrStale) {
			return fmt.Errorf("dead-letter table %s: %w", TableName(q.main), err)
		}
	}
	return nil
}

func (q *Queue) try(ctx context.Context, letters []Letter) error {
	bounded, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	meta, err := loadOrCreate(bounded, q.letters, letterFields())
	if err != nil {
		return err
	}
	schema, err := ownColumns(TableName(q.main), letterFields(), meta.CurrentSchema())
	if err != nil {
		return err
	}
	if letters, err = q.index.absent(bounded, q.letters, meta, letters); err != nil || len(letters) == 0 {
		return err
	}
	c := committer.New(meta, committer.Config{
		Table: sink.Existing(q.letters), Timeout: q.Timeout, FileGrace: q.FileGrace, Turns: q.Turns, Log: q.Log,
	})
	// Make the letters' timestamp later than the last snapshot's, even if this machine's clock is behind.
	now := time.Now()
	if head := ice.HeadOf(meta).Snapshot; head != nil && now.UnixMilli() <= head.TimestampMs {
		now = time.UnixMilli(head.TimestampMs + 1)
	}
	cfg := writer.Config{Schema: schema, Memory: q.Memory}
	files, err := write(bounded, q.letters, meta, cfg, letters, func(some []Letter) (arrow.RecordBatch, error) {
		return toRows(schema, some, now)
	})
	if err != nil {
		return err
	}
	if err := c.AppendUnpositioned(ctx, files); err != nil {
		return err
	}
	q.index.added(c.Metadata(), letters)
	return nil
}

func loadOrCreate(ctx context.Context, t sink.Table, fields []iceberg.NestedField) (table.Metadata, error) {
	meta, err := t.Load(ctx)
	if errors.Is(err, catalog.ErrNoTable) {
		schema, _ := decode.Extend(nil, 0, fields)
		meta, err = t.Create(ctx, catalog.Definition{Schema: schema, FormatVersion: 2})
	}
	if err != nil {
		return nil, sink.Classify(err)
	}
	return meta, nil
}

func write[T any](
	ctx context.Context, t sink.Table, meta table.Metadata, cfg writer.Config, items []T, toRows func([]T) (arrow.RecordBatch, error),
) ([]iceberg.DataFile, error) {
	cfg.Workers = 1
	w, err := sink.NewWriter(t, meta, cfg)
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	for some := range slices.Chunk(items, 1000) {
		rows, err := toRows(some)
		if err != nil {
			return nil, err
		}
		err = w.Write(ctx, rows)
		rows.Release()
		if err != nil {
			return nil, err
		}
	}
	return w.Close(ctx)
}
