package writer

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
)

// dictionary numbers the distinct values of a chunk. It compares bits, so -0.0
// and each NaN stay as they came.
type dictionary struct {
	width   int      // 4, 8, or 0 for byte arrays
	plain   []byte   // the entries: the body of the dictionary page
	starts  []uint32 // where each byte array begins in plain, and where the last ends
	slots   []int32  // an open-addressed table of entry numbers plus one
	entries int

	values, plainSize int // how many values it has encoded, and their size as PLAIN
}

const (
	// If fewer than minRepeats of a column's first probeValues values are repeats, it has
	// too many distinct values, and its dictionary is abandoned before it costs more.
	probeValues, minRepeats = 2048, 8
	// minCrowdedRepeats replaces minRepeats when memory keeps row groups small. A dictionary of more than about
	// 8,000 entries is then full of values that occur once, and takes memory that would make the row groups larger.
	minCrowdedRepeats = probeValues / 8
	// After trialValues a dictionary must have saved space. parquet-java decides
	// on its first page, which has as many.
	trialValues = 20_000

	minSlots = 16
	// For a long page the hash table gets at least sparseSlots slots: with few collisions,
	// the CPU predicts each look-up's branches.
	sparseSlots = 1024
)

// Seeds are random so that no producer can choose values that collide.
var (
	bytesSeed  = maphash.MakeSeed()
	numberSeed = rand.Uint64()
	wordSeed   = rand.Uint64()
)

// dictionaries pools only small dictionaries, because a pooled one may go to any of
// thousands of partitions and stay there.
var dictionaries = sync.Pool{New: func() any { return new(dictionary) }}

func newDictionary(width int) *dictionary {
	d := dictionaries.Get().(*dictionary)
	*d = dictionary{width: width, plain: d.plain[:0], starts: append(d.starts[:0], 0), slots: d.slots[:0]}
	d.rehash(minSlots)
	return d
}

func (d *dictionary) recycle() {
	if d.memory() <= 1<<10 {
		dictionaries.Put(d)
	}
}

func (d *dictionary) memory() int64 {
	return int64(int(unsafe.Sizeof(*d)) + cap(d.plain) + 4*cap(d.starts) + 4*cap(d.slots))
}

func (d *dictionary) bitWidth() int { return max(1, bits.Len(uint(max(d.entries, 1)-1))) }

// encode turns the n values of sc.plain into sc.indexes. It reports false if that saves no space or the dictionary
// would exceed its size limit. The dictionary then keeps its earlier entries, and can only be written out.
func (d *dictionary) encode(sc *scratch, n int, s *settings, final bool) bool {
	entries, size, before := d.entries, len(d.plain), d.values
	sc.indexes = slices.Grow(sc.indexes[:0], n)[:n]
	sc.plain = slices.Grow(sc.plain, short)
	d.values += n
	d.plainSize += len(sc.plain)

	if n >= probeValues && len(d.slots) < sparseSlots {
		d.rehash(sparseSlots)
	}
	if d.memory() < int64(n)*512 { // other partitions have evicted it from the CPU cache
		touch(sc, d.slots)
		touch(sc, d.starts)
		touch(sc, d.plain)
	}
	probe := min(n, max(0, probeValues-before))
	rest := d.add(sc.plain, sc.indexes[:probe])
	repeats := probeValues - d.entries
	ok := before+probe != probeValues || repeats >= minCrowdedRepeats || repeats >= minRepeats && !s.crowded
	if ok {
		d.add(rest, sc.indexes[probe:])
		// A short first page is a sign of many partitions, where memory is scarce.
		onTrial := before < trialValues && d.values >= trialValues || before == 0 && (final || n < probeValues)
		saves := len(d.plain)+d.values*d.bitWidth()/8 < d.plainSize
		ok = int64(len(d.plain)) <= s.dictionarySize && (saves || !onTrial)
	}
	if !ok {
		d.entries, d.plain = entries, d.plain[:size]
	}
	return ok
}

// add dictionary-encodes the first len(indexes) values of plain into indexes, and returns the rest of plain.
func (d *dictionary) add(plain []byte, indexes []int32) []byte {
	switch d.width {
	case 4:
		addNumbers(d, arrow.GetData[uint32](plain), indexes)
	case 8:
		addNumbers(d, arrow.GetData[uint64](plain), indexes)
	default:
		return d.addBytes(plain, indexes)
	}
	return plain[len(indexes)*d.width:]
}

