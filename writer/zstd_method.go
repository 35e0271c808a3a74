package writer

import (
	"slices"
	"sync/atomic"
)

// Most of zstd's time goes into searching at each byte for matches. In a Parquet page, matches either
// add little to what Huffman coding saves, or lie at predictable places, such as the high bytes of
// integers. So at zstd's fast levels each column gets the cheapest method that compresses about as well.

// method is a way to make a zstd frame. The cheaper ones come later.
type method int32

const (
	fullSearch   method = iota // the zstd library's own search for matches
	typedMatches               // only the matches that the column's matcher finds
	huffmanOnly                // no matches
	rawBlocks
)

const (
	tinyPage      = 128 // the tables of a smaller one take microseconds, and about the bytes that they save
	minTrialPage  = 512
	pagesPerTrial = 32
)

// trial remembers the best method for one kind of a column's pages. Every pagesPerTrial pages, all
// methods are tried again. Workers share it without a lock: a lost update only shifts the next trial.
type trial struct {
	left   atomic.Int32 // pages until the next
	method atomic.Int32
	size   atomic.Int64 // of the page that was tried; it says little of a much larger one
}

// compress compresses a page's body into sc.compressed. find, which may be nil, looks
// for matches in the values at body[start:].
func (t *trial) compress(sc *scratch, c *codec, body []byte, find matcher, start int) (err error) {
	encode := func(m method, dst []byte) []byte {
		sc.framer.matches = sc.framer.matches[:0]
		switch {
		case m == fullSearch:
			dst, err = c.encode(dst[:0], body)
			return dst
		case m == typedMatches && find != nil:
			find(&sc.framer, body, start)
		}
		return sc.framer.appendFrame(dst[:0], body, m != rawBlocks)
	}
	switch {
	case !c.fastZstd || len(body) < minTrialPage:
		sc.compressed = encode(fullSearch, sc.compressed)
	case t.left.Add(-1) >= 0 && int64(len(body)) <= 4*t.size.Load():
		sc.compressed = encode(method(t.method.Load()), sc.compressed)
	default:
		t.left.Store(pagesPerTrial - 1)
		t.size.Store(int64(len(body)))
		sc.compressed = encode(fullSearch, sc.compressed)
		sizes := [...]int{fullSearch: len(sc.compressed), typedMatches: len(body), huffmanOnly: len(body), rawBlocks: len(body)}
		for _, m := range [...]method{typedMatches, huffmanOnly} {
			if m == typedMatches && find == nil {
				continue
			}
			sc.encoded = encode(m, sc.encoded)
			if sizes[m] = len(sc.encoded); sizes[m] < len(sc.compressed) {
				sc.compressed, sc.encoded = sc.encoded, sc.compressed
			}
		}
		t.method.Store(int32(cheapest(sizes)))
	}
	return err
}

// cheapest picks the cheapest method whose size is at most a tenth above the least.
func cheapest(sizes [rawBlocks + 1]int) method {
	least, m := slices.Min(sizes[:]), rawBlocks
	for sizes[m] > least+least/10 {
		m--
	}
	return m
}
