package committer

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/internal/live"
)

// Files returns the data and delete files of Metadata's current snapshot,
// without their column statistics. It reads only manifests that are new to it.
func (c *Committer) Files(ctx context.Context) ([]iceberg.ManifestEntry, error) {
	manifests, err := c.manifests.list(ctx, c.meta.CurrentSnapshot())
	if err != nil {
		return nil, err
	}
	entries, err := c.manifests.entries(ctx, manifests)
	return slices.Concat(entries...), err
}

// manifestID names a manifest as a list shows it. Its entries inherit row IDs
// from the list, which has none before an upgrade to version 3.
type manifestID struct {
	path      string
	hasRowIDs bool
}

func idOfManifest(m iceberg.ManifestFile) manifestID {
	return manifestID{m.FilePath(), m.FirstRowID() != nil}
}

// entries returns the live entries of each of a snapshot's manifests, and forgets those of any other.
func (s *manifestStore) entries(ctx context.Context, manifests []iceberg.ManifestFile) ([][]iceberg.ManifestEntry, error) {
	kept := make(map[manifestID][]iceberg.ManifestEntry, len(manifests))
	var unread []iceberg.ManifestFile
	for _, m := range manifests {
		if entries, ok := s.known[idOfManifest(m)]; ok {
			kept[idOfManifest(m)] = entries
		} else if hasLiveFiles(m) {
			unread = append(unread, m)
		}
	}
	s.known = kept
	var reader live.Reader
	for some := range chunks(unread, parallelCalls) {
		contents, err := s.fetch(ctx, some)
		if err != nil {
			return nil, fmt.Errorf("read manifest: %w", err)
		}
		for i, m := range some {
			entries, err := reader.Read(m, contents[i])
			if err != nil {
				return nil, fmt.Errorf("decode %s: %w", m.FilePath(), err)
			}
			kept[idOfManifest(m)] = entries
		}
	}
	out := make([][]iceberg.ManifestEntry, len(manifests))
	for i, m := range manifests {
		out[i] = kept[idOfManifest(m)]
	}
	return out, nil
}

func hasLiveFiles(m iceberg.ManifestFile) bool { return m.HasAddedFiles() || m.HasExistingFiles() }