func hashNumber(v uint64) uint64 {
	hi, lo := bits.Mul64(v^numberSeed, 0x9e3779b97f4a7c15)
	hi, lo = bits.Mul64(hi^lo, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

func addNumbers[T uint32 | uint64](d *dictionary, values []T, indexes []int32) {
	known := arrow.GetData[T](d.plain)
	for i := range indexes {
		v := values[i]
		mask := uint64(len(d.slots) - 1)
		at := hashNumber(uint64(v)) & mask
		for d.slots[at] != 0 && known[d.slots[at]-1] != v {
			at = (at + 1) & mask
		}
		if indexes[i] = d.slots[at] - 1; indexes[i] < 0 {
			indexes[i] = d.insert(at, unsafe.Slice((*byte)(unsafe.Pointer(&values[i])), d.width))
			known = arrow.GetData[T](d.plain)
		}
	}
}

// short is the size limit, including the length prefix, up to which a byte array is hashed and
// compared as two 64-bit words. That needs no call, and no branch on the length. Buffers of PLAIN
// values keep this much spare capacity at their end, so that the words can be read past a value.
const short = 16

// shortMasks has, by length, the bits of the two words that belong to a value.
var shortMasks = func() (masks [short + 1][2]uint64) {
	for n := range masks {
		masks[n] = [2]uint64{1<<(8*n) - 1, 1<<(8*max(n-8, 0)) - 1}
	}
	return masks
}()

// words returns the n bytes at plain[at:] as two words, padded with zeros. n is at most short.
func words(plain []byte, at, n uint32) (a, b uint64) {
	v, masks := (*[short]byte)(plain[at:at+short]), &shortMasks[n]
	return binary.LittleEndian.Uint64(v[:]) & masks[0], binary.LittleEndian.Uint64(v[8:]) & masks[1]
}

func hashWords(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a^numberSeed, b^wordSeed)
	hi, lo = bits.Mul64(hi^lo, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

func (d *dictionary) addBytes(plain []byte, indexes []int32) []byte {
	for i := range indexes {
		n := 4 + binary.LittleEndian.Uint32(plain)
		v := plain[:n]
		plain = plain[n:]
		mask := uint64(len(d.slots) - 1)
		var at uint64
		if n <= short {
			a, b := words(v, 0, n)
			for at = hashWords(a, b) & mask; d.slots[at] != 0; at = (at + 1) & mask {
				if x, y := words(d.plain, d.starts[d.slots[at]-1], n); x == a && y == b {
					break
				}
			}
		} else {
			at = maphash.Bytes(bytesSeed, v) & mask
			for e := d.slots[at]; e != 0 && !bytes.Equal(d.plain[d.starts[e-1]:d.starts[e]], v); e = d.slots[at] {
				at = (at + 1) & mask
			}
		}
		if indexes[i] = d.slots[at] - 1; indexes[i] < 0 {
			indexes[i] = d.insert(at, v)
		}
	}
	return plain
}

func (d *dictionary) insert(slot uint64, value []byte) int32 {
	if len(d.plain)+len(value)+short > cap(d.plain) { // append's smaller steps make more garbage
		d.plain = slices.Grow(d.plain, max(len(value)+short, len(d.plain), 32))
	}
	d.plain = append(d.plain, value...)
	if d.width == 0 {
		d.starts = append(d.starts, uint32(len(d.plain)))
	}
	d.entries++
	d.slots[slot] = int32(d.entries)
	if d.entries*2 > len(d.slots) {
		d.rehash(min(len(d.slots)*4, max(len(d.slots)*2, 4096))) // large tables grow more slowly, to save memory
	}
	return int32(d.entries - 1)
}

func (d *dictionary) rehash(size int) {
	d.slots = slices.Grow(d.slots[:0], size)[:size]
	clear(d.slots)
	mask := uint64(size - 1)
	for e := range d.entries {
		var at uint64
		switch d.width {
		case 4:
			at = hashNumber(uint64(binary.LittleEndian.Uint32(d.plain[e*4:])))
		case 8:
			at = hashNumber(binary.LittleEndian.Uint64(d.plain[e*8:]))
		default:
			if v := d.plain[d.starts[e]:d.starts[e+1]]; len(v) <= short {
				at = hashWords(words(v, 0, uint32(len(v))))
			} else {
				at = maphash.Bytes(bytesSeed, v)
			}
		}
		for d.slots[at&mask] != 0 {
			at++
		}
		d.slots[at&mask] = int32(e + 1)
	}
}
