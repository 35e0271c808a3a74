package json

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"
)

// padding is the room after a padded text: more than any one read takes.
const padding = 64

// pad returns a copy of a record that the quick pass reads without bounds checks. A zero byte follows it, which ends
// every token, so no position passes that byte and no read passes the padding.
func (r *reader) pad(b []byte) []byte {
	r.padded = padInto(r.padded, b)
	return r.padded[:len(b)]
}

func padInto(buffer, b []byte) []byte {
	return append(append(slices.Grow(buffer[:0], len(b)+padding), b...), 0)
}

// pointerAt, byteAt and wordAt read a padded text.
func pointerAt(b []byte, i int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), i)
}

func byteAt(b []byte, i int) byte { return *(*byte)(pointerAt(b, i)) }

func wordAt(b []byte, i int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(pointerAt(b, i))[:])
}

// plainEnd returns the position, from i on, of the first quote, backslash, control character or byte that is not ASCII.
func plainEnd(b []byte, i int) int {
	for ; ; i += 8 {
		w := wordAt(b, i)
		if marks := (stops(w) | w) & highs; marks != 0 {
			return i + bits.TrailingZeros64(marks)>>3
		}
	}
}
