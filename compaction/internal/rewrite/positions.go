package rewrite

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"ingest/internal/iceberg/deletes"
	"ingest/internal/iceberg/live"
)

func compareIDs(a, b live.FileID) int {
	return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Offset, b.Offset))
}

// sortedIDs returns the entries' file IDs, sorted and without duplicates.
func sortedIDs(entries []iceberg.ManifestEntry) []live.FileID {
	ids := make([]live.FileID, len(entries))
	for i, e := range entries {
		ids[i] = live.IDOf(e.DataFile())
	}
	slices.SortFunc(ids, compareIDs)
	return slices.Compact(ids)
}

func includes(set []live.FileID, id live.FileID) bool {
	_, found := slices.BinarySearchFunc(set, id, compareIDs)
	return found
}

func filter(entries []iceberg.ManifestEntry, keep func(iceberg.DataFile) bool) (kept []iceberg.ManifestEntry) {
	for _, e := range entries {
		if keep(e.DataFile()) {
			kept = append(kept, e)
		}
	}
	return kept
}

func equality(entries []iceberg.ManifestEntry) []iceberg.ManifestEntry {
	return filter(entries, func(f iceberg.DataFile) bool { return f.ContentType() == iceberg.EntryContentEqDeletes })
}

// positional returns the deletion vector among a data file's deletes or, if it has none, its position delete files.
func positional(entries []iceberg.ManifestEntry) []iceberg.ManifestEntry {
	if vectors := filter(entries, deletes.IsVector); len(vectors) > 0 {
		return vectors
	}
	return filter(entries, func(f iceberg.DataFile) bool { return f.ContentType() == iceberg.EntryContentPosDeletes })
}

// load makes r.named hold the position deletes in lists. It reads only the delete files that r.named lacks.
func (r *Result) load(ctx context.Context, lists [][]iceberg.ManifestEntry) error {
	named := map[live.FileID]map[string]*deletes.Bitmap{}
	var unread []iceberg.ManifestEntry
	for _, list := range lists {
		for _, e := range positional(list) {
			id := live.IDOf(e.DataFile())
			if _, listed := named[id]; !listed {
				if named[id] = r.named[id]; named[id] == nil {
					unread = append(unread, e)
				}
			}
		}
	}
	inputs := make(map[string]bool, len(r.sources))
	for i := range r.sources {
		inputs[r.sources[i].file.FilePath()] = true
	}
	read := make([]map[string]*deletes.Bitmap, len(unread))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(int(min(max(r.cfg.Memory.Share()>>21, 2), 16)))
	for i, e := range unread {
		group.Go(func() (err error) {
			if err := ctx.Err(); err != nil {
				return err
			}
			reading := 2 * min(e.DataFile().FileSizeBytes(), 1<<20)
			r.cfg.Memory.Add(reading)
			defer r.cfg.Memory.Add(-reading)
			read[i], err = deletes.Positions(ctx, r.cfg.FS, e.DataFile())
			maps.DeleteFunc(read[i], func(path string, _ *deletes.Bitmap) bool { return !inputs[path] })
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, e := range unread {
		named[live.IDOf(e.DataFile())] = read[i]
	}
	r.named = named
	return nil
}

// union returns the positions in f that the loaded delete files ids remove, or nil.
// The caller must not change the result.
func (r *Result) union(ids []live.FileID, f iceberg.DataFile) *deletes.Bitmap {
	if len(ids) == 1 {
		return r.named[ids[0]][f.FilePath()]
	}
	var all *deletes.Bitmap
	for _, id := range ids {
		if positions := r.named[id][f.FilePath()]; positions != nil {
			if all == nil {
				all = deletes.NewBitmap()
			}
			all.Or(positions)
		}
	}
	return all
}

// within yields the positions in ascending order, leaving out those beyond f's last row.
func within(positions *deletes.Bitmap, f iceberg.DataFile) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		if positions == nil {
			return
		}
		for p := range positions.Positions() {
			if p >= uint64(f.Count()) || !yield(int64(p)) {
				return
			}
		}
	}
}

// updateMemory charges the memory account with an estimate for the positions that r keeps.
func (r *Result) updateMemory() {
	const overhead = 256
	var bytes int64
	for i := range r.sources {
		s := &r.sources[i]
		bitmaps := []*deletes.Bitmap{s.dropped, s.named}
		for _, id := range s.present {
			bitmaps = append(bitmaps, r.named[id][s.file.FilePath()])
		}
		for _, b := range slices.Compact(bitmaps) {
			if b != nil {
				bytes += overhead + min(2*b.Cardinality(), s.file.Count()/8)
			}
		}
		bytes += overhead + 16*int64(len(s.late)) + 24*int64(len(s.applied)+len(s.equality))
	}
	r.memory.set(bytes)
}
