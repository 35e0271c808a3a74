package tune

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"

	"ingest/catalog"
	"ingest/checkpoint"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/live"
	"ingest/internal/iceberg/stored"
)

// These bound what is read of a table's history.
const (
	maxCommits = 120
	maxFiles   = 200_000
)

// history is a table's last checkpoints.
type history struct {
	since   float64 // when the checkpoint before the first of commits was committed
	commits []commit
	// roundTrip is the shortest read from the store, or zero if there was none.
	roundTrip time.Duration
}

func readHistory(ctx context.Context, t *catalog.Table, meta table.Metadata) (history, error) {
	snapshots, offsets := checkpointsOf(meta)
	if len(snapshots) < 2 {
		return history{}, nil
	}
	// The oldest snapshot only gives the start time, since nothing says when its own records began to arrive.
	h := history{since: float64(snapshots[0].TimestampMs) / 1000, commits: make([]commit, len(snapshots)-1)}
	var quickest atomic.Int64
	get := func(ctx context.Context, location string) ([]byte, error) {
		began := time.Now()
		data, err := t.Get(ctx, location)
		if took, least := int64(time.Since(began)), quickest.Load(); least == 0 || took < least {
			quickest.Store(took)
		}
		return data, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, snapshot := range snapshots[1:] {
		group.Go(func() error {
			files, err := addedFiles(ctx, get, snapshot)
			if err != nil {
				return fmt.Errorf("read snapshot %d: %w", snapshot.SnapshotID, err)
			}
			h.commits[i] = commit{at: float64(snapshot.TimestampMs) / 1000, offsets: offsets[i+1], files: files}
			return nil
		})
	}
	err := group.Wait()
	h.roundTrip = time.Duration(quickest.Load())
	return h, err
}

// checkpointsOf returns the last snapshots that advanced offsets, oldest first, and by how many.
func checkpointsOf(meta table.Metadata) (snapshots []*table.Snapshot, advanced []float64) {
	var later *table.Snapshot
	var laterOffsets checkpoint.Offsets
	var files int64
	for s := range ice.HeadOf(meta).Ancestry() {
		if len(snapshots) > maxCommits || files >= maxFiles {
			break
		}
		if offsets, err := checkpoint.Parse(ice.Summary(s)[stored.KeyOffsets]); err == nil {
			if n := distance(offsets, laterOffsets); n > 0 {
				snapshots, advanced = append(snapshots, later), append(advanced, float64(n))
				files += ice.AddedDataFiles.Of(later)
			}
			later, laterOffsets = s, offsets
		}
	}
	slices.Reverse(snapshots)
	slices.Reverse(advanced)
	return snapshots, advanced
}

// distance counts the offsets that were read between two positions. It leaves out topics whose offsets were set by a move.
func distance(from, to checkpoint.Offsets) (n int64) {
	for name, topic := range to {
		if was, known := from[name]; known && was.Generation == topic.Generation {
			for partition, p := range topic.Positions {
				n += max(0, p.Next-max(0, was.Next(partition)))
			}
		}
	}
	return n
}

func addedFiles(
	ctx context.Context, get func(context.Context, string) ([]byte, error), snapshot *table.Snapshot,
) (files []file, err error) {
	data, err := get(ctx, snapshot.ManifestList)
	if err != nil {
		return nil, err
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	for _, m := range manifests {
		if m.SnapshotID() != snapshot.SnapshotID || m.ManifestContent() != iceberg.ManifestContentData || !m.HasAddedFiles() {
			continue
		}
		if data, err = get(ctx, m.FilePath()); err != nil {
			return nil, err
		}
		entries, err := new(live.Reader).Read(m, data)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Status() == iceberg.EntryStatusADDED {
				files = append(files, fileOf(entry.DataFile()))
			}
		}
	}
	return files, nil
}

func fileOf(f iceberg.DataFile) file {
	return file{live.PartitionOf(f).Values, float64(f.Count()), float64(f.FileSizeBytes())}
}
