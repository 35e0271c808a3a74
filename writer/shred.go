package writer

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"github.com/parquet-go/parquet-go/format"
)

// scratch is a worker's space for making one page at a time.
type scratch struct {
	rows       []span // of a column that takes several pages
	defs, reps []byte
	present    []span // the leaf values that are not null
	plain      []byte // those values as PLAIN, but with a byte per boolean
	indexes    []int32
	encoded    []byte
	body       []byte
	compressed []byte
	framer     framer
	spilled    []byte // fragments on their way to or from the disk
	warmed     bool   // the column is in the cache
	touched    byte   // keeps the compiler from dropping loads that only fill the cache

	// While shredding.
	column       *column
	batch        int32
	nullRequired *node // a required field that was null
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func getScratch() *scratch { return scratches.Get().(*scratch) }

// putScratch returns sc to the pool, unless huge values have made its buffers too large to keep.
func putScratch(sc *scratch) {
	sc.warmed = false
	if cap(sc.plain)+cap(sc.body)+cap(sc.defs)+cap(sc.spilled)+cap(sc.encoded)+cap(sc.compressed)+12*cap(sc.framer.matches) <= 12<<20 {
		scratches.Put(sc)
	}
}

// shred converts n rows of a column to Parquet's definition levels, repetition levels and PLAIN values, in sc. It
// returns the number of levels and of values. If each row has exactly one value, it leaves sc.defs and sc.reps empty.
func (sc *scratch) shred(c *column, src *source, rows []span, n int) (levels, values int, err error) {
	sc.defs, sc.reps = sc.defs[:0], sc.reps[:0]
	if src.dense {
		sc.gather(c, src.views, rows, n)
		return n, n, nil
	}
	sc.present, sc.column, sc.nullRequired = sc.present[:0], c, nil
	for _, s := range rows {
		sc.batch = s.batch
		sc.walk(src.views[s.batch].steps, s.lo, s.hi, 0, 0)
	}
	if sc.nullRequired != nil {
		return 0, 0, fmt.Errorf("column %q is required, but a row has null in it", sc.nullRequired.name)
	}
	values = int(countRows(sc.present))
	sc.gather(c, src.views, sc.present, values)
	return len(sc.defs), values, nil
}

// walk shreds the elements lo to hi-1 of the array at steps[0]. The first of them has
// the repetition level first, and the others have rest.
func (sc *scratch) walk(steps []step, lo, hi int32, first, rest uint8) {
	if len(steps) == 0 {
		sc.values(lo, hi, first, rest)
		return
	}
	s, below := &steps[0], steps[1:]
	if len(below) == 0 && s.valid == nil { // a step without nulls is a list
		sc.lists(s, lo, hi, first, rest)
		return
	}
	for i := lo; i < hi; first = rest {
		next := i + 1
		switch {
		case s.null(i):
			if s.node.required {
				sc.nullRequired = s.node
			}
			sc.level(s.node.def, first)
		case s.offsets == nil:
			for next < hi && !s.null(next) {
				next++
			}
			sc.walk(below, i, next, first, rest)
		case s.offsets[i] < s.offsets[next]:
			sc.walk(below, s.offsets[i], s.offsets[next], first, s.node.rep+1)
		case s.node.required: // an empty list
			sc.level(s.node.def, first)
		default:
			sc.level(s.node.def+1, first)
		}
		i = next
	}
}

// lists is walk's fast path for innermost lists, when neither the lists nor their elements are null.
func (sc *scratch) lists(s *step, lo, hi int32, first, rest uint8) {
	offsets := s.offsets[lo : hi+1]
	from, to := offsets[0], offsets[hi-lo]
	at, most := len(sc.defs), len(sc.defs)+int(to-from+hi-lo)
	defs, reps := pad(sc.defs, most, sc.column.maxDef), pad(sc.reps, most, s.node.rep+1)
	empty := s.node.def
	if !s.node.required {
		empty++
	}
	starts := [2]uint8{empty, sc.column.maxDef}
	for i, end := range offsets[1:] {
		n := int(end - offsets[i])
		some := int(uint(-n) >> (bits.UintSize - 1)) // 1 if n > 0, without a branch to mispredict
		defs[at], reps[at], first = starts[some], first, rest
		at += n + 1 - some
	}
	sc.defs, sc.reps = defs[:at], reps[:at]
	if from < to {
		sc.keep(from, to)
	}
}

// pad extends levels to n with one level, eight at a time.
func pad(levels []byte, n int, level uint8) []byte {
	for len(levels) < n {
		levels = binary.LittleEndian.AppendUint64(levels, uint64(level)*0x0101010101010101)
	}
	return levels[:n]
}

func (sc *scratch) level(def, rep uint8) {
	sc.defs = append(sc.defs, def)
	if sc.column.maxRep > 0 {
		sc.reps = append(sc.reps, rep)
	}
}

func (sc *scratch) values(lo, hi int32, first, rest uint8) {
	def := sc.column.maxDef
	sc.level(def, first)
	for range hi - lo - 1 {
		sc.level(def, rest)
	}
	sc.keep(lo, hi)
}

// keep adds leaf values to sc.present.
func (sc *scratch) keep(lo, hi int32) {
	if n := len(sc.present) - 1; n >= 0 && sc.present[n].hi == lo && sc.present[n].batch == sc.batch {
		sc.present[n].hi = hi
	} else {
		sc.present = append(sc.present, span{sc.batch, lo, hi})
	}
}

// gather copies n values to sc.plain.
func (sc *scratch) gather(c *column, views []view, spans []span, n int) {
	if !sc.warmed && len(spans)*8 > n && c.physical != format.Boolean {
		sc.prefetch(c, views, spans)
	}
	out := slices.Grow(sc.plain[:0], max(n*c.width, 64))
	switch {
	case c.width == 0:
		for _, s := range spans {
			v := &views[s.batch]
			data, start := v.data, int(v.offsets[s.lo])
			for _, end := range v.offsets[s.lo+1 : s.hi+1] {
				at, size := len(out), int(end)-start
				// Copying a fixed 32 bytes takes no call, and no branch on the size.
				if size <= 32 && start+32 <= len(data) && at+36 <= cap(out) {
					to := out[at : at+36]
					binary.LittleEndian.PutUint32(to, uint32(size))
					copy32(to[4:], data[start:start+32])
					out = out[:at+4+size]
				} else {
					out = append(binary.LittleEndian.AppendUint32(out, uint32(size)), data[start:end]...)
				}
				start = int(end)
			}
		}
	case c.physical == format.Boolean:
		for _, s := range spans {
			for i := s.lo; i < s.hi; i++ {
				out = append(out, views[s.batch].boolean(i))
			}
		}
	case c.order == bySignedBytes:
		for _, s := range spans {
			for i := s.lo; i < s.hi; i++ {
				wide := bigEndian(views[s.batch].value(c, i))
				out = append(out, wide[16-c.width:]...)
			}
		}
	case c.width != c.arrowWidth: // the low bytes of a decimal
		for _, s := range spans {
			for i := s.lo; i < s.hi; i++ {
				out = append(out, views[s.batch].value(c, i)[:c.width]...)
			}
		}
	default:
		for _, s := range spans {
			// Interleaved partitions give spans of one, for which a call to copy costs most.
			data := views[s.batch].data[int(s.lo)*c.width : int(s.hi)*c.width]
			switch len(data) {
			case 4:
				out = binary.LittleEndian.AppendUint32(out, binary.LittleEndian.Uint32(data))
			case 8:
				out = binary.LittleEndian.AppendUint64(out, binary.LittleEndian.Uint64(data))
			default:
				out = append(out, data...)
			}
		}
	}
	sc.plain = out
}

// prefetch loads scattered values into the CPU cache. Its loads can run in parallel,
// whereas those of a copy would wait for one another.
func (sc *scratch) prefetch(c *column, views []view, spans []span) {
	var sum byte
	for _, s := range spans {
		v := &views[s.batch]
		if c.arrowWidth > 0 {
			sum += v.data[int(s.lo)*c.arrowWidth]
		} else {
			sum += byte(v.offsets[s.lo])
		}
	}
	if c.arrowWidth == 0 {
		for _, s := range spans {
			v := &views[s.batch]
			if lo, hi := v.offsets[s.lo], v.offsets[s.hi]; lo < hi {
				sum += v.data[lo] + v.data[hi-1]
			}
		}
	}
	sc.touched = sum
}

// warm loads a whole column into the CPU cache in order, which is faster than letting
// each partition's scattered reads do it.
func (sc *scratch) warm(src *source) {
	for i := range src.views {
		touch(sc, src.views[i].data)
		touch(sc, src.views[i].offsets)
	}
}

// touch loads s into the cache, faster than look-ups in random order would.
func touch[T byte | int32 | uint32](sc *scratch, s []T) {
	var sum T
	for i := 0; i < len(s); i += 64 / int(unsafe.Sizeof(sum)) {
		sum += s[i]
	}
	sc.touched = byte(sum)
}

// bigEndian converts an Arrow decimal, which is little-endian, to big-endian.
func bigEndian(decimal []byte) (out [16]byte) {
	binary.BigEndian.PutUint64(out[:], binary.LittleEndian.Uint64(decimal[8:]))
	binary.BigEndian.PutUint64(out[8:], binary.LittleEndian.Uint64(decimal))
	return out
}
