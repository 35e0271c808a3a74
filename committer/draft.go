package committer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/tableprop"
)

// draft is the state of one commit, kept across all its attempts.
type draft struct {
	// commitID is the same for all attempts: an earlier one may land while a later one runs.
	commitID string
	after    int64 // the table's last sequence number before the first attempt
	began    time.Time
	// retriesLeft is how many more attempts may fail, not counting lost races. Negative means no limit.
	retriesLeft int
	// prepare, if set, runs before each attempt, outside the attempt's timeout.
	prepare   func(context.Context) error
	overtaken int // how many races were lost, as counted by prepare

	meta    table.Metadata // its current snapshot is the parent
	id      int64
	uuids   map[int32]uuidFields // by partition spec
	rebuilt []rebuilt
	files   []metadataFile // not yet stored
	staged  int            // counts the files, to name them
}

type metadataFile struct {
	location string
	data     []byte
}

func newDraft(meta table.Metadata) *draft {
	d := &draft{commitID: ice.StampFor(meta.Location()).UUID(), after: meta.LastSequenceNumber(), began: time.Now(), retriesLeft: -1}
	return d.rebase(meta)
}

// rebase points the draft at meta's current snapshot as its parent. It keeps the new snapshot's ID, because the
// manifests of earlier attempts contain it, unless one of those attempts was committed and then rolled back.
func (d *draft) rebase(meta table.Metadata) *draft {
	if d.meta == nil || d.meta.Version() != meta.Version() || meta.SnapshotByID(d.id) != nil {
		d.id, d.rebuilt = 1+rand.Int64N(1<<63-1), nil
	}
	// An attempt that failed before its files were stored leaves nothing to use again.
	if len(d.files) > 0 {
		d.files, d.rebuilt = nil, nil
	}
	d.meta, d.uuids = meta, map[int32]uuidFields{}
	return d
}

func (d *draft) stage(name string, data []byte) metadataFile {
	file := metadataFile{tableprop.MetadataDir(d.meta.Properties(), d.meta.Location()) + "/" + name, data}
	d.files, d.staged = append(d.files, file), d.staged+1
	return file
}

// flush writes the staged files to the store, if their total size exceeds above bytes.
func (d *draft) flush(ctx context.Context, t Table, above int) error {
	for _, file := range d.files {
		above -= len(file.data)
	}
	if above >= 0 {
		return nil
	}
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(parallelCalls)
	for _, file := range d.files {
		puts.Go(func() error { return t.Put(ctx, file.location, file.data) })
	}
	if err := puts.Wait(); err != nil {
		return fmt.Errorf("write manifests: %w", err)
	}
	d.files = nil
	return nil
}
