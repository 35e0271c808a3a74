// Package scan reads a table's rows and prints them. It reads through
// iceberg-go, which shares no code with our writer and so can check it.
package scan

import (
	"context"
	"fmt"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
)

const batchRows = 4096

// Rows yields the current snapshot's rows in the current schema, with deletes
// applied. A limit of 0 means all. A batch is valid until the next one. After
// an error nothing more is yielded.
func Rows(ctx context.Context, meta table.Metadata, fs icebergio.IO, limit int64) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		if ice.HeadOf(meta).Snapshot == nil {
			return
		}
		tbl := table.New(nil, meta, "", func(context.Context) (icebergio.IO, error) { return fs, nil }, nil)
		// With more than one worker, the scanner holds whole decoded files to keep their order.
		opts := []table.ScanOption{table.WithMaxConcurrency(1), table.WithArrowBatchSize(batchRows)}
		if limit > 0 {
			opts = append(opts, table.WithLimit(limit))
		}
		_, batches, err := tbl.Scan(opts...).ToArrowRecords(ctx)
		if err != nil {
			yield(nil, fmt.Errorf("list the table's files: %w", err))
			return
		}
		for batch, err := range batches {
			if err != nil {
				yield(nil, fmt.Errorf("read the table's rows: %w", err))
				return
			}
			more := yield(batch, nil)
			batch.Release()
			if !more {
				return
			}
		}
	}
}
