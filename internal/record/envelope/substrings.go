package envelope

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// substringSet rules out, in one pass, that a value contains any of several byte strings. It hashes the four bytes at every
// third offset; for any match, one such 4-gram lies within its first six bytes. Calling bytes.Contains for each string
// took nearly as long as decoding the value.
type substringSet struct {
	grams  [][4]byte
	hashed [1 << 13]byte
	short  [][]byte // strings of under six bytes, which are searched for one by one
}

func newSubstringSet(all [][]byte) *substringSet {
	h := &substringSet{}
	for _, hint := range all {
		if len(hint) < 6 {
			h.short = append(h.short, hint)
			continue
		}
		for i := range 3 {
			h.grams, h.hashed[hashGram(hint[i:])] = append(h.grams, [4]byte(hint[i:])), 1
		}
	}
	return h
}

func hashGram(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 0x9e3779b1 >> 19 }

func (h *substringSet) in(b []byte) bool {
	for ; len(b) >= 4; b = b[3:] {
		if h.hashed[hashGram(b)] != 0 && slices.Contains(h.grams, [4]byte(b)) {
			return true
		}
	}
	return false
}

// mayBeIn reports whether value may contain one of the strings. It has false positives, but no false negatives.
func (h *substringSet) mayBeIn(value []byte) bool {
	rest := value
	for ; len(rest) >= 16; rest = rest[12:] {
		hit := h.hashed[hashGram(rest)] | h.hashed[hashGram(rest[3:])] | h.hashed[hashGram(rest[6:])] | h.hashed[hashGram(rest[9:])]
		if hit != 0 && h.in(rest[:13]) {
			return true
		}
	}
	if h.in(rest) {
		return true
	}
	return slices.ContainsFunc(h.short, func(hint []byte) bool { return bytes.Contains(value, hint) })
}
