package tune

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/format"
	"ingest/internal/table/mapping"
	"ingest/writer"
)

const (
	trialRecords = 10_000
	// The sample is written in trialSlices parts, so that table partitions that follow each other in time stay apart.
	trialSlices = 8
	trialMemory = 256 << 20
)

// trial builds a timeline for a table with too little history. It encodes the records as if they had arrived at the
// rate, and discards the files. It also returns meta or, if that is nil, the metadata that the table would get.
// records must not be empty.
func trial(
	ctx context.Context, cfg config.Table, meta table.Metadata, records []*record.Record, rate float64,
) (timeline, table.Metadata, error) {
	f, err := mapping.NewFormat(cfg, nil)
	if err != nil {
		return nil, nil, err
	}
	portions, err := f.Portions(ctx, records)
	if err != nil {
		return nil, nil, err
	}
	records = portions[0] // `unnest` may make too many rows of them all
	if meta == nil {
		if meta, err = draft(ctx, cfg, f, records); err != nil {
			return nil, nil, err
		}
	}
	cfg.Evolve = false
	decoder, err := mapping.DecoderFor(cfg, f, meta)
	if err != nil {
		return nil, nil, err
	}
	slices.SortStableFunc(records, func(a, b *record.Record) int { return a.Timestamp.Compare(b.Timestamp) })
	var out timeline
	var at float64
	for slice := range slices.Chunk(records, (len(records)+trialSlices-1)/trialSlices) {
		s := span{from: at, to: at + float64(len(slice))/rate, offsets: float64(len(slice))}
		if s.files, err = write(ctx, decoder, meta, slice); err != nil {
			return nil, nil, err
		}
		out, at = append(out, s), s.to
	}
	return out, meta, nil
}

// draft creates the table in a catalog that is thrown away.
func draft(ctx context.Context, cfg config.Table, f *format.Format, records []*record.Record) (table.Metadata, error) {
	kept, err := f.Matching(ctx, records, true)
	if err != nil {
		return nil, err
	}
	cfg.Properties = nil // they may name places to write to
	def, err := mapping.Define(ctx, cfg, f, kept)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "ingest-tune")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	cat, err := catalog.Open(ctx, catalog.Config{Warehouse: dir})
	if err != nil {
		return nil, err
	}
	defer cat.Close()
	return cat.Table("tune.draft").Create(ctx, def)
}

func write(ctx context.Context, decoder record.Decoder, meta table.Metadata, records []*record.Record) (files []file, err error) {
	result, err := decoder.Decode(ctx, records)
	defer result.Release()
	if err != nil || result.Rows == nil {
		return nil, err
	}
	w, err := writer.New(writer.Config{
		Schema: meta.CurrentSchema(), Spec: meta.PartitionSpec(), Location: meta.Location(), Properties: meta.Properties(),
		Store: discardStore{}, Memory: writer.NewBudget(trialMemory).Account(),
	})
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	if err := w.Write(ctx, result.Rows); err != nil {
		return nil, err
	}
	written, err := w.Close(ctx)
	for _, f := range written {
		files = append(files, fileOf(f))
	}
	return files, err
}

type discardStore struct{}

func (discardStore) Put(context.Context, string, []byte) error                { return nil }
func (n discardStore) Upload(context.Context, string) (io.WriteCloser, error) { return n, nil }
func (discardStore) Write(data []byte) (int, error)                           { return len(data), nil }
func (discardStore) Close() error                                             { return nil }
