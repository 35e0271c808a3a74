package sweep

import (
	"hash/maphash"
	"path"
	"slices"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
)

// ancestry is the metadata files that have been current in this catalog, as far
// back as their logs can be followed. Times are those in the files, in Unix milliseconds.
type ancestry struct {
	// replacedAt maps the hash of a file's base name to the time of the file that replaced it, or to 0 for the current file.
	replacedAt map[uint64]int64
	// lastCommit maps each writer's stamp to the time of the newest file that has the stamp in its name.
	lastCommit     map[ice.Stamp]int64
	oldest, newest int64
}

func newAncestry() *ancestry {
	return &ancestry{replacedAt: map[uint64]int64{}, lastCommit: map[ice.Stamp]int64{}}
}

func nameHash(location string) uint64 { return maphash.String(seed, path.Base(location)) }

func (a *ancestry) has(location string) bool {
	_, known := a.replacedAt[nameHash(location)]
	return known
}

// extend adds the current metadata file and those before it, back to one that is known.
func (a *ancestry) extend(files icebergio.IO, meta table.Metadata, current string) (err error) {
	a.newest = meta.LastUpdatedMillis()
	log := append(slices.Collect(meta.PreviousFiles()), table.MetadataLogEntry{MetadataFile: current, TimestampMs: a.newest})
	var next int64
	for len(log) > 0 {
		for _, entry := range slices.Backward(log) {
			known := a.has(entry.MetadataFile)
			if a.replacedAt[nameHash(entry.MetadataFile)] = next; known {
				return nil
			}
			next = entry.TimestampMs
			writer := ice.StampOf(entry.MetadataFile)
			a.lastCommit[writer] = max(a.lastCommit[writer], next)
		}
		if log, err = logBefore(files, log); err != nil {
			return err
		}
	}
	a.oldest = next
	return nil
}

// logBefore returns the entries that came before a metadata log, from the oldest of its files that still exists.
func logBefore(files icebergio.IO, log []table.MetadataLogEntry) ([]table.MetadataLogEntry, error) {
	for _, entry := range log {
		v, err := readVersion(files, entry.MetadataFile)
		if err != nil {
			return nil, err
		}
		if v.TableUUID != "" {
			all := slices.Concat(v.Log, []table.MetadataLogEntry{entry})
			start := slices.IndexFunc(all, func(e table.MetadataLogEntry) bool { return e.MetadataFile == log[0].MetadataFile })
			return all[:max(start, 0)], nil
		}
	}
	return nil, nil
}
