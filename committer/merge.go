package committer

import (
	"context"
	"math/bits"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

const (
	// mergeFanIn is how many manifests of like size are merged into one. Merging by
	// tiers rewrites an entry a few times in its life, while the manifest list
	// holds fewer than this many small manifests per tier.
	mergeFanIn = 8
	// mostMerged bounds the work that is lost when a rival's commit changes one input.
	mostMerged = 32
)

// merge returns the manifests with full tiers merged, and without earlier
// snapshots' that list no live file. It only tidies, so it fails no commit.
func (s *manifestStore) merge(ctx context.Context, d *draft, manifests []iceberg.ManifestFile, thorough bool) []iceberg.ManifestFile {
	manifests = slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool { return m.SnapshotID() != d.id && !hasLiveFiles(m) })
	reused, manifests := d.reuse(manifests, nil)
	for _, inputs := range d.planMerges(manifests, s.unmergeable, thorough) {
		manifests = s.mergeTier(ctx, d, manifests, inputs)
	}
	return append(manifests, reused...)
}

func (s *manifestStore) mergeTier(ctx context.Context, d *draft, manifests, inputs []iceberg.ManifestFile) []iceberg.ManifestFile {
	contents, err := s.fetch(ctx, inputs)
	if err == nil {
		err = d.flush(ctx, s.table, heldBytes)
	}
	if err != nil {
		s.log.Warn("cannot merge manifests; leaving them for the next commit", "error", err)
		return manifests
	}
	merged, blamed, err := d.rebuild(inputs, contents, nil)
	if err != nil {
		s.log.Warn("cannot merge a manifest; leaving it as it is", "manifest", blamed, "error", err)
		s.unmergeable[blamed] = true
		return manifests
	}
	at := slices.Index(manifests, inputs[0])
	manifests[at] = merged
	return slices.DeleteFunc(manifests, func(m iceberg.ManifestFile) bool { return slices.Contains(inputs, m) })
}

// planMerges picks the manifests of each tier that is full. Unless thorough, it takes
// one set per tier, so that a table that arrives with thousands does not hold up a checkpoint.
func (d *draft) planMerges(manifests []iceberg.ManifestFile, leave map[string]bool, thorough bool) (sets [][]iceberg.ManifestFile) {
	properties := d.meta.Properties()
	if !properties.GetBool(table.ManifestMergeEnabledKey, true) {
		return nil
	}
	target := int64(properties.GetInt(table.ManifestTargetSizeBytesKey, table.ManifestTargetSizeBytesDefault))
	small := slices.DeleteFunc(slices.Clone(manifests), func(m iceberg.ManifestFile) bool {
		// This snapshot's own manifests are the record of what it removed.
		return m.Length() > target/mergeFanIn || m.SnapshotID() == d.id || leave[m.FilePath()] || !hasLiveFiles(m)
	})
	for _, tier := range d.tiers(small) {
		switch {
		case len(tier) < mergeFanIn:
		case !thorough:
			sets = append(sets, tier[:mergeFanIn])
		default:
			for set := range chunks(tier, mostMerged) {
				if len(set) > 1 {
					sets = append(sets, set)
				}
			}
		}
	}
	return sets
}

// tiers groups the manifests that are of like size and may become one.
func (d *draft) tiers(manifests []iceberg.ManifestFile) (out [][]iceberg.ManifestFile) {
	type tier struct {
		manifestGroup
		level int
	}
	places := map[tier]int{}
	for _, m := range manifests {
		entries := max(1, m.AddedDataFiles()+m.ExistingDataFiles())
		group := manifestGroup{kindOfManifest(m), d.uuidFields(m.PartitionSpecID()).signsOfManifest(m)}
		t := tier{group, (bits.Len32(uint32(entries)) - 1) / bits.TrailingZeros(mergeFanIn)}
		if _, ok := places[t]; !ok {
			places[t], out = len(out), append(out, nil)
		}
		out[places[t]] = append(out[places[t]], m)
	}
	return out
}
