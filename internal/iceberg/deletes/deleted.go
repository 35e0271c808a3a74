package deletes

import (
	"context"
	"sync"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"ingest/internal/iceberg/live"
	"ingest/internal/parquet/rows"
)

// EachDeleted calls visit with the positions that the inputs' deletes of any kind remove. An input may get several calls, or
// none. The calls do not overlap.
func (m Matcher) EachDeleted(ctx context.Context, inputs []Input, visit func(input int, positions *Bitmap)) error {
	err := m.EachPositions(ctx, inputs, func(input int, _ live.FileID, positions *Bitmap) {
		if positions != nil {
			visit(input, positions)
		}
	})
	if err != nil {
		return err
	}
	indexes, partitions := map[live.Partition][]int{}, map[live.Partition][]Input{}
	for i, in := range inputs {
		p := live.PartitionOf(in.Data.DataFile())
		indexes[p], partitions[p] = append(indexes[p], i), append(partitions[p], in)
	}
	for p, inputs := range partitions {
		matched, err := m.Match(ctx, inputs)
		if err != nil {
			return err
		}
		for i, positions := range matched {
			if positions != nil {
				visit(indexes[p][i], positions)
			}
		}
	}
	return nil
}

// EachPositions reads the inputs' position delete files and vectors, each once and several at a time. It calls visit for
// each pair of an input and such a file, with nil if the file names none of the input's rows. The calls do not overlap.
func (m Matcher) EachPositions(ctx context.Context, inputs []Input, visit func(input int, from live.FileID, positions *Bitmap)) error {
	files, targets := map[live.FileID]iceberg.DataFile{}, map[live.FileID][]int{}
	for i, in := range inputs {
		for _, d := range in.Deletes {
			if f := d.DataFile(); !IsEquality(d) {
				id := live.IDOf(f)
				files[id], targets[id] = f, append(targets[id], i)
			}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(int(min(max(m.Memory.Share()>>21, 2), 16)))
	var mu sync.Mutex
	for id, f := range files {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			reading := 2 * min(f.FileSizeBytes(), 1<<20)
			m.Memory.Add(reading)
			defer m.Memory.Add(-reading)
			byPath, err := Positions(ctx, m.FS, f)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, i := range targets[id] {
				visit(i, id, byPath[inputs[i].Data.DataFile().FilePath()])
			}
			if m.Pace == nil {
				return nil
			}
			return m.Pace(ctx)
		})
	}
	return group.Wait()
}

// IsEquality reports whether e is an equality delete file.
func IsEquality(e iceberg.ManifestEntry) bool {
	return e.DataFile().ContentType() == iceberg.EntryContentEqDeletes
}

// Without returns b, which a scan made, if none of its rows is deleted. Otherwise it returns kept, with just the other rows.
func Without(deleted *Bitmap, b, kept *rows.Batch) *rows.Batch {
	if deleted.IsEmpty() {
		return b
	}
	kept.Reset()
	from := 0
	for i := range b.Len() {
		if deleted.Contains(uint64(b.First) + uint64(i)) {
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
