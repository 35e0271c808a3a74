package writer

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/huff0"
)

// Bits of the headers of a zstd frame, block and literals section (RFC 8878).
const (
	frameMagic                               = 0xfd2fb528
	oneByteSize, fourByteSize, window512KiB  = 1 << 5, 2 << 6, 9 << 3
	lastBlock, rawBlock, compressedBlock     = 1, 0 << 1, 2 << 1
	rawLiterals, sameLiterals, codedLiterals = 0, 1, 2
	longSizes                                = 3 << 2
)

const (
	blockSize        = 64 << 10 // with a match that runs over, still within zstd's 128 KiB
	minCodedLiterals = 256
	seenBits         = 13
)

// framer builds zstd frames from matches that a matcher has found. It is written here
// because no zstd library accepts matches from its caller.
type framer struct {
	matches []match // in order, and not overlapping
	seen    [1 << seenBits]lastSeen

	// Of one block.
	literals  []byte
	sequences []sequence
	tables    [3]codeTable
	huffman   huff0.Scratch
}

// lastSeen is an entry in matchPrefixes' hash table: where some bytes last occurred.
type lastSeen struct{ hash, at uint32 }

// appendRawFrame adds a zstd frame that stores src, of under 256 bytes, as it is.
func appendRawFrame(dst, src []byte) []byte {
	dst = append(binary.LittleEndian.AppendUint32(dst, frameMagic), oneByteSize, byte(len(src)))
	return append(appendLow(dst, len(src)<<3|rawBlock|lastBlock, 3), src...)
}

// appendFrame appends a zstd frame of src, which must not be empty, using f.matches.
// Unless compress is set, its blocks are raw.
func (f *framer) appendFrame(dst, src []byte, compress bool) []byte {
	dst = append(binary.LittleEndian.AppendUint32(dst, frameMagic), fourByteSize, window512KiB)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(src)))
	matches := f.matches
	for lo, hi := 0, 0; lo < len(src); lo = hi {
		left := len(src) - lo
		hi = lo + left/((left+blockSize-1)/blockSize)
		n, _ := slices.BinarySearchFunc(matches, hi, func(m match, at int) int { return int(m.at) - at })
		if n > 0 {
			hi = max(hi, int(matches[n-1].at+matches[n-1].length))
		}
		start, kind := len(dst)+3, compressedBlock
		if dst = append(dst, 0, 0, 0); compress {
			dst = f.appendSequences(f.appendLiterals(dst, f.split(src, lo, hi, matches[:n])))
		}
		if !compress || len(dst)-start >= hi-lo {
			dst, kind = append(dst[:start], src[lo:hi]...), rawBlock
		}
		if hi == len(src) {
			kind |= lastBlock
		}
		header := (len(dst)-start)<<3 | kind
		dst[start-3], dst[start-2], dst[start-1] = byte(header), byte(header>>8), byte(header>>16)
		matches = matches[n:]
	}
	return dst
}

// split turns the matches in src[lo:hi] into f.sequences, counts their codes, and
// returns the literals: the bytes that no match covers.
func (f *framer) split(src []byte, lo, hi int, matches []match) []byte {
	f.sequences = slices.Grow(f.sequences[:0], len(matches))[:len(matches)]
	if len(matches) == 0 {
		return src[lo:hi]
	}
	for i := range f.tables {
		clear(f.tables[i].counts[:])
	}
	f.literals = slices.Grow(f.literals[:0], hi-lo+32)
	literals, used := f.literals[:cap(f.literals)], 0
	lastOffset := uint32(0) // an earlier block's is no use, as that may have been stored raw
	for i, m := range matches {
		gap := int(m.at) - lo
		if gap <= 32 && lo+32 <= len(src) {
			copy32(literals[used:used+32], src[lo:lo+32])
		} else {
			copy(literals[used:], src[lo:m.at])
		}
		used, lo = used+gap, int(m.at+m.length)

		offset := m.offset + 3
		if m.offset == lastOffset && gap > 0 {
			offset = 1 // the same again
		}
		lastOffset = m.offset
		gapCode, gapBits := gapCodes.of(uint32(gap))
		lengthCode, lengthBits := lengthCodes.of(m.length - 3)
		offsetCode := uint8(bits.Len32(offset|1) - 1)
		f.tables[ofGaps].counts[gapCode%maxCodes]++
		f.tables[ofOffsets].counts[offsetCode%maxCodes]++
		f.tables[ofLengths].counts[lengthCode%maxCodes]++
		s := &f.sequences[i]
		s.gap, s.offset, s.length, s.extraBits = gapCode, offsetCode, lengthCode, gapBits+lengthBits+offsetCode
		s.extra = low(uint32(gap), gapBits) | (low(m.length-3, lengthBits)|low(offset, offsetCode)<<(lengthBits&63))<<(gapBits&63)
	}
	return literals[:used+copy(literals[used:], src[lo:hi])]
}

func low(v uint32, n uint8) uint64 { return uint64(v) & (1<<(n&63) - 1) }

func (f *framer) appendLiterals(dst, literals []byte) []byte {
	if len(literals) >= minCodedLiterals {
		f.huffman.Reuse = huff0.ReusePolicyNone
		codes, _, err := huff0.Compress4X(literals, &f.huffman)
		switch {
		case err == nil:
			return append(appendLow(dst, len(codes)<<22|len(literals)<<4|longSizes|codedLiterals, 5), codes...)
		case errors.Is(err, huff0.ErrUseRLE):
			return append(appendLow(dst, len(literals)<<4|longSizes|sameLiterals, 3), literals[0])
		}
	}
	return append(appendLow(dst, len(literals)<<4|longSizes|rawLiterals, 3), literals...)
}

// appendLow adds the n low bytes of v.
func appendLow(dst []byte, v, n int) []byte {
	return binary.LittleEndian.AppendUint64(dst, uint64(v))[:len(dst)+n]
}
