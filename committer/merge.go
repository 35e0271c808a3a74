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

// merge returns the manifests with full tiers merged, and without earlier
// snapshots' that list no live file. It only tidies, so it fails no commit.
func (s *manifestStore) merge(ctx context.Context, d *draft, manifests []iceberg.ManifestFile) []iceberg.ManifestFile {
	manifests = slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool {
		return m.SnapshotID() != d.id && !m.HasAddedFiles() && !m.HasExistingFiles()
	})
	for _, inputs := range d.planMerges(manifests, s.unmergeable) {
		manifests = s.mergeTier(ctx, d, manifests, inputs)
	}
	return manifests
}

func (s *manifestStore) mergeTier(ctx context.Context, d *draft, manifests, inputs []iceberg.ManifestFile) []iceberg.ManifestFile {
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

// planMerges picks the manifests of each tier that is full. It takes one set per
// tier, so that a table that arrives with thousands does not hold up a commit.
func (d *draft) planMerges(manifests []iceberg.ManifestFile, leave map[string]bool) (full [][]iceberg.ManifestFile) {
	properties := d.meta.Properties()
	if !properties.GetBool(table.ManifestMergeEnabledKey, true) {
		return nil
	}
	target := int64(properties.GetInt(table.ManifestTargetSizeBytesKey, table.ManifestTargetSizeBytesDefault))
	type tier struct {
		manifestGroup
		level int
	}
	tiers := map[tier][]iceberg.ManifestFile{}
	for _, m := range manifests {
		// This snapshot's own manifests are the record of what it removed.
		if m.Length() > target/mergeFanIn || m.SnapshotID() == d.id || leave[m.FilePath()] {
			continue
		}
		entries := max(1, m.AddedDataFiles()+m.ExistingDataFiles())
		group := manifestGroup{kindOfManifest(m), d.uuidFields(m.PartitionSpecID()).signsOfManifest(m)}
		t := tier{group, (bits.Len32(uint32(entries)) - 1) / bits.TrailingZeros(mergeFanIn)}
		if tiers[t] = append(tiers[t], m); len(tiers[t]) == mergeFanIn {
			full = append(full, tiers[t])
		}
	}
	return full
}
