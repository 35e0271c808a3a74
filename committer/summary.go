package committer

import (
	"maps"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/live"
	"ingest/internal/iceberg/stored"
)

// summaryCounters lists the snapshot summary's counters from the Iceberg spec, each with what one file contributes.
var summaryCounters = []struct {
	added, removed, total string
	of                    func(iceberg.DataFile) int64
}{
	{"added-data-files", "deleted-data-files", "total-data-files", func(f iceberg.DataFile) int64 { return oneIf(live.IsData(f)) }},
	{"added-delete-files", "removed-delete-files", "total-delete-files", func(f iceberg.DataFile) int64 { return oneIf(!live.IsData(f)) }},
	{"added-files-size", "removed-files-size", "total-files-size", live.StoredSize},
	{"added-records", "deleted-records", "total-records", rowsOf(iceberg.EntryContentData)},
	{"added-position-deletes", "removed-position-deletes", "total-position-deletes", rowsOf(iceberg.EntryContentPosDeletes)},
	{"added-equality-deletes", "removed-equality-deletes", "total-equality-deletes", rowsOf(iceberg.EntryContentEqDeletes)},
}

func summarize(parent *table.Snapshot, commitID string, next change) *table.Summary {
	out := iceberg.Properties{"engine-name": "ingest", stored.KeyCommitID: commitID}
	maps.Copy(out, next.notes)
	next.state.addTo(out)
	for _, counter := range summaryCounters {
		added, removed := sum(next.add, counter.of), sum(next.remove, counter.of)
		if added > 0 {
			out[counter.added] = strconv.FormatInt(added, 10)
		}
		if removed > 0 {
			out[counter.removed] = strconv.FormatInt(removed, 10)
		}
		// A total that the parent lacks is unknown, and stays so.
		if before, err := strconv.ParseInt(ice.Summary(parent)[counter.total], 10, 64); err == nil || parent == nil {
			out[counter.total] = strconv.FormatInt(before+added-removed, 10)
		}
	}
	return &table.Summary{Operation: next.operation, Properties: out}
}

func sum(files []iceberg.DataFile, of func(iceberg.DataFile) int64) (total int64) {
	for _, f := range files {
		total += of(f)
	}
	return total
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func rowsOf(content iceberg.ManifestEntryContent) func(iceberg.DataFile) int64 {
	return func(f iceberg.DataFile) int64 { return oneIf(f.ContentType() == content) * f.Count() }
}
