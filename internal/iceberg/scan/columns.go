package scan

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
)

// Columns visits the named columns of the current snapshot, with deletes applied.
// It skips the files in which no row can pass filter, and visits every row of the others.
func Columns(ctx context.Context, meta table.Metadata, fs table.FSysF, filter iceberg.BooleanExpression, names []string,
	visit func(arrow.RecordBatch) error,
) error {
	if ice.HeadOf(meta).Snapshot == nil {
		return nil
	}
	tbl := table.New(nil, meta, "", fs, nil)
	tasks, err := tbl.Scan(table.WithRowFilter(filter)).PlanFiles(ctx)
	if err != nil {
		return err
	}
	// iceberg-go applies a row filter to the wrong column if a struct before it is not selected.
	for i := range tasks {
		tasks[i].Residual = nil
	}
	_, batches, err := tbl.Scan(
		table.WithMaxConcurrency(1), // more workers hold whole files in memory
		table.WithArrowBatchSize(1024),
		table.WithSelectedFields(names...),
	).ReadTasks(ctx, tasks)
	if err != nil {
		return err
	}
	for rows, err := range batches {
		if err != nil {
			return err
		}
		err = visit(rows)
		if rows.Release(); err != nil {
			return err
		}
	}
	// A scan that is cut short may end without an error, and is then incomplete.
	return ctx.Err()
}
