package committer

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
)

// fileID tells files apart. Deletion vectors share a path and differ in offset.
type fileID struct {
	path   string
	offset int64
}

func idOf(f iceberg.DataFile) fileID { return fileID{f.FilePath(), orZero(f.ContentOffset())} }

// remove returns the manifests with those that list one of files rewritten to
// mark it deleted. It returns checkpoint.ErrStale if a file is not live.
func (s *manifestStore) remove(ctx context.Context, d *draft, manifests []iceberg.ManifestFile, files []iceberg.DataFile) ([]iceberg.ManifestFile, error) {
	if len(files) == 0 {
		return manifests, nil
	}
	entries, err := s.entries(ctx, manifests)
	if err != nil {
		return nil, err
	}
	found := make(map[fileID]bool, len(files))
	for _, f := range files {
		found[idOf(f)] = false
	}
	gone := removals{}
	var hit []iceberg.ManifestFile
	for i, m := range manifests {
		for _, entry := range entries[i] {
			id := idOf(entry.DataFile())
			if _, wanted := found[id]; wanted {
				found[id], gone[m.FilePath()] = true, append(gone[m.FilePath()], id)
			}
		}
		if gone[m.FilePath()] != nil {
			hit = append(hit, m)
		}
	}
	for id, ok := range found {
		if !ok {
			return nil, fmt.Errorf("%w: %s is no longer live", checkpoint.ErrStale, id.path)
		}
	}

	manifests = slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool { return gone[m.FilePath()] != nil })
	reused, hit := d.reuse(hit, gone)
	manifests = append(manifests, reused...)
	for _, tier := range d.tiers(hit) {
		for inputs := range chunks(tier, mostMerged) {
			contents, err := s.fetch(ctx, inputs)
			if err != nil {
				return nil, fmt.Errorf("read manifest: %w", err)
			}
			m, blamed, err := d.rebuild(inputs, contents, gone)
			if err != nil {
				return nil, fmt.Errorf("rewrite %s: %w", blamed, err)
			}
			manifests = append(manifests, m)
			if err := d.flush(ctx, s.table, heldBytes); err != nil {
				return nil, err
			}
		}
	}
	return manifests, nil
}
