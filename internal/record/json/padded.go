package json

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"
)

// padding is the room after a padded text: more than any one read or block takes.
const padding = 128

// padded is a copy of a record that the quick pass reads without bounds checks.
// A zero byte follows it, which ends every token, so no position passes that
// byte and no read passes the padding.
type padded struct {
	text []byte
	// marks has a bit for each byte at which the plain copying of a string must stop: a quote, a backslash, a control
	// character, or a byte that is not ASCII.
	marks []byte
}

func (p *padded) load(b []byte) []byte {
	p.text = append(slices.Grow(p.text[:0], len(b)+padding), b...)
	p.marks = slices.Grow(p.marks[:0], (len(b)+padding)/8)
	blocks := len(b)/markBlock + 1
	whole := p.text[:blocks*markBlock]
	whole[len(b)] = 0
	mark(p.marks[:blocks*markBlock/8], whole)
	return p.text
}

// nextMark returns the position of the first marked byte from i on.
func (p *padded) nextMark(i int) int {
	for ; ; i += 56 {
		if w := wordAt(p.marks, i>>3) >> (i & 7); w != 0 {
			return i + bits.TrailingZeros64(w)
		}
	}
}

// pointerAt, byteAt and wordAt read a padded text.
func pointerAt(b []byte, i int) unsafe.Pointer {
	return unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), i)
}

func byteAt(b []byte, i int) byte { return *(*byte)(pointerAt(b, i)) }

func wordAt(b []byte, i int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(pointerAt(b, i))[:])
}

const (
	markBlock   = 32
	ones, highs = 0x0101010101010101, 0x8080808080808080
)

// markWords is the portable implementation of mark.
func markWords(marks, text []byte) {
	for i := range marks {
		w := binary.LittleEndian.Uint64(text[8*i:])
		// Each sum reaches a byte's high bit unless the byte is of that kind.
		// Flipping bit 1 puts the quote right above the control characters.
		low := w &^ highs
		plain := ((low ^ ones*0x02) + ones*(0x80-0x21)) & ((low ^ ones*'\\') + ones*0x7f) &^ w
		marks[i] = byte((^plain & highs) * 0x0002040810204081 >> 56)
	}
}
