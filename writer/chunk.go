package writer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/format"
)

// indexEncoding is the encoding of dictionary pages and of the data pages that use them. Its successor,
// RLE_DICTIONARY, has the same bytes, but PLAIN_DICTIONARY is what parquet-java writes with version 1 pages.
const indexEncoding = format.PlainDictionary //nolint:staticcheck // see above

// chunk is one column of an open row group.
type chunk struct {
	chunkInfo
	pages      [][]byte    // compressed, with their headers
	dictionary *dictionary // while pages use it; it is then sealed
}

// chunkInfo is what remains of a chunk once its pages are gone.
type chunkInfo struct {
	stats                  stats
	size, rawSize          int64 // of its pages, after and before compression
	dictionarySize         int32 // of the dictionary page
	indexPages, plainPages int32
}

// estimate returns the chunk's likely size in the file, assuming that its dictionary compresses by half.
func (c *chunk) estimate() int64 {
	if c.dictionary == nil {
		return c.size
	}
	return c.size + int64(len(c.dictionary.plain)/2)
}

func (c *chunk) memory() int64 {
	// An allocation is rounded up by a sixteenth on average.
	n := int64(unsafe.Sizeof(*c)) + c.size + c.size/16 + int64(cap(c.pages))*24 + c.stats.memory()
	if c.dictionary != nil {
		n += c.dictionary.memory()
	}
	return n
}

// append adds rows to the chunk, as pages of even size. left is the number of rows,
// and final says that no more will follow.
func (c *chunk) append(sc *scratch, s *settings, col *column, src *source, rows []span, left int64, final bool) error {
	limit := max(1, min(s.pageRows, s.pageSize/src.rowSize))
	if left > limit { // copy rows: cutSpans changes them, and other columns are reading them too
		sc.rows = append(sc.rows[:0], rows...)
		rows = sc.rows
	}
	for pages := (left + limit - 1) / limit; pages > 0; pages-- {
		page, n := rows, left/pages
		if left -= n; left > 0 {
			page, rows = cutSpans(rows, n)
		}
		levels, values, err := sc.shred(col, src, page, int(n))
		if err != nil {
			return err
		}
		if err := c.appendPage(sc, s, col, levels, values, final && pages == 1); err != nil {
			return err
		}
	}
	return nil
}

// appendPage makes a version 1 data page of the levels and values in sc.
func (c *chunk) appendPage(sc *scratch, s *settings, col *column, levels, values int, final bool) (err error) {
	c.stats.values += int64(levels)
	c.stats.nulls += int64(levels - values)

	indexed := c.index(sc, s, col, values, final)
	if !indexed {
		c.stats.observe(col, sc.plain)
		if err := c.seal(sc, s, col); err != nil {
			return err
		}
	}

	sc.body = sc.body[:0]
	if err := sc.appendLevels(sc.reps, levels, col.maxRep); err != nil {
		return err
	}
	if err := sc.appendLevels(sc.defs, levels, col.maxDef); err != nil {
		return err
	}
	encoding, method, find, start := format.Plain, &col.plainTrial, col.matcher(), len(sc.body)
	switch {
	case indexed:
		encoding, method, find = indexEncoding, &col.indexTrial, nil
		runs := rle.Encoding{BitWidth: c.dictionary.bitWidth()}
		if sc.encoded, err = runs.EncodeInt32(sc.encoded, sc.indexes); err != nil {
			return err
		}
		sc.body = append(append(sc.body, byte(runs.BitWidth)), sc.encoded...)
	case col.physical == format.Boolean:
		for eight := range slices.Chunk(sc.plain, 8) {
			var packed byte
			for i, b := range eight {
				packed |= b << i
			}
			sc.body = append(sc.body, packed)
		}
	default:
		sc.body = append(sc.body, sc.plain...)
	}

	if err := method.compress(sc, s.codec, sc.body, find, start); err != nil {
		return fmt.Errorf("compress a page: %w", err)
	}
	c.pages = append(c.pages, c.page(sc, len(sc.body), format.DataPage, levels, encoding))
	if indexed {
		c.indexPages++
	} else {
		c.plainPages++
	}
	if final { // the next partition can then reuse the dictionary
		return c.seal(sc, s, col)
	}
	return nil
}

// index tries to dictionary-encode sc.plain into sc.indexes. Once that has failed, the rest of the chunk is PLAIN.
func (c *chunk) index(sc *scratch, s *settings, col *column, values int, final bool) bool {
	// Like parquet-java, whose files Spark's readers expect, use no dictionary for these types.
	if c.plainPages > 0 || col.physical == format.Boolean || col.physical == format.FixedLenByteArray {
		return false
	}
	d := c.dictionary
	if d == nil {
		d = newDictionary(col.width)
	}
	known := len(d.plain)
	if !d.encode(sc, values, s, final) {
		if c.dictionary == nil {
			d.recycle()
		}
		return false
	}
	c.dictionary = d
	c.stats.observeIndexed(col, sc.plain, d.plain[known:])
	return true
}

// seal writes the dictionary page, if there is a dictionary, in front of the data pages.
func (c *chunk) seal(sc *scratch, s *settings, col *column) error {
	d := c.dictionary
	if d == nil {
		return nil
	}
	if err := col.dictionaryTrial.compress(sc, s.codec, d.plain, col.matcher(), 0); err != nil {
		return fmt.Errorf("compress a dictionary: %w", err)
	}
	page := c.page(sc, len(d.plain), format.DictionaryPage, d.entries, indexEncoding)
	c.pages = slices.Insert(c.pages, 0, page)
	c.dictionary, c.dictionarySize = nil, int32(len(page))
	d.recycle()
	return nil
}

// appendLevels adds n repetition or definition levels to the page's body. top is the
// column's maximum level, and an empty levels means that all n are top.
func (sc *scratch) appendLevels(levels []byte, n int, top uint8) (err error) {
	if top == 0 {
		return nil
	}
	if len(levels) == 0 {
		sc.encoded = append(binary.AppendUvarint(sc.encoded[:0], uint64(n)<<1), top)
	} else {
		runs := rle.Encoding{BitWidth: bits.Len8(top)}
		sc.encoded, err = runs.EncodeLevels(sc.encoded, levels)
	}
	sc.body = append(binary.LittleEndian.AppendUint32(sc.body, uint32(len(sc.encoded))), sc.encoded...)
	return err
}

// page returns sc.compressed with a header, and counts its size.
func (c *chunk) page(sc *scratch, rawSize int, kind format.PageType, values int, encoding format.Encoding) []byte {
	// The header is in Thrift's compact protocol. format.PageHeader would claim
	// zero nulls for a page without statistics.
	const i32, structure, stop = 5, 12, 0
	var space [64]byte
	header := space[:0]
	next := func(v int32) { header = binary.AppendVarint(append(header, 1<<4|i32), int64(v)) }
	next(int32(kind))
	next(int32(rawSize))
	next(int32(len(sc.compressed)))
	next(int32(crc32.ChecksumIEEE(sc.compressed)))
	if kind == format.DataPage {
		header = append(header, 1<<4|structure) // field 5
	} else {
		header = append(header, 3<<4|structure) // field 7
	}
	next(int32(values))
	next(int32(encoding))
	if kind == format.DataPage {
		next(int32(format.RLE)) // definition levels
		next(int32(format.RLE)) // repetition levels
	}
	header = append(header, stop, stop)

	c.rawSize += int64(len(header) + rawSize)
	c.size += int64(len(header) + len(sc.compressed))
	return bytes.Join([][]byte{header, sc.compressed}, nil) // slices.Concat would first zero it
}
