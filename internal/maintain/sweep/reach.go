package sweep

import (
	"hash/maphash"
	"path"
	"slices"
)

// reachableSet is the set of reachable files, at 8 bytes each.
//
// A file whose recorded path is outside the table's location may still lie under it, through a link, a mount or a
// bucket's alias. So every file with the same base name counts as reachable.
type reachableSet struct {
	layout    layout
	essential hashSet // under the location, so the listing must have them
	spared    hashSet // other locations under it, and base names
}

func (r *reachableSet) add(location string, essential bool) {
	switch location = canonical(location); {
	case !r.layout.holds(location):
		r.spared.add(path.Base(location))
	case essential:
		r.essential.add(location)
	default:
		r.spared.add(location)
	}
}

// seal must be called after the last add and before the next lookup.
func (r *reachableSet) seal() {
	r.essential.seal()
	r.spared.seal()
}

// listed notes that the file exists, and reports whether it is reachable.
func (r *reachableSet) listed(location string) bool {
	location = canonical(location)
	if slot := r.essential.find(location); slot != nil {
		*slot |= listedBit
		return true
	}
	return r.spared.find(location) != nil || r.spared.find(path.Base(location)) != nil
}

// unlisted reports whether the file should have been listed, and was not.
func (r *reachableSet) unlisted(location string) bool {
	slot := r.essential.find(canonical(location))
	return slot != nil && *slot&listedBit == 0
}

// incomplete reports whether any file is unlisted.
func (r *reachableSet) incomplete() bool {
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
