package decode

import "encoding/binary"

// Most strings are short and ASCII. Checking and copying a fixed number of bytes for them takes no branch on their
// length, which the processor would often guess wrong. That needs room to read past their end.

// Padding is that room, with some more for what precedes a string.
const Padding = ShortText + 8

// Padded returns the payload, with Padding bytes of spare capacity if it is short enough to copy.
func (r *Row) Padded(payload []byte) []byte {
	const longest = 8 << 10
	if len(payload) > longest {
		return payload[:len(payload):len(payload)]
	}
	if len(r.padded) < len(payload)+Padding {
		r.padded = make([]byte, 2*len(payload)+Padding)
	}
	return r.padded[:copy(r.padded, payload)]
}

// textMasks has, for each size, the high bits of the bytes within it.
var textMasks = func() (masks [ShortText + 1][ShortText / 8]uint64) {
	for size := range masks {
		for i := range size {
			masks[size][i/8] |= 0x80 << (i % 8 * 8)
		}
	}
	return masks
}()

// IsASCII reports whether the first size bytes of text are ASCII.
func IsASCII(text *[ShortText]byte, size int) bool {
	m, le := &textMasks[size], binary.LittleEndian
	return le.Uint64(text[0:])&m[0]|le.Uint64(text[8:])&m[1]|le.Uint64(text[16:])&m[2]|
		le.Uint64(text[24:])&m[3]|le.Uint64(text[32:])&m[4]|le.Uint64(text[40:])&m[5] == 0
}
