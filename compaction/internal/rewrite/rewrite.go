// Package rewrite copies the live rows of one partition's files into new files.
//
// Deletes of every kind are first turned into positions. The surviving rows are then numbered
// in the order of the inputs, and stream to the outputs directly or through a sort. If a row
// is deleted before the rewrite commits, Carry uses its number to find it in the outputs.
//
// A rewrite divides its account's share: a quarter for reading or merging, and
// half for writing, or before that for sorting. Two things cannot shrink with
// it: the inputs' pages, and the 16 MiB that it takes to stream a large output.
package rewrite

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/iceberg/deletes"
	"ingest/internal/iceberg/live"
	"ingest/internal/parquet/rows"
	"ingest/writer"
)

// Input is a data file and the deletes that apply to it. A deletion vector
// supersedes position delete files.
type Input = deletes.Input

// Config describes a rewrite.
type Config struct {
	Meta           table.Metadata
	FS             icebergio.IO
	Store          writer.Store
	Memory         *writer.Account
	SpillDir       string // a sort needs it
	TargetFileSize int64
	Order          table.SortOrder
	// Pace, if set, is called after each batch with the input rows that were
	// newly read, if any. It may block. Its error ends the rewrite.
	Pace func(ctx context.Context, rows int64) error
}

func (c *Config) pace(ctx context.Context, rows int64) error {
	if err := ctx.Err(); err != nil || c.Pace == nil {
		return err
	}
	return c.Pace(ctx, rows)
}

// Result is a finished rewrite. It is not safe for concurrent use.
type Result struct {
	// Files must be committed with the sequence number of Meta's current snapshot.
	Files                        []iceberg.DataFile
	RowsIn, RowsOut, RowsDeleted int64

	cfg         Config
	sources     []source
	memory      gauge
	named       map[live.FileID]map[string]*deletes.Bitmap // the inputs' positions in each delete file
	positionMap *positionMap                               // nil if the rows kept their order
	carried     []carried                                  // by output
}

// source is an input, and what became of its rows.
type source struct {
	file     iceberg.DataFile
	first    int64           // the number of its first row that was kept
	dropped  *deletes.Bitmap // nil if none were
	applied  []live.FileID   // the position deletes that Run applied,
	named    *deletes.Bitmap // and their positions
	equality []live.FileID

	// As of the last Carry.
	present []live.FileID
	late    []int64 // where in the outputs the rows are that were deleted since Run
}

// gauge charges a memory account for a size that changes over time.
type gauge struct {
	account *writer.Account
	bytes   int64
}

func (g *gauge) set(bytes int64) {
	g.account.Add(bytes - g.bytes)
	g.bytes = bytes
}

