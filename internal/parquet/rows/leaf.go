package rows

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

// leaf reads one column of a file.
type leaf struct {
	name           string
	index          int // among the file's columns
	physical       format.Type
	width          int // of a PLAIN value; 0 if it varies
	maxDef, maxRep uint8
	convert        *conversion // nil if only its levels are wanted
	out            *Column
	headers        *headers

	// The current column chunk.
	window     window
	codec      format.CompressionCodec
	unread     int64 // levels in the pages to come
	dictionary Column

	// The current page.
	left             int // levels
	page             []byte
	repRuns, defRuns hybrid
	ahead            []byte // repetition levels that were decoded to find a row's end
	indexed          bool
	runs             hybrid // of indexes or booleans
	plain            []byte
	expanded         int // the size of plain, if it is a buffer of its own

	// The current batch. defs or reps is empty if that level is always 0.
	defs, reps []byte
	indexes    []uint32
	aheadSpace [256]byte
}

func (l *leaf) startChunk(c *chunk) error {
	l.codec, l.unread, l.left, l.ahead, l.expanded = c.Codec, c.Values, 0, nil, 0
	l.dictionary.reset()
	return l.nextPage()
}

// memory returns the size of the leaf's buffers. The window counts only by what
// exceeds its share of Config.Buffer, which the scanner has already counted.
func (l *leaf) memory() int64 {
	_, dictionary := l.dictionary.size()
	excess := max(cap(l.window.buffer)-int(l.window.step), 0)
	return dictionary + int64(excess+cap(l.page)+l.expanded+cap(l.defs)+cap(l.reps)+4*cap(l.indexes))
}

// read reads the given number of rows. It sets l.defs and l.reps, and appends the values that are not null to l.out.
func (l *leaf) read(rows int) error {
	l.defs, l.reps = l.defs[:0], l.reps[:0]
	for rows > 0 || l.maxRep > 0 && (l.left > 0 || l.unread > 0) { // a row may go on in the next page
		if err := l.nextPage(); err != nil {
			return err
		}
		n := min(rows, l.left)
		if l.maxRep == 0 {
			rows -= n
		} else {
			if len(l.ahead) == 0 {
				l.ahead = l.aheadSpace[:min(l.left, len(l.aheadSpace))]
				if err := unpackRuns(&l.repRuns, l.ahead); err != nil {
					return err
				}
			}
			for n = 0; n < len(l.ahead) && (rows > 0 || l.ahead[n] > 0); n++ {
				if l.ahead[n] == 0 {
					rows--
				}
			}
			if n == 0 {
				break
			}
			l.reps, l.ahead = append(l.reps, l.ahead[:n]...), l.ahead[n:]
		}
		l.left -= n
		if l.maxDef > 0 {
			at := len(l.defs)
			l.defs = slices.Grow(l.defs, n)[:at+n]
			if err := unpackRuns(&l.defRuns, l.defs[at:]); err != nil {
				return err
			}
			n = bytes.Count(l.defs[at:], []byte{l.maxDef})
		}
		if l.convert != nil && n > 0 {
			if err := l.appendValues(n); err != nil {
				return err
			}
		}
	}
	return nil
}

// skip skips the given number of rows. Outside lists, a page that holds only skipped rows is not decoded.
func (l *leaf) skip(rows int) (err error) {
	const step = 64
	for rows > 0 {
		if l.maxRep == 0 && rows >= l.left {
			rows, l.left = rows-l.left, 0
			if rows, err = l.skipPages(rows); err != nil {
				return err
			}
		}
		n := min(rows, step)
		if l.out != nil {
			l.out.reset()
		}
		if err := l.read(n); err != nil {
			return err
		}
		rows -= n
	}
	return nil
}

func (l *leaf) appendValues(n int) error {
	c := l.out
	switch {
	case l.indexed:
		return l.appendIndexed(n)
	case l.physical == format.Boolean:
		c.data = slices.Grow(c.data, n)[:c.n+n]
		c.n += n
		return unpackRuns(&l.runs, c.data[c.n-n:])
	}
	return l.appendPlain(c, n)
}

var errHuge = errors.New("neighbouring rows hold more than 2 GiB")

// appendPlain moves n values from l.plain to c.
func (l *leaf) appendPlain(c *Column, n int) (err error) {
	if n < 0 || n*max(l.width, 1) > len(l.plain) {
		return errShortPage
	}
	c.n += n
	if l.convert.apply == nil && l.width > 0 && c.kind == kindFixed {
		c.data, l.plain = append(c.data, l.plain[:n*l.width]...), l.plain[n*l.width:]
		return nil
	}
	plain, data, offsets := l.plain, c.data, c.offsets
	for range n {
		size := l.width
		if size == 0 && len(plain) >= 4 {
			size, plain = int(binary.LittleEndian.Uint32(plain)), plain[4:]
		} else if size == 0 {
			return errShortPage
		}
		if size > len(plain) {
			return errShortPage
		}
		if l.convert.apply == nil {
			data = append(data, plain[:size]...)
			offsets = append(offsets, int32(len(data)))
		} else if data, err = l.convert.apply(data, plain[:size]); err != nil {
			return err
		}
		plain = plain[size:]
	}
	l.plain, c.data, c.offsets = plain, data, offsets
	if len(data) > math.MaxInt32 {
		return errHuge
	}
	return nil
}

func (l *leaf) appendIndexed(n int) error {
	l.indexes = slices.Grow(l.indexes[:0], n)[:n]
	if err := unpackRuns(&l.runs, l.indexes); err != nil {
		return err
	}
	c, dictionary := l.out, &l.dictionary
	if int(slices.Max(l.indexes)) >= dictionary.n {
		return errors.New("a value is not in its dictionary")
	}
	c.n += n
	data, from := slices.Grow(c.data, n*c.width), dictionary.data
	switch c.width {
	case 0:
		offsets := slices.Grow(c.offsets, n)
		for _, i := range l.indexes {
			if data = append(data, from[dictionary.offsets[i]:dictionary.offsets[i+1]]...); len(data) > math.MaxInt32 {
				return errHuge
			}
			offsets = append(offsets, int32(len(data)))
		}
		c.offsets = offsets
	case 4:
		for _, i := range l.indexes {
			data = binary.LittleEndian.AppendUint32(data, binary.LittleEndian.Uint32(from[4*i:]))
		}
	case 8:
		for _, i := range l.indexes {
			data = binary.LittleEndian.AppendUint64(data, binary.LittleEndian.Uint64(from[8*i:]))
		}
	default:
		for _, i := range l.indexes {
			data = append(data, dictionary.Value(int(i))...)
		}
	}
	c.data = data
	return nil
}
