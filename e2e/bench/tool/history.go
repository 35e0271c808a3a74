package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// history is what became of a table, checkpoint by checkpoint.
type history struct {
	Series map[string][]float64 `json:"series"`
	Totals map[string]int64     `json:"totals"`

	rewrites []table.Snapshot
	sequence int64 // of the newest snapshot seen
}

func local(location string) string { return strings.TrimPrefix(location, "file://") }

func read(location string) *bytes.Reader { return bytes.NewReader(must(os.ReadFile(local(location)))) }

func figure(s *table.Snapshot, name string) int64 {
	return must(strconv.ParseInt(s.Summary.Properties.Get(name, "0"), 10, 64))
}

// observe notes the table after a commit that took so long.
func (h *history) observe(meta table.Metadata, commit time.Duration) {
	log := slices.Collect(meta.PreviousFiles())
	for name, value := range map[string]float64{
		"commit":    commit.Seconds(),
		"files":     float64(figure(meta.CurrentSnapshot(), "total-data-files")),
		"manifests": float64(len(must(iceberg.ReadManifestList(read(meta.CurrentSnapshot().ManifestList))))),
		"snapshots": float64(len(meta.Snapshots())),
		"metadata":  float64(must(os.Stat(local(log[len(log)-1].MetadataFile))).Size()),
	} {
		h.Series[name] = append(h.Series[name], value)
	}
	h.count(meta)

	// The daemon would keep these for file_grace, and they are most of the disk's load.
	for _, old := range log[max(0, len(log)-20):max(0, len(log)-10)] {
		if err := os.Remove(local(old.MetadataFile)); !errors.Is(err, fs.ErrNotExist) {
			check(err)
		}
	}
}

// count adds up the snapshots since its last call.
func (h *history) count(meta table.Metadata) {
	for _, s := range meta.Snapshots() {
		if s.SequenceNumber <= h.sequence {
			continue
		}
		if h.sequence++; s.SequenceNumber != h.sequence {
			check(fmt.Errorf("snapshot %d expired before it was counted", h.sequence))
		}
		if s.Summary.Operation == table.OpAppend {
			h.Totals["ingested_rows"] += figure(&s, "added-records")
			h.Totals["ingested_bytes"] += figure(&s, "added-files-size")
		} else if figure(&s, "deleted-data-files") > 0 {
			h.Totals["rewritten_rows"] += figure(&s, "deleted-records")
			h.Totals["rewritten_bytes"] += figure(&s, "removed-files-size")
			h.rewrites = append(h.rewrites, s)
		}
	}
}

// mostRewrites returns how often any row was rewritten at most. A snapshot may
// hold several rewrites, so an output descends from the inputs whose IDs it spans.
func (h *history) mostRewrites(idField int) (most int64) {
	type output struct{ low, high, rewrites int64 }
	outputs := map[string]output{}
	for _, s := range h.rewrites {
		var inputs []output
		var added []iceberg.DataFile
		for _, manifest := range must(iceberg.ReadManifestList(read(s.ManifestList))) {
			if manifest.SnapshotID() != s.SnapshotID {
				continue
			}
			for _, entry := range must(iceberg.ReadManifest(manifest, read(manifest.FilePath()), false)) {
				switch own := entry.SnapshotID() == s.SnapshotID; {
				case own && entry.Status() == iceberg.EntryStatusDELETED:
					inputs = append(inputs, outputs[entry.DataFile().FilePath()])
				case own && entry.Status() == iceberg.EntryStatusADDED:
					added = append(added, entry.DataFile())
				}
			}
		}
		if int64(len(inputs)) != figure(&s, "deleted-data-files") {
			check(fmt.Errorf("the manifests of snapshot %d do not list the files that it removed", s.SnapshotID))
		}
		for _, file := range added {
			bound := func(bounds map[int][]byte) int64 { return int64(binary.LittleEndian.Uint64(bounds[idField])) }
			out := output{bound(file.LowerBoundValues()), bound(file.UpperBoundValues()), 1}
			for _, in := range inputs {
				if in.low <= out.high && out.low <= in.high {
					out.rewrites = max(out.rewrites, in.rewrites+1)
				}
			}
			outputs[file.FilePath()], most = out, max(most, out.rewrites)
		}
	}
	return most
}
