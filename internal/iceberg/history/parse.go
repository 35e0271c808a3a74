package history

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"slices"

	"github.com/apache/iceberg-go/table"
)

// Parse accepts and refuses what table.ParseMetadataBytes does. It neither parses nor stores again the snapshots that doc
// has, byte for byte, in common with previous, which may be nil.
func Parse(doc []byte, previous table.Metadata) (table.Metadata, error) {
	var known []entry
	if m, ok := previous.(*packed); ok {
		var release func()
		known, release = unpack(m.blocks...)
		defer release()
	}
	return parse(doc, known)
}

func parse(doc []byte, known []entry) (table.Metadata, error) {
	if m := parsePacked(doc, known); m != nil {
		return m, nil
	}
	return table.ParseMetadataBytes(doc)
}

// parsePacked returns nil for a document that is invalid or unusual.
func parsePacked(doc []byte, known []entry) *packed {
	members := Members(doc)
	if members == nil {
		return nil
	}
	var entries []entry
	if at, found := members["snapshots"]; found && string(at.In(doc)) != "null" {
		var ok bool
		if entries, ok = parseSnapshots(at.In(doc), known); !ok {
			return nil
		}
		// If these cannot be read, iceberg-go says so below.
		var refs map[string]table.SnapshotRef
		var current int64
		_, _ = json.Unmarshal(members["refs"].In(doc), &refs), json.Unmarshal(members["current-snapshot-id"].In(doc), &current)
		named := map[int64]bool{current: true}
		for _, ref := range refs {
			named[ref.SnapshotID] = true
		}
		var kept []entry
		for _, e := range entries {
			if named[e.ID] {
				kept = append(kept, e)
			}
		}
		doc = withSnapshots(doc, at, kept)
	}
	rest, err := table.ParseMetadataBytes(doc)
	if err != nil || rest.Version() > 1 && slices.ContainsFunc(entries, func(e entry) bool { return e.Sequence > rest.LastSequenceNumber() }) {
		return nil
	}
	return &packed{rest, pack(entries)}
}

// parseSnapshots reports false unless array holds valid snapshots with distinct IDs.
func parseSnapshots(array []byte, known []entry) (entries []entry, ok bool) {
	texts, ok := elements(array)
	if !ok {
		return nil, false
	}
	seed, byHash := maphash.MakeSeed(), make(map[uint64]*entry, len(known))
	for i := range known {
		byHash[maphash.Bytes(seed, known[i].text)] = &known[i]
	}
	entries, seen := make([]entry, len(texts)), make(map[int64]bool, len(texts))
	for i, text := range texts {
		if e := byHash[maphash.Bytes(seed, text)]; e != nil && bytes.Equal(e.text, text) {
			entries[i] = *e
		} else {
			var s table.Snapshot
			if s.UnmarshalJSON(text) != nil || s.FirstRowID != nil && *s.FirstRowID < 0 {
				return nil, false
			}
			entries[i] = entry{Outline: outlineOf(&s), text: text}
		}
		seen[entries[i].ID] = true
	}
	return entries, len(seen) == len(entries)
}
