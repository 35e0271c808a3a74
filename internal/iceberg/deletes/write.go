package deletes

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"
	"golang.org/x/sync/errgroup"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/tableprop"
	"ingest/internal/parquet/rows"
	"ingest/writer"
)

// Target is the rows to delete from one data file.
type Target struct {
	File      iceberg.DataFile
	Positions *Bitmap
}

// Write stores the deletes of each target that has any, in the target's spec
// and partition: as a position delete file each in format v2, and as a vector
// each from v3 on. A vector replaces all earlier deletes of its data
// file, so it must include them. Each result's ReferencedDataFile names its target.
func Write(ctx context.Context, store writer.Store, meta table.Metadata, targets []Target) ([]iceberg.DataFile, error) {
	targets = slices.DeleteFunc(slices.Clone(targets), func(t Target) bool { return t.Positions == nil || t.Positions.IsEmpty() })
	if len(targets) == 0 {
		return nil, nil
	}
	write := writePositions
	if meta.Version() >= 3 {
		write = writeVector
	}
	files := make([][]iceberg.DataFile, len(targets))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, t := range targets {
		group.Go(func() (err error) {
			files[i], err = write(ctx, store, meta, t)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(files...), nil
}

func dataPath(meta table.Metadata) string {
	return tableprop.DataDir(meta.Properties(), meta.Location())
}

// writeVector writes each vector to a Puffin file of its own. The spec lets vectors
// share a file, but DuckDB 1.5.5 can then apply the wrong one and return wrong rows.
func writeVector(ctx context.Context, store writer.Store, meta table.Metadata, t Target) ([]iceberg.DataFile, error) {
	w := dv.NewDVWriter(putter{ctx: ctx, store: store}, func(id int32) *iceberg.PartitionSpec { return meta.PartitionSpecByID(int(id)) })
	w.Load(t.File.FilePath(), t.Positions, t.File.SpecID(), t.File.Partition())
	return w.Flush(ctx, fmt.Sprintf("%s/%s-deletes.puffin", dataPath(meta), ice.StampFor(meta.Location()).UUID()))
}

// putter is the part of a file system that dv.DVWriter uses.
type putter struct {
	icebergio.WriteFileIO
	ctx   context.Context
	store writer.Store
}

func (p putter) WriteFile(location string, data []byte) error {
	return p.store.Put(p.ctx, location, data)
}

// writePositions writes a position delete file. It takes hundreds of millions of positions to need more than one.
func writePositions(ctx context.Context, store writer.Store, meta table.Metadata, t Target) ([]iceberg.DataFile, error) {
	const codec, level = "write.parquet.compression-codec", "write.parquet.compression-level"
	account := writer.NewBudget(16 << 20).Account()
	w, err := writer.New(writer.Config{
		Schema: positionSchema, Store: store, Memory: account, Workers: 1, TargetFileSize: math.MaxInt32, KeepOpen: true,
		Location: meta.Location(),
		Properties: iceberg.Properties{
			"write.data.path": dataPath(meta), codec: meta.Properties()[codec], level: meta.Properties()[level],
			// Engines that predate referenced_data_file find the target from equal, untruncated bounds on file_path.
			"write.metadata.metrics.default": "full",
		},
	})
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	schema, err := table.SchemaToArrowSchema(positionSchema, nil, false, false)
	if err != nil {
		return nil, err
	}
	// All batches share one array of the path, which stays in the cache.
	left := t.Positions.Cardinality()
	perBatch := int(min(left, 2048))
	builder, positions := array.NewStringBuilder(memory.DefaultAllocator), array.NewInt64Builder(memory.DefaultAllocator)
	builder.ReserveData(perBatch * len(t.File.FilePath()))
	builder.AppendValues(slices.Repeat([]string{t.File.FilePath()}, perBatch), nil)
	paths := builder.NewArray()
	for position := range t.Positions.Positions() {
		if positions.Len() == 0 {
			positions.Reserve(perBatch)
		}
		positions.UnsafeAppend(int64(position))
		if left--; left > 0 && positions.Len() < perBatch {
			continue
		}
		n := int64(positions.Len())
		batch := array.NewRecordBatch(schema, []arrow.Array{array.NewSlice(paths, 0, n), positions.NewArray()}, n)
		if err := w.Write(ctx, batch); err != nil {
			return nil, err
		}
		if account.Full() {
			w.Spill(ctx)
		}
		if err := account.Wait(ctx); err != nil {
			return nil, err
		}
	}
	files, err := w.Close(ctx)
	if err != nil {
		return nil, err
	}
	for i, f := range files {
		b, err := rows.Move(meta, f, t.File, iceberg.EntryContentPosDeletes)
		if err != nil {
			return nil, err
		}
		files[i] = b.ReferencedDataFile(t.File.FilePath()).Build()
	}
	return files, nil
}
