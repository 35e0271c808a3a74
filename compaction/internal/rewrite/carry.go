package rewrite

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/iceberg/deletes"
	"ingest/internal/iceberg/live"
)

// carried holds the position deletes that Carry last wrote for one output file.
type carried struct {
	rows  []int64 // counted across all outputs
	files []iceberg.DataFile
}

// Carry carries concurrent deletes over to the outputs. now holds the deletes that currently apply to
// each input, and gone the indexes of the inputs that the table no longer has. Carry returns delete
// files, which must be committed with the outputs, for the rows that were deleted by position since
// Run and for all rows of the inputs in gone. Each call's result replaces that of the call before.
//
// It returns checkpoint.ErrStale if a row that Run dropped may be live again, or
// an equality delete that Run did not apply would not apply to the outputs.
// It reads only deletes that are new to it, and writes only for outputs whose deletes changed.
func (r *Result) Carry(ctx context.Context, now [][]iceberg.ManifestEntry, gone ...int) ([]iceberg.DataFile, error) {
	if len(now) != len(r.sources) {
		return nil, fmt.Errorf("got the deletes of %d files for a rewrite of %d", len(now), len(r.sources))
	}
	absent := make([]bool, len(now))
	for _, i := range gone {
		absent[i] = true
	}
	for i := range r.sources {
		if err := r.checkEquality(&r.sources[i], equality(now[i])); err != nil && !absent[i] {
			return nil, err
		}
	}
	if err := r.load(ctx, now); err != nil {
		return nil, err
	}
	defer r.updateMemory()
	var late []int64
	for i := range r.sources {
		s := &r.sources[i]
		if absent[i] {
			all := deletes.NewBitmap()
			all.SetRange(0, uint64(s.file.Count()))
			rows, err := r.lateRows(s, all)
			if err != nil {
				return nil, err
			}
			late = append(late, rows...)
			continue
		}
		if present := sortedIDs(positional(now[i])); !slices.Equal(present, s.present) {
			rows, err := r.lateRows(s, r.union(present, s.file))
			if err != nil {
				return nil, err
			}
			s.present, s.late = present, rows
		}
		late = append(late, s.late...)
	}
	slices.Sort(late)
	return r.deleteFromOutputs(ctx, late)
}

func (r *Result) checkEquality(s *source, present []iceberg.ManifestEntry) error {
	ids := sortedIDs(present)
	for _, id := range s.equality {
		if !includes(ids, id) {
			return fmt.Errorf("%w: %s no longer applies to %s", checkpoint.ErrStale, id.Path, s.file.FilePath())
		}
	}
	for _, e := range present {
		if includes(s.equality, live.IDOf(e.DataFile())) {
			continue
		}
		if planned := r.cfg.Meta.CurrentSnapshot(); planned == nil || e.SequenceNum() <= planned.SequenceNumber {
			return fmt.Errorf("%w: %s is too old to apply to the rewritten rows of %s",
				checkpoint.ErrStale, e.DataFile().FilePath(), s.file.FilePath())
		}
	}
	return nil
}

// lateRows returns the output positions of the rows of s that present deletes and Run had kept.
func (r *Result) lateRows(s *source, present *deletes.Bitmap) ([]int64, error) {
	for p := range within(s.named, s.file) {
		if present == nil || !present.Contains(uint64(p)) {
			return nil, fmt.Errorf("%w: row %d of %s is no longer deleted", checkpoint.ErrStale, p, s.file.FilePath())
		}
	}
	all := deletes.NewBitmap()
	all.Or(present)
	all.Or(s.dropped)
	var late []int64
	dropped := int64(0)
	for p := range within(all, s.file) {
		if s.dropped != nil && s.dropped.Contains(uint64(p)) {
			dropped++
		} else {
			late = append(late, s.first+p-dropped)
		}
	}
	if r.positionMap == nil {
		return late, nil
	}
	return late, r.positionMap.lookUp(late)
}

// deleteFromOutputs returns delete files for the output positions in late, which must ascend.
func (r *Result) deleteFromOutputs(ctx context.Context, late []int64) ([]iceberg.DataFile, error) {
	next := slices.Clone(r.carried)
	var targets []deletes.Target
	outputs := map[string]int{}
	first := int64(0)
	for i, f := range r.Files {
		n, _ := slices.BinarySearch(late, first+f.Count())
		if !slices.Equal(late[:n], next[i].rows) {
			positions := deletes.NewBitmap()
			for _, row := range late[:n] {
				positions.Set(uint64(row - first))
			}
			targets, outputs[f.FilePath()] = append(targets, deletes.Target{File: f, Positions: positions}), i
			next[i] = carried{rows: slices.Clone(late[:n])}
		}
		late, first = late[n:], first+f.Count()
	}
	written, err := deletes.Write(ctx, r.cfg.Store, r.cfg.Meta, targets)
	if err != nil {
		return nil, err
	}
	for _, f := range written {
		c := &next[outputs[*f.ReferencedDataFile()]]
		c.files = append(c.files, f)
	}
	r.carried = next
	var files []iceberg.DataFile
	for _, c := range next {
		files = append(files, c.files...)
	}
	return files, nil
}
