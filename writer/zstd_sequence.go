package writer

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// sequence is a zstd sequence: a match and the literals before it. gap is what RFC 8878 calls the literals length.
// Each of the three numbers is stored as a code for its range, plus extra bits for its place in that range.
type sequence struct {
	extra               uint64
	extraBits           uint8
	gap, offset, length uint8
}

// The tables of a block, in the order in which it describes them.
const (
	ofGaps = iota
	ofOffsets
	ofLengths
)

const maxCodes = 64

// codeRanges maps a literals length or a match length below 128 to its code. From 128
// on, there is one code per power of two.
type codeRanges [128]struct{ code, bits uint8 }

var (
	gapCodes    = newCodeRanges(16, 1, 1, 1, 1, 2, 2, 3, 3, 4, 6)
	lengthCodes = newCodeRanges(32, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5)
)

// newCodeRanges takes how many codes stand for one number, and the extra bits of the others.
func newCodeRanges(single int, extra ...uint8) (r codeRanges) {
	v := 0
	for code, n := range append(make([]uint8, single), extra...) {
		for range 1 << n {
			r[v].code, r[v].bits = uint8(code), n
			v++
		}
	}
	return r
}

func (r *codeRanges) of(v uint32) (code, extraBits uint8) {
	if v < 128 {
		return r[v].code, r[v].bits
	}
	extraBits = uint8(bits.Len32(v) - 1)
	return r[127].code + extraBits - 6, extraBits
}

// appendSequences adds a block's sequences section.
func (f *framer) appendSequences(dst []byte) []byte {
	n := len(f.sequences)
	switch {
	case n == 0:
		return append(dst, 0)
	case n < 128:
		dst = append(dst, byte(n))
	default: // a block has too few for the longest form
		dst = append(dst, byte(n>>8|128), byte(n))
	}
	modes := len(dst)
	dst = append(dst, 0)
	for i := range f.tables {
		var mode byte
		dst, mode = f.tables[i].build(dst, n)
		dst[modes] |= mode << (6 - 2*i)
	}

	// Readers go through the bits backwards, so the last sequence is written first.
	dst = slices.Grow(dst, 10*n+16)
	out, w := dst[:cap(dst)], bitWriter{at: len(dst)}
	gapTable, offsetTable, lengthTable := &f.tables[ofGaps], &f.tables[ofOffsets], &f.tables[ofLengths]
	last := f.sequences[n-1]
	gap, offset, length := gapTable.first(last.gap), offsetTable.first(last.offset), lengthTable.first(last.length)
	w = w.put(last.extra, last.extraBits).flush(out)
	for i := n - 2; i >= 0; i-- {
		s := &f.sequences[i]
		w, offset = offsetTable.step(w, offset, s.offset)
		w, length = lengthTable.step(w, length, s.length)
		w, gap = gapTable.step(w, gap, s.gap)
		if s.extraBits > 32 {
			w = w.flush(out)
		}
		w = w.put(s.extra, s.extraBits).flush(out)
	}
	w = w.put(low(length, lengthTable.log), lengthTable.log)
	w = w.put(low(offset, offsetTable.log), offsetTable.log)
	w = w.put(low(gap, gapTable.log), gapTable.log)
	return w.put(1, 1).end(out)
}

// bitWriter is passed by value, which keeps it in registers. It takes 56 bits
// between flushes, and needs eight bytes of room.
type bitWriter struct {
	pending uint64
	n       uint8
	at      int
}

func (w bitWriter) put(v uint64, n uint8) bitWriter {
	return bitWriter{w.pending | v<<(w.n&63), w.n + n, w.at}
}

func (w bitWriter) flush(out []byte) bitWriter {
	binary.LittleEndian.PutUint64(out[w.at:w.at+8], w.pending)
	return bitWriter{w.pending >> (w.n & 56), w.n & 7, w.at + int(w.n>>3)}
}

func (w bitWriter) end(out []byte) []byte {
	w = w.flush(out)
	return out[:w.at+int(w.n+7)/8]
}

// codeTable is a finite state entropy (FSE) encoding table. Each code has a share of the 1<<log
// states, which is its normalized count in RFC 8878. The states are numbered from 1<<log.
type codeTable struct {
	counts [maxCodes]int32
	shares [maxCodes]int32
	log    uint8
	states [256]uint16 // by code
	steps  [maxCodes]struct {
		bits  uint32 // with a state added, has in its high half how many bits that state gives off
		index int32  // with the state's other bits added, is the next one's place in states
	}
}

func (t *codeTable) first(code uint8) uint32 {
	return uint32(t.states[t.steps[code].index+t.shares[code]])
}

func (t *codeTable) step(w bitWriter, state uint32, code uint8) (bitWriter, uint32) {
	s := t.steps[code%maxCodes]
	n := (state + s.bits) >> 16 & 31
	rest := state >> n
	w.pending |= uint64(state-rest<<n) << (w.n & 63)
	w.n += uint8(n)
	return w, uint32(t.states[uint8(int32(rest)+s.index)])
}

// build makes the table from counts, which add up to total. It appends the table's
// description to dst, and returns its compression mode.
func (t *codeTable) build(dst []byte, total int) (_ []byte, mode byte) {
	const oneCode, described = 1, 2
	only := slices.Index(t.counts[:], int32(total))
	switch {
	case only >= 0:
		t.log = 0
	case total < 1024:
		t.log = 6
	default:
		t.log = 8
	}
	size := int32(1) << t.log
	spare := size
	for code, count := range t.counts {
		t.shares[code] = max(count*size/int32(total), min(count, 1))
		spare -= t.shares[code]
	}
	for spare != 0 {
		change := max(spare, -1)
		t.shares[slices.Index(t.shares[:], slices.Max(t.shares[:]))] += change
		spare -= change
	}

	var codes [256]uint8 // by state
	var next [maxCodes]int32
	var at, sum int32
	for code, share := range t.shares {
		for range share {
			codes[at], at = uint8(code), (at+size>>1+size>>3+3)&(size-1)
		}
		most := int32(t.log) + 1 - int32(bits.Len32(uint32(max(share-1, 1))))
		t.steps[code].bits, t.steps[code].index = uint32(most<<16-share<<max(most, 0)), sum-share
		next[code], sum = sum, sum+share
	}
	for state, code := range codes[:size] {
		t.states[next[code]] = uint16(int(size) + state)
		next[code]++
	}
	if only >= 0 {
		return append(dst, byte(only)), oneCode
	}
	return t.describe(dst), described
}

// describe appends the FSE table description: the shares, each in as few bits as the remaining total allows.
func (t *codeTable) describe(dst []byte) []byte {
	dst = slices.Grow(dst, 2*maxCodes+16)
	out, w := dst[:cap(dst)], bitWriter{at: len(dst)}.put(uint64(t.log-5), 4)
	for code, left := 0, int32(1)<<t.log+1; left > 1; code++ {
		n := uint8(bits.Len32(uint32(left)))
		v, shorter := t.shares[code]+1, 1<<n-1-left
		if v < shorter {
			n--
		} else if v >= 1<<(n-1) {
			v += shorter
		}
		w = w.put(uint64(v), n)
		if left -= t.shares[code]; t.shares[code] == 0 {
			zeros := slices.IndexFunc(t.shares[code+1:], func(share int32) bool { return share > 0 })
			for code += zeros; zeros >= 0; zeros -= 3 {
				w = w.put(uint64(min(zeros, 3)), 2).flush(out)
			}
		}
		w = w.flush(out)
	}
	return w.end(out)
}
