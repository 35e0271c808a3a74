package committer

import (
	"context"
	"math/bits"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// mergeFanIn is how many manifests of like size are merged into one. Merging by
// tiers rewrites an entry a few times in its life, while the manifest list
// holds fewer than this many small manifests per tier.
const mergeFanIn = 8

// merge returns the manifests with one full tier merged, and without earlier
// snapshots' that list no live file. It only tidies, so it fails no commit.
func (s *manifestStore) merge(ctx context.Context, d *draft, manifests []iceberg.ManifestFile) []iceberg.ManifestFile {
	manifests = slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool {
		return m.SnapshotID() != d.id && !m.HasAddedFiles() && !m.HasExistingFiles()
	})
	inputs := planMerge(manifests, d.meta.Properties(), func(m iceberg.ManifestFile) bool {
		// This snapshot's own manifests are the record of what it removed.
		return m.SnapshotID() == d.id || s.unmergeable[m.FilePath()]
	})
	if inputs == nil {
		return manifests
	}
	contents, err := s.fetch(ctx, inputs)
	if err != nil {
		s.log.Warn("cannot read manifests to merge; leaving them for the next commit", "error", err)
		return manifests
	}
	current := inputs[0].FilePath() // blamed also if no manifest of this kind can be started
	merged, err := d.writeManifest(kindOfManifest(inputs[0]), func(w *iceberg.ManifestWriter) error {
		for i, m := range inputs {
			current = m.FilePath()
			if err := eachLive(m, contents[i], w.Existing); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		s.log.Warn("cannot merge a manifest; leaving it as it is", "manifest", current, "error", err)
		s.unmergeable[current] = true
		return manifests
	}
	at := slices.Index(manifests, inputs[0])
	manifests[at] = merged
	return slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool { return slices.Contains(inputs, m) })
}

// planMerge picks the manifests of the first tier that is full, or none.
func planMerge(manifests []iceberg.ManifestFile, properties iceberg.Properties, leave func(iceberg.ManifestFile) bool) []iceberg.ManifestFile {
	if !properties.GetBool(table.ManifestMergeEnabledKey, true) {
		return nil
	}
	target := int64(properties.GetInt(table.ManifestTargetSizeBytesKey, table.ManifestTargetSizeBytesDefault))
	type tier struct {
		manifestKind
		level int
	}
	tiers := map[tier][]iceberg.ManifestFile{}
	for _, m := range manifests {
		if m.Length() > target/mergeFanIn || leave(m) {
			continue
		}
		entries := max(1, m.AddedDataFiles()+m.ExistingDataFiles())
		t := tier{kindOfManifest(m), (bits.Len32(uint32(entries)) - 1) / bits.TrailingZeros(mergeFanIn)}
		if tiers[t] = append(tiers[t], m); len(tiers[t]) == mergeFanIn {
			return tiers[t]
		}
	}
	return nil
}
