// Package deletes reads and writes Iceberg's row-level deletes.
package deletes

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"

	"ingest/writer"
)

// Bitmap is a set of row positions.
type Bitmap = dv.RoaringPositionBitmap

// NewBitmap returns an empty set.
func NewBitmap() *Bitmap { return dv.NewRoaringPositionBitmap() }

// Target is the rows to delete from one data file.
type Target struct {
	File      iceberg.DataFile
	Positions *Bitmap
}

// Positions returns, by data file path, the positions that a position delete file or a deletion vector names.
func Positions(ctx context.Context, fs icebergio.IO, f iceberg.DataFile) (map[string]*Bitmap, error) {
	return nil, errors.ErrUnsupported
}

// Write stores deletes for data files.
func Write(ctx context.Context, store writer.Store, meta table.Metadata, targets []Target) ([]iceberg.DataFile, error) {
	return nil, errors.ErrUnsupported
}
