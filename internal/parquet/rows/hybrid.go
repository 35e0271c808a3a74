package rows

import (
	"encoding/binary"
	"errors"
)

var errShortPage = errors.New("a page has fewer values than its header says")

// hybrid decodes Parquet's RLE/bit-packing hybrid encoding incrementally. parquet-go's
// decoder expands a whole page at once, which may hold millions of values.
type hybrid struct {
	data  []byte // what follows the current run
	width int

	left   int // in the current run
	packed []byte
	bit    int
	value  uint32 // what is repeated, if packed is nil
}

func (h *hybrid) nextRun() error {
	header, n := binary.Uvarint(h.data)
	if n <= 0 || header > 1<<32 || h.width > 32 {
		return errShortPage
	}
	count, data := int(header>>1), h.data[n:]
	if header&1 == 1 && h.width > 0 {
		// Some writers leave out the padding of the last run.
		size := min(count*h.width, len(data))
		h.left, h.packed, h.bit, h.data = size*8/h.width, data, 0, data[size:]
		return nil
	}
	size := (h.width + 7) / 8
	if size > len(data) {
		return errShortPage
	}
	var value [4]byte
	copy(value[:], data[:size])
	h.left, h.packed, h.value, h.data = count<<(3*(header&1)), nil, binary.LittleEndian.Uint32(value[:]), data[size:]
	return nil
}

// unpackRuns decodes the next len(dst) values of h into dst.
func unpackRuns[T byte | uint32](h *hybrid, dst []T) error {
	for len(dst) > 0 {
		if h.left == 0 {
			if err := h.nextRun(); err != nil {
				return err
			}
		}
		out := dst[:min(len(dst), h.left)]
		dst, h.left = dst[len(out):], h.left-len(out)
		if h.packed == nil {
			for i := range out {
				out[i] = T(h.value)
			}
			continue
		}
		packed, bit, width, mask := h.packed, h.bit, h.width, uint64(1)<<h.width-1
		for i := range out {
			from := packed[bit>>3:]
			if len(from) < 8 {
				var tail [8]byte
				copy(tail[:], from)
				from = tail[:]
			}
			out[i] = T(binary.LittleEndian.Uint64(from) >> (bit & 7) & mask)
			bit += width
		}
		h.bit = bit
	}
	return nil
}
