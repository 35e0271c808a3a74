package committer

import (
	"context"
	"fmt"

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
	wanted, kinds := map[fileID]bool{}, map[manifestKind]bool{}
	for _, f := range files {
		wanted[idOf(f)], kinds[kindOfFile(f)] = true, true
	}
	for i, m := range manifests {
		if len(wanted) == 0 || !kinds[kindOfManifest(m)] {
			continue
		}
		data, err := s.table.Get(ctx, m.FilePath())
		if err != nil {
			return nil, fmt.Errorf("read manifest: %w", err)
		}
		hit := false
		err = eachLive(m, data, func(entry iceberg.ManifestEntry) error {
			hit = hit || wanted[idOf(entry.DataFile())]
			return nil
		})
		if err == nil && hit {
			manifests[i], err = d.writeManifest(kindOfManifest(m), func(w *iceberg.ManifestWriter) error {
				return eachLive(m, data, func(entry iceberg.ManifestEntry) error {
					if id := idOf(entry.DataFile()); wanted[id] {
						delete(wanted, id)
						return w.Delete(entry)
					}
					return w.Existing(entry)
				})
			})
		}
		if err != nil {
			return nil, fmt.Errorf("rewrite %s: %w", m.FilePath(), err)
		}
	}
	for id := range wanted {
		return nil, fmt.Errorf("%w: %s is no longer live", checkpoint.ErrStale, id.path)
	}
	return manifests, nil
}
