package writer

import (
	"encoding/binary"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"
)

// match says that the length bytes at position at are the same as those offset bytes earlier.
type match struct{ at, length, offset uint32 }

const (
	window         = 512 << 10 // offsets are below this
	maxMatch       = 32 << 10
	hashMultiplier = 0x9e3779b97f4a7c15
)

// A matcher finds at most one match in each PLAIN value of body[start:].
type matcher func(f *framer, body []byte, start int)

// matcher returns the matcher for the column's physical type, or nil if it has none.
func (c *column) matcher() matcher {
	switch c.physical {
	case format.Int64:
		return (*framer).matchIntegers
	case format.ByteArray:
		return (*framer).matchPrefixes
	}
	return nil
}

func (f *framer) add(at, length, offset int) {
	f.matches = append(f.matches, match{uint32(at), uint32(length), uint32(offset)})
}

// matchIntegers matches the high bytes that a number shares with the one before,
// as counters, times and small numbers do.
func (f *framer) matchIntegers(body []byte, start int) {
	for at := start + 8; at+8 <= len(body); at += 8 {
		pair := body[at-8 : at+8]
		if same := bits.LeadingZeros64(binary.LittleEndian.Uint64(pair)^binary.LittleEndian.Uint64(pair[8:])) / 8; same >= 3 {
			f.add(at+8-same, same, 8)
		}
	}
}

// matchPrefixes matches the prefix of each byte array, including its length, with that
// of the previous value, or of an earlier one if that shares much more.
func (f *framer) matchPrefixes(body []byte, start int) {
	const farCost = 6 // the bytes that a match must gain to be worth a new offset
	clear(f.seen[:])
	for previous, at := start, start; at < len(body); {
		size := 4 + int(binary.LittleEndian.Uint32(body[at:]))
		value := body[at : at+min(size, maxMatch)]
		from, length := previous, 0
		if previous < at && at-previous < window {
			length = commonPrefix(body[previous:], value)
		}
		if far := f.visit(value, at); far < at && at-far < window {
			if n := commonPrefix(body[far:], value); n >= length+farCost {
				from, length = far, n
			}
		}
		if length >= 4 {
			f.add(at, length, at-from)
		}
		previous, at = at, at+size
	}
}

// visit returns the position of the latest value that shares the longest prefix with value, in whole eight-byte
// words, or at if there is none. f.seen acts as a trie of such prefixes, which each value extends by one word.
func (f *framer) visit(value []byte, at int) (last int) {
	last = at
	for h := uint64(0); len(value) >= 8; value = value[8:] {
		hi, lo := bits.Mul64(h^binary.LittleEndian.Uint64(value), hashMultiplier)
		h = hi ^ lo
		seen := &f.seen[lo>>(64-seenBits)]
		was := *seen
		if *seen = (lastSeen{uint32(h), uint32(at)}); was.hash != uint32(h) {
			break
		}
		last = int(was.at)
	}
	return last
}

// commonPrefix returns the length of the common prefix of a and b. a must be at least as long as b.
func commonPrefix(a, b []byte) (n int) {
	for ; n+8 <= len(b); n += 8 {
		if x := binary.LittleEndian.Uint64(a[n:n+8]) ^ binary.LittleEndian.Uint64(b[n:n+8]); x != 0 {
			return n + bits.TrailingZeros64(x)/8
		}
	}
	for n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
