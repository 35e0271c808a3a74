package keys

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/iceberg/deletes"
	"ingest/internal/iceberg/live"
)

// writeDeletes turns the rows that lose into the snapshot's files.
func (p *plan) writeDeletes(ctx context.Context) error {
	if len(p.truncates) > 0 {
		if err := p.truncate(); err != nil {
			return err
		}
	}
	var targets []deletes.Target
	var unread []iceberg.DataFile
	positions, kept := map[string]*deletes.Bitmap{}, map[uint32][]iceberg.DataFile{}
	for _, id := range slices.Sorted(maps.Keys(p.kills)) {
		f := p.file(id)
		next := deletion{Dead: f.Dead.sized(f.Rows), Deleted: f.Deleted + int64(len(p.kills[id]))}
		for _, pos := range p.kills[id] {
			next.Dead.set(pos)
		}
		p.after[id] = next
		own, others := ownDeletes(f, p.x.listedTwice)
		if i := slices.IndexFunc(others, deletes.IsVector); i >= 0 {
			return listedTwice(others[i])
		}
		if next.Deleted == f.Rows && !f.twice {
			if p.added[id] == nil {
				p.edit.Remove = append(append(p.edit.Remove, f.data), own...)
			}
			continue
		}
		merged := len(own)
		if p.meta.Version() < 3 {
			merged = toMerge(own, int64(len(p.kills[id])))
		} else { // the vector supersedes the position deletes that are shared with other files too
			others = slices.DeleteFunc(others, func(d iceberg.DataFile) bool { return !isEquality(d) })
		}
		words := next.Dead
		if merged < len(own) || merged == 0 && p.meta.Version() < 3 {
			words, unread = bitset(nil).sized(f.Rows), append(unread, own[:merged]...)
			for _, pos := range p.kills[id] {
				words.set(pos)
			}
		}
		var err error
		if positions[f.Path], err = deletes.FromWords(words); err != nil {
			return err
		}
		targets = append(targets, deletes.Target{File: f.data, Positions: positions[f.Path]})
		p.edit.Remove, kept[id] = append(p.edit.Remove, own[:merged]...), append(others, own[merged:]...)
	}
	err := p.x.eachPositions(ctx, unread, func(d iceberg.DataFile, byPath map[string]*deletes.Bitmap) {
		positions[*d.ReferencedDataFile()].Or(byPath[*d.ReferencedDataFile()])
	})
	if err != nil {
		return err
	}
	written, err := deletes.Write(ctx, p.x.storage(), p.meta, targets)
	if err != nil {
		return err
	}
	byTarget := map[string][]iceberg.DataFile{}
	for _, d := range written {
		byTarget[*d.ReferencedDataFile()] = append(byTarget[*d.ReferencedDataFile()], d)
	}
	for id, others := range kept {
		next := p.after[id]
		next.Applied = digestsOf(append(others, byTarget[p.file(id).Path]...))
		p.after[id] = next
	}
	for _, id := range slices.Sorted(maps.Keys(p.added)) {
		if f := p.added[id]; p.after[id].Deleted < f.Rows {
			p.edit.Add = append(p.edit.Add, f.data)
		}
	}
	p.edit.Add = append(p.edit.Add, written...)
	return nil
}

// truncate removes all of the parent's files.
func (p *plan) truncate() error {
	for id, f := range p.x.Files {
		if f.twice {
			return listedTwice(f.data)
		}
		p.Deleted += f.Rows - f.Deleted - int64(len(p.kills[id]))
		p.edit.Remove = append(p.edit.Remove, f.data)
		delete(p.kills, id)
	}
	for _, d := range dataFiles(p.x.deleteFiles) {
		if !p.x.listedTwice[digestOf(d)] {
			p.edit.Remove = append(p.edit.Remove, d)
		} else if deletes.IsVector(d) {
			return listedTwice(d)
		}
	}
	return nil
}

func listedTwice(f iceberg.DataFile) error {
	return &checkpoint.Halt{
		Cause:  "the table lists " + f.FilePath() + " twice, so it cannot be removed",
		Remedy: "roll back the commit that added it again, or rewrite the table with another engine; then restart ingest",
	}
}

// ownDeletes tells the position deletes that name f alone, smallest first, from the others that apply to it.
// A file that is listed twice cannot be removed, and so is among the others.
func ownDeletes(f *file, twice map[digest]bool) (own, others []iceberg.DataFile) {
	for _, d := range dataFiles(f.deletes) {
		if isEquality(d) || live.Shared(d) || twice[digestOf(d)] {
			others = append(others, d)
		} else {
			own = append(own, d)
		}
	}
	slices.SortFunc(own, func(a, b iceberg.DataFile) int { return cmp.Compare(a.Count(), b.Count()) })
	return own, others
}

const (
	// fewPositions cost about as much to write as an empty file does.
	fewPositions = 2048
	// mergeGain is how many times larger a merge must make its largest input.
	mergeGain = 3
)

// toMerge returns how many of a data file's delete files, smallest first, to
// write again with so many new positions. Each position is then written a few
// times in its life, and the files grow in number as the logarithm of their rows.
func toMerge(own []iceberg.DataFile, added int64) (n int) {
	sum := added
	for i, d := range own {
		if sum += d.Count(); d.Count() <= fewPositions || sum >= mergeGain*d.Count() {
			n = i + 1
		}
	}
	return n
}

// storage is the table's, for a writer. Each file counts as progress.
type storage struct {
	x     *Index
	pulse func()
}

func (x *Index) storage() storage { return storage{x, x.pulse} }

func (s storage) Put(ctx context.Context, location string, data []byte) error {
	defer s.pulse()
	return s.x.cfg.Table.Put(ctx, location, data)
}

func (s storage) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	defer s.pulse()
	return s.x.cfg.Table.Upload(ctx, location)
}
