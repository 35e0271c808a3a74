package committer

import (
	"iter"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/internal/iceberg/live"
)

// heldBytes bounds the manifests that are in memory at once, read or drafted.
const heldBytes = 8 << 20

// removals holds, by a manifest's path, the files that a snapshot takes out of it.
type removals map[string][]live.FileID

// rebuilt is a manifest that an attempt made from others. The next attempt uses
// it again if it still fits: a slow attempt would lose every race with a busy daemon.
type rebuilt struct {
	from     map[manifestID][]live.FileID
	manifest iceberg.ManifestFile
}

// rebuild drafts one manifest from several of one tier. On an error it names the one to blame.
func (d *draft) rebuild(inputs []iceberg.ManifestFile, contents [][]byte, gone removals) (_ iceberg.ManifestFile, blamed string, _ error) {
	blamed = inputs[0].FilePath() // also if no manifest of this kind can be started
	from := map[manifestID][]live.FileID{}
	out, err := d.writeManifest(kindOfManifest(inputs[0]), func(w *iceberg.ManifestWriter) error {
		for i, m := range inputs {
			blamed, from[idOfManifest(m)] = m.FilePath(), gone[m.FilePath()]
			// They are listed in the manifest's order.
			pending := gone[m.FilePath()]
			err := eachLive(m, contents[i], func(entry iceberg.ManifestEntry) error {
				if len(pending) > 0 && pending[0] == live.IDOf(entry.DataFile()) {
					pending = pending[1:]
					return w.Delete(entry)
				}
				return w.Existing(entry)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		d.rebuilt = append(d.rebuilt, rebuilt{from, out})
	}
	return out, blamed, err
}

// reuse returns what earlier attempts made of some of inputs, and the rest of inputs.
func (d *draft) reuse(inputs []iceberg.ManifestFile, gone removals) (reused, rest []iceberg.ManifestFile) {
	open := make(map[manifestID]bool, len(inputs))
	for _, m := range inputs {
		open[idOfManifest(m)] = true
	}
	for _, r := range d.rebuilt {
		fits := true
		for id, files := range r.from {
			fits = fits && open[id] && slices.Equal(files, gone[id.path])
		}
		if fits {
			reused = append(reused, r.manifest)
			for id := range r.from {
				delete(open, id)
			}
		}
	}
	return reused, slices.DeleteFunc(inputs, func(m iceberg.ManifestFile) bool { return !open[idOfManifest(m)] })
}

// chunks splits manifests into runs of at most n, which have at most heldBytes unless one alone is larger.
func chunks(manifests []iceberg.ManifestFile, n int) iter.Seq[[]iceberg.ManifestFile] {
	return func(yield func([]iceberg.ManifestFile) bool) {
		for len(manifests) > 0 {
			end, bytes := 1, manifests[0].Length()
			for ; end < min(n, len(manifests)) && bytes+manifests[end].Length() <= heldBytes; end++ {
				bytes += manifests[end].Length()
			}
			if !yield(manifests[:end]) {
				return
			}
			manifests = manifests[end:]
		}
	}
}