// Run rewrites inputs that share a partition spec and a partition, which the
// outputs keep. They get the current schema. If a file cannot be copied without
// loss, the error wraps errors.ErrUnsupported. No file is deleted after a failure.
func Run(ctx context.Context, cfg Config, inputs []Input) (*Result, error) {
	r := &Result{cfg: cfg, memory: gauge{account: cfg.Memory}}
	if err := r.run(ctx, inputs); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close frees spill files and memory.
func (r *Result) Close() {
	if r.positionMap != nil {
		r.positionMap.close()
	}
	r.memory.set(0)
}

func (r *Result) run(ctx context.Context, inputs []Input) error {
	if err := checkInputs(inputs); err != nil || len(inputs) == 0 {
		return err
	}
	if err := r.resolve(ctx, inputs); err != nil {
		return err
	}
	schema := r.cfg.Meta.CurrentSchema()
	if r.cfg.Meta.Version() >= 3 {
		schema = iceberg.NewSchema(schema.ID, append(schema.Fields(), iceberg.RowID(), iceberg.LastUpdatedSequenceNumber())...)
	}
	out := newOutput(&r.cfg, schema, inputs)
	defer out.abort()
	var err error
	if r.cfg.Order.Len() == 0 {
		err = r.read(ctx, schema, inputs, func(b *rows.Batch) error { return out.write(ctx, b) })
	} else {
		err = r.sort(ctx, schema, inputs, out)
	}
	if err != nil {
		return err
	}
	if r.Files, err = out.finish(ctx); err != nil {
		return err
	}
	for _, f := range r.Files {
		r.RowsOut += f.Count()
	}
	if r.RowsIn != r.RowsOut+r.RowsDeleted {
		return fmt.Errorf("a rewrite of %d rows, of which %d are deleted, wrote %d", r.RowsIn, r.RowsDeleted, r.RowsOut)
	}
	r.carried = make([]carried, len(r.Files))
	return nil
}

func checkInputs(inputs []Input) error {
	seen := make(map[string]bool, len(inputs))
	var partition live.Partition
	for i, in := range inputs {
		f := in.Data.DataFile()
		if !live.IsData(f) {
			return fmt.Errorf("%s is not a data file", f.FilePath())
		}
		if seen[f.FilePath()] {
			return fmt.Errorf("the table lists %s twice, so a delete could mean either: %w", f.FilePath(), errors.ErrUnsupported)
		}
		seen[f.FilePath()] = true
		if p := live.PartitionOf(f); i == 0 {
			partition = p
		} else if p != partition {
			return fmt.Errorf("%s and %s are in different partitions", inputs[0].Data.DataFile().FilePath(), f.FilePath())
		}
	}
	return nil
}

// resolve works out which rows to drop.
func (r *Result) resolve(ctx context.Context, inputs []Input) error {
	r.sources = make([]source, len(inputs))
	lists := make([][]iceberg.ManifestEntry, len(inputs))
	for i, in := range inputs {
		r.sources[i].file, lists[i] = in.Data.DataFile(), in.Deletes
	}
	if err := r.load(ctx, lists); err != nil {
		return err
	}
	matcher := deletes.Matcher{Meta: r.cfg.Meta, FS: r.cfg.FS, Memory: r.cfg.Memory,
		Pace: func(ctx context.Context) error { return r.cfg.pace(ctx, 0) }}
	matched, err := matcher.Match(ctx, inputs)
	if err != nil {
		return err
	}
	for i := range r.sources {
		s := &r.sources[i]
		s.applied, s.equality = sortedIDs(positional(lists[i])), sortedIDs(equality(lists[i]))
		s.present, s.named = s.applied, r.union(s.applied, s.file)
		if s.dropped = s.named; matched[i] != nil {
			matched[i].Or(s.named)
			s.dropped = matched[i]
		}
		s.first = r.RowsIn - r.RowsDeleted
		r.RowsIn += s.file.Count()
		for range within(s.dropped, s.file) {
			r.RowsDeleted++
		}
	}
	r.updateMemory()
	return nil
}

// read passes on the rows to keep.
func (r *Result) read(ctx context.Context, schema *iceberg.Schema, inputs []Input, emit func(*rows.Batch) error) error {
	kept, err := rows.NewBatch(schema, r.cfg.Meta.Properties())
	if err != nil {
		return err
	}
	memory := gauge{account: r.cfg.Memory}
	defer memory.set(0)
	files := make([]iceberg.DataFile, len(inputs))
	for i, in := range inputs {
		files[i] = in.Data.DataFile()
	}
	scan := rows.Config{FS: r.cfg.FS, Meta: r.cfg.Meta, Schema: schema, Buffer: min(r.cfg.Memory.Share()/4, 64<<20), Memory: r.cfg.Memory}
	return rows.Scan(ctx, scan, files, func(i int, b *rows.Batch) error {
		read := int64(b.Len())
		// A file from before the upgrade to v3 has no row IDs until a commit gives it some.
		if id := files[i].FirstRowID(); id != nil && r.cfg.Meta.Version() >= 3 {
			b.Column(schema.NumFields()-2).FillNulls(*id+b.First, 1)
			b.Column(schema.NumFields()-1).FillNulls(inputs[i].Data.SequenceNum(), 0)
		}
		if dropped := r.sources[i].dropped; dropped != nil {
			b = without(dropped, b, kept)
			_, held := kept.Size()
			memory.set(held)
		}
		if b.Len() > 0 {
			if err := emit(b); err != nil {
				return err
			}
		}
		return r.cfg.pace(ctx, read)
	})
}

// without returns b if none of its rows is dropped. Otherwise it copies the other rows to kept, and returns that.
func without(dropped *deletes.Bitmap, b, kept *rows.Batch) *rows.Batch {
	kept.Reset()
	from := 0
	for i := range b.Len() {
		if dropped.Contains(uint64(b.First) + uint64(i)) {
			if from < i {
				kept.Append(b, from, i)
			}
			from = i + 1
		}
	}
	if from == 0 {
		return b
	}
	kept.Append(b, from, b.Len())
	return kept
}
