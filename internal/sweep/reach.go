package sweep

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"path"
	"slices"
	"strconv"
	"sync"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"
)

// parallelReads bounds the manifests that are open at once.
const parallelReads = 8

// history walks the files that a table references. It reads no manifest list
// or manifest twice, not even for a later version of the table.
type history struct {
	fs icebergio.IO

	mu   sync.Mutex
	read map[string]bool // guarded by mu; whole names, as a collision here would lose files
}

func newHistory(fs icebergio.IO) *history { return &history{fs: fs, read: map[string]bool{}} }

// walk visits each file at least once, and one at a time. An essential file is
// one that a scan needs; other engines may delete the rest while it is listed.
func (h *history) walk(ctx context.Context, meta table.Metadata, current string, visit func(location string, essential bool)) error {
	visit(current, false)
	for entry := range meta.PreviousFiles() {
		visit(entry.MetadataFile, false)
	}
	for file := range meta.Statistics() {
		visit(file.StatisticsPath, false)
	}
	for file := range meta.PartitionStatistics() {
		visit(file.StatisticsPath, false)
	}
	// first visits a manifest list or manifest, if it is new.
	first := func(location string) bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.read[location] {
			return false
		}
		h.read[location] = true
		visit(location, true)
		return true
	}

	var manifests []iceberg.ManifestFile // guarded by mu
	err := inParallel(ctx, parallelReads, meta.Snapshots(), func(s *table.Snapshot) error {
		if s.ManifestList != "" && !first(s.ManifestList) {
			return nil
		}
		listed, err := s.Manifests(h.fs)
		if err == nil && len(listed) == 0 && claimsFiles(s) {
			err = errCutShort
		}
		if err != nil {
			return fmt.Errorf("read the manifest list %q: %w", s.ManifestList, err)
		}
		listed = slices.DeleteFunc(listed, func(m iceberg.ManifestFile) bool { return !first(m.FilePath()) })
		h.mu.Lock()
		defer h.mu.Unlock()
		manifests = append(manifests, listed...)
		return nil
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, parallelReads, manifests, func(m *iceberg.ManifestFile) error {
		if err := h.visitLive(*m, visit); err != nil {
			return fmt.Errorf("read the manifest %q: %w", (*m).FilePath(), err)
		}
		return nil
	})
}

// errCutShort is needed because Avro has no end marker: a file that was cut
// between two blocks reads without an error.
var errCutShort = errors.New("it has fewer entries than the table says")

func claimsFiles(s *table.Snapshot) bool {
	if s.Summary == nil {
		return false
	}
	files, _ := strconv.Atoi(s.Summary.Properties["total-data-files"])
	return files > 0
}

func (h *history) visitLive(m iceberg.ManifestFile, visit func(string, bool)) error {
	var live int32
	for entry, err := range iceberg.EntriesWithProjection(h.fs, m, true, iceberg.ManifestEntryProjection{}) {
		if err != nil {
			return err
		}
		live++
		h.mu.Lock()
		visit(entry.DataFile().FilePath(), true)
		h.mu.Unlock()
	}
	if live < m.AddedDataFiles()+m.ExistingDataFiles() {
		return errCutShort
	}
	return nil
}

func inParallel[T any](ctx context.Context, limit int, items []T, do func(*T) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := 0; i < len(items) && failed.Err() == nil; i++ {
		group.Go(func() error { return do(&items[i]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// reach is the set of reachable files, at 8 bytes each.
//
// A file recorded outside the location may still be one under it, reached
// through a link, a mount or a bucket's alias. So it spares every file of the
// same base name.
type reach struct {
	layout    layout
	essential hashSet // under the location, so the listing must have them
	spared    hashSet // other locations under it, and base names
}

func (r *reach) add(location string, essential bool) {
	switch location = canonical(location); {
	case !r.layout.holds(location):
		r.spared.add(path.Base(location))
	case essential:
		r.essential.add(location)
	default:
		r.spared.add(location)
	}
}

// seal must come between adding and asking.
func (r *reach) seal() {
	r.essential.seal()
	r.spared.seal()
}

// listed notes that the file exists, and reports whether it is reachable.
func (r *reach) listed(location string) bool {
	location = canonical(location)
	if slot := r.essential.find(location); slot != nil {
		*slot |= listedBit
		return true
	}
	return r.spared.find(location) != nil || r.spared.find(path.Base(location)) != nil
}

// unlisted reports whether the file should have been listed, and was not.
func (r *reach) unlisted(location string) bool {
	slot := r.essential.find(canonical(location))
	return slot != nil && *slot&listedBit == 0
}

// incomplete reports whether any file is unlisted.
func (r *reach) incomplete() bool {
	return slices.ContainsFunc(r.essential[:], func(part []uint64) bool {
		return slices.ContainsFunc(part, func(hash uint64) bool { return hash&listedBit == 0 })
	})
}

// listedBit is kept clear in every hash.
const listedBit = 1

// seed differs between processes, so a collision does not keep a file for ever.
var seed = maphash.MakeSeed()

// hashSet takes a third of a map's memory, and grows in small parts.
type hashSet [256][]uint64

func (s *hashSet) part(text string) (*[]uint64, uint64) {
	hash := maphash.String(seed, text) &^ listedBit
	return &s[hash>>56], hash
}

func (s *hashSet) add(text string) {
	part, hash := s.part(text)
	if len(*part) == cap(*part) {
		// Rewritten manifests repeat their files many times over.
		*part = distinct(*part)
		*part = slices.Grow(*part, len(*part)/4+1)
	}
	*part = append(*part, hash)
}

func (s *hashSet) seal() {
	for i := range s {
		s[i] = distinct(s[i])
	}
}

func distinct(hashes []uint64) []uint64 {
	slices.Sort(hashes)
	return slices.Compact(hashes)
}

func (s *hashSet) find(text string) *uint64 {
	part, hash := s.part(text)
	if i, _ := slices.BinarySearch(*part, hash); i < len(*part) && (*part)[i]&^listedBit == hash {
		return &(*part)[i]
	}
	return nil
}
