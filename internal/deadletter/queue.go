package deadletter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/sink"
	"ingest/writer"
)

// Queue commits letters to one dead-letter table, which it creates at first need.
//
// The table has no position. A letter is skipped only if its topic ID, partition
// and offset are there already: skipping by position would lose a record that
// was good before a crash and is bad after a change of config.
type Queue struct {
	Name      string
	Table     sink.Table
	Memory    *writer.Account
	Timeout   time.Duration
	FileGrace time.Duration
	Turns     *committer.Turns
	Log       *slog.Logger

	index index
}

// Commit returns once the table holds each letter exactly once.
func (q *Queue) Commit(ctx context.Context, letters []Letter) error {
	for len(letters) > 0 {
		err := q.try(ctx, letters)
		if err == nil {
			break
		}
		// Stale means that a rival committed first, perhaps these same letters.
		if !errors.Is(err, checkpoint.ErrStale) {
			return fmt.Errorf("dead-letter table %s: %w", q.Name, err)
		}
	}
	return nil
}

func (q *Queue) try(ctx context.Context, letters []Letter) error {
	bounded, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	meta, err := q.Table.Load(bounded)
	if errors.Is(err, catalog.ErrNoTable) {
		meta, err = q.Table.Create(bounded, catalog.Definition{Schema: newSchema(), FormatVersion: 2})
	}
	if err != nil {
		return sink.Classify(err)
	}
	schema, err := ownColumns(q.Name, meta.CurrentSchema())
	if err != nil {
		return err
	}
	if letters, err = q.index.absent(bounded, q.Table, meta, letters); err != nil || len(letters) == 0 {
		return err
	}
	c := committer.New(meta, committer.Config{Table: sink.Existing(q.Table), Timeout: q.Timeout, FileGrace: q.FileGrace, Turns: q.Turns, Log: q.Log})
	files, err := q.write(bounded, meta, schema, letters)
	if err != nil {
		return err
	}
	if err := c.AppendUnpositioned(ctx, files); err != nil {
		return err
	}
	q.index.added(c.Metadata(), letters)
	return nil
}

func (q *Queue) write(ctx context.Context, meta table.Metadata, schema *iceberg.Schema, letters []Letter) ([]iceberg.DataFile, error) {
	w, err := sink.NewWriter(q.Table, meta, writer.Config{Schema: schema, Memory: q.Memory, Workers: 1})
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	for some := range slices.Chunk(letters, 1000) {
		rows, err := toRows(schema, some)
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
