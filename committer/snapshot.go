package committer

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
)

// parallelCalls bounds the store requests that one snapshot makes at once.
const parallelCalls = 16

// change is what a snapshot does to its parent. Appends, deletes and rewrites
// differ only in these fields.
type change struct {
	operation table.Operation
	// add holds data files and delete files, of any partition spec.
	add []iceberg.DataFile
	// remove holds files that must be live in the parent, or the change is stale.
	remove []iceberg.DataFile
	// sequence is the data sequence number of added data files. Nil means the snapshot's own.
	sequence *int64
	written  time.Time // before the first added file was stored; zero: just now
	state    streamState
	notes    map[string]string // further summary entries
}

// inheritManifests returns the parent's manifests, with next's removals applied and small manifests merged.
func inheritManifests(ctx context.Context, store *manifestStore, d *draft, next change) ([]iceberg.ManifestFile, error) {
	kept, err := store.list(ctx, ice.HeadOf(d.meta).Snapshot)
	if err != nil {
		return nil, err
	}
	if kept, err = store.remove(ctx, d, kept, next.remove); err != nil {
		return nil, err
	}
	return store.merge(ctx, d, kept, next.operation == table.OpReplace), nil
}

// writeSnapshot writes the manifests and the manifest list of a snapshot that applies
// next to the draft's parent. All are durable when it returns.
func writeSnapshot(ctx context.Context, store *manifestStore, d *draft, next change) (*table.Snapshot, error) {
	meta, parent := d.meta, ice.HeadOf(d.meta).Snapshot
	kept, err := inheritManifests(ctx, store, d, next)
	if err != nil {
		return nil, err
	}
	added, err := d.addFiles(next.add, next.sequence)
	if err != nil {
		return nil, err
	}

	schemaID := meta.CurrentSchema().ID
	snapshot := &table.Snapshot{
		SnapshotID:     d.id,
		SequenceNumber: meta.LastSequenceNumber() + 1,
		// Catalogs refuse a snapshot that is much older than the last change,
		// which a writer with a faster clock may have made.
		TimestampMs: max(time.Now().UnixMilli(), meta.LastUpdatedMillis()),
		Summary:     summarize(parent, d.commitID, next),
		SchemaID:    &schemaID,
	}
	if parent != nil {
		snapshot.ParentSnapshotID = &parent.SnapshotID
	}
	list, err := d.writeList(snapshot, append(added, kept...))
	if err != nil {
		return nil, err
	}
	if err := d.flush(ctx, store.table, 0); err != nil {
		return nil, err
	}
	store.lastList = list
	return snapshot, nil
}

// writeList drafts the manifest list, and sets the snapshot's fields that follow from it.
func (d *draft) writeList(snapshot *table.Snapshot, manifests []iceberg.ManifestFile) (metadataFile, error) {
	var out bytes.Buffer
	var w *iceberg.ManifestListWriter
	var err error
	firstRowID := d.meta.NextRowID()
	if d.meta.Version() == 2 {
		w, err = iceberg.NewManifestListWriterV2(&out, d.id, snapshot.SequenceNumber, snapshot.ParentSnapshotID)
	} else {
		w, err = iceberg.NewManifestListWriterV3(&out, d.id, snapshot.SequenceNumber, firstRowID, snapshot.ParentSnapshotID)
	}
	if err == nil {
		err = w.AddManifests(manifests)
	}
	if err == nil {
		err = w.Close()
	}
	if err != nil {
		return metadataFile{}, fmt.Errorf("encode manifest list: %w", err)
	}
	if d.meta.Version() > 2 {
		assigned := *w.NextRowID() - firstRowID
		snapshot.FirstRowID, snapshot.AddedRows = &firstRowID, &assigned
	}
	list := d.stage(fmt.Sprintf("snap-%d-%d-%s.avro", d.id, d.staged, d.commitID), out.Bytes())
	snapshot.ManifestList = list.location
	return list, nil
}

// requirements pin everything that a snapshot was computed from.
func requirements(meta table.Metadata) []table.Requirement {
	var parentID *int64
	if parent := ice.HeadOf(meta).Snapshot; parent != nil {
		parentID = &parent.SnapshotID
	}
	return []table.Requirement{
		table.AssertTableUUID(meta.TableUUID()),
		table.AssertRefSnapshotID(table.MainBranch, parentID),
		table.AssertCurrentSchemaID(meta.CurrentSchema().ID),
	}
}

func updates(meta table.Metadata, snapshot *table.Snapshot) []table.Update {
	// Setting a ref replaces it whole, so its retention is stated again.
	var main table.SnapshotRef
	for name, ref := range meta.Refs() {
		if name == table.MainBranch {
			main = ref
		}
	}
	out := []table.Update{
		table.NewAddSnapshotUpdate(snapshot),
		table.NewSetSnapshotRefUpdate(table.MainBranch, snapshot.SnapshotID, table.BranchRef,
			orZero(main.MaxRefAgeMs), orZero(main.MaxSnapshotAgeMs), orZero(main.MinSnapshotsToKeep)),
	}
	if properties := propertyCopy(snapshot); properties != nil {
		out = append(out, table.NewSetPropertiesUpdate(properties))
		// After a rollback past the first replay or watermark, the copy must lose it too.
		for _, key := range optionalKeys {
			if properties[key] == "" && meta.Properties()[key] != "" {
				out = append(out, table.NewRemovePropertiesUpdate([]string{key}))
			}
		}
	}
	return out
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
