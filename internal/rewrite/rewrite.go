// Package rewrite copies the live rows of one partition's files into new files.
package rewrite

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"ingest/writer"
)

// Input is a data file and the deletes that apply to it.
type Input struct {
	Data    iceberg.ManifestEntry
	Deletes []iceberg.ManifestEntry
}

// Config describes a rewrite.
type Config struct {
	Meta           table.Metadata
	FS             icebergio.IO
	Store          writer.Store
	Memory         *writer.Account
	SpillDir       string
	TargetFileSize int64
	Order          table.SortOrder
	Pace           func(ctx context.Context, rows int64) error
}

// Result is a finished rewrite.
type Result struct {
	Files                        []iceberg.DataFile
	RowsIn, RowsOut, RowsDeleted int64
}

// Run rewrites the inputs. A file that it cannot copy faithfully gives an error that wraps errors.ErrUnsupported.
func Run(ctx context.Context, cfg Config, inputs []Input) (*Result, error) {
	return nil, errors.ErrUnsupported
}

// Carry returns the delete files that must be committed with the outputs.
func (r *Result) Carry(ctx context.Context, now [][]iceberg.ManifestEntry) ([]iceberg.DataFile, error) {
	return nil, errors.ErrUnsupported
}

// Close frees spill files and memory.
func (r *Result) Close() {}
