package live

import (
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Targets maps the path of a position delete file that may cover several data files to
// the path of each of those, and the number of rows that it deletes there. A delete
// file that is missing here is taken to apply to its whole partition.
type Targets map[string]map[string]int64

// Shared reports whether f is a position delete file that may cover several data
// files, so that it must be read to learn which.
func Shared(f iceberg.DataFile) bool {
	return f.ContentType() == iceberg.EntryContentPosDeletes && f.ReferencedDataFile() == nil
}

// Index matches one snapshot's deletes to its data, by the spec's rules for scan planning.
type Index struct {
	Data, Deletes []iceberg.ManifestEntry

	byTarget    map[string][]iceberg.ManifestEntry
	byPartition map[Partition][]iceberg.ManifestEntry
	global      []iceberg.ManifestEntry
}

// NewIndex indexes the live entries of a snapshot of meta.
func NewIndex(meta table.Metadata, entries []iceberg.ManifestEntry, targets Targets) *Index {
	x := &Index{byTarget: map[string][]iceberg.ManifestEntry{}, byPartition: map[Partition][]iceberg.ManifestEntry{}}
	for _, entry := range entries {
		f := entry.DataFile()
		if IsData(f) {
			x.Data = append(x.Data, entry)
			continue
		}
		x.Deletes = append(x.Deletes, entry)
		named, read := targets[f.FilePath()]
		switch spec := meta.PartitionSpecByID(int(f.SpecID())); {
		case f.ContentType() == iceberg.EntryContentPosDeletes && !Shared(f):
			x.byTarget[*f.ReferencedDataFile()] = append(x.byTarget[*f.ReferencedDataFile()], entry)
		case read:
			for path := range named {
				x.byTarget[path] = append(x.byTarget[path], entry)
			}
		case f.ContentType() == iceberg.EntryContentEqDeletes && spec != nil && spec.IsUnpartitioned():
			x.global = append(x.global, entry)
		default:
			x.byPartition[PartitionOf(f)] = append(x.byPartition[PartitionOf(f)], entry)
		}
	}
	return x
}

// For returns the deletes that apply to a data file. If one is a deletion vector, it
// supersedes the position delete files.
func (x *Index) For(data iceberg.ManifestEntry) []iceberg.ManifestEntry {
	out := x.applicable(data)
	if slices.ContainsFunc(out, isVector) {
		out = slices.DeleteFunc(out, func(e iceberg.ManifestEntry) bool {
			return e.DataFile().ContentType() == iceberg.EntryContentPosDeletes && !isVector(e)
		})
	}
	return out
}

// targeted returns the position deletes that are known to reference the data file, and that apply to it.
func (x *Index) targeted(data iceberg.ManifestEntry) (out []iceberg.ManifestEntry) {
	for _, e := range x.byTarget[data.DataFile().FilePath()] {
		if e.SequenceNum() >= data.SequenceNum() && (!Shared(e.DataFile()) || PartitionOf(e.DataFile()) == PartitionOf(data.DataFile())) {
			out = append(out, e)
		}
	}
	return out
}

func (x *Index) applicable(data iceberg.ManifestEntry) []iceberg.ManifestEntry {
	if len(x.Deletes) == 0 {
		return nil
	}
	out, partition := x.targeted(data), PartitionOf(data.DataFile())
	for _, list := range [][]iceberg.ManifestEntry{x.byPartition[partition], x.global} {
		for _, e := range list {
			if e.SequenceNum() > data.SequenceNum() || e.SequenceNum() == data.SequenceNum() && Shared(e.DataFile()) {
				out = append(out, e)
			}
		}
	}
	return out
}

func isVector(e iceberg.ManifestEntry) bool { return e.DataFile().FileFormat() == iceberg.PuffinFile }

// Dead returns the delete files that would apply to no file if the snapshot's data files were those in data.
func (x *Index) Dead(data []iceberg.ManifestEntry) (dead []iceberg.DataFile) {
	if len(x.Deletes) == 0 {
		return nil
	}
	// A partition-wide delete that does not apply to the partition's oldest file applies
	// to none, so only that file is checked.
	needed, oldest := map[iceberg.ManifestEntry]bool{}, map[Partition]iceberg.ManifestEntry{}
	for _, entry := range data {
		for _, e := range x.targeted(entry) {
			needed[e] = true
		}
		if p := PartitionOf(entry.DataFile()); oldest[p] == nil || entry.SequenceNum() < oldest[p].SequenceNum() {
			oldest[p] = entry
		}
	}
	for _, entry := range oldest {
		for _, e := range x.applicable(entry) {
			needed[e] = true
		}
	}
	listed := map[FileID]int{}
	for _, e := range x.Deletes {
		listed[IDOf(e.DataFile())]++
	}
	for _, e := range x.Deletes {
		// Removing a file that is listed twice would remove both entries.
		if !needed[e] && listed[IDOf(e.DataFile())] == 1 {
			dead = append(dead, e.DataFile())
		}
	}
	return dead
}
