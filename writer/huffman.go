package writer

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/huff0"
)

// Most of zstd's time goes into finding matches and coding them. In random IDs,
// measurements and dictionary indexes it finds only short ones, which add little
// to what Huffman codes save. Such pages become zstd frames without matches.

const (
	tinyPage       = 128     // the tables of a smaller one take microseconds, and about the bytes that they save
	minHuffmanPage = 1 << 10 // zstd codes less as one stream, not as four
	huffmanBlock   = 64 << 10
	pagesPerTrial  = 16
)

// trial remembers whether matches paid in a column's pages of one encoding.
// Workers share it; a lost update only moves the next trial.
type trial struct {
	left    atomic.Int32 // pages until the next
	useless atomic.Bool  // without matches, the page was at most a tenth larger
}

// compress sets sc.compressed to a data page's body in the codec's form.
func (t *trial) compress(sc *scratch, c *codec, body []byte) (err error) {
	eligible := c.hurried && len(body) >= minHuffmanPage
	due := eligible && t.left.Add(-1) < 0
	if eligible && !due && t.useless.Load() {
		sc.compressed = appendHuffmanFrame(sc.compressed[:0], body)
		return nil
	}
	if sc.compressed, err = c.encode(sc.compressed[:0], body); due && err == nil {
		sc.encoded = appendHuffmanFrame(sc.encoded[:0], body)
		t.useless.Store(len(sc.encoded) <= len(sc.compressed)+len(sc.compressed)/10)
		t.left.Store(pagesPerTrial - 1)
	}
	return err
}

// Bits of the headers of a zstd frame, block and literals section.
const (
	frameMagic                              = 0xfd2fb528
	oneByteSize, fourByteSize, window128KiB = 1 << 5, 2 << 6, 7 << 3
	lastBlock, rawBlock, compressedBlock    = 1, 0 << 1, 2 << 1
	huffmanLiterals, longSizes              = 2, 3 << 2
)

// appendRawFrame adds a zstd frame that stores src, of under 256 bytes, as it is.
func appendRawFrame(dst, src []byte) []byte {
	dst = append(binary.LittleEndian.AppendUint32(dst, frameMagic), oneByteSize, byte(len(src)))
	return append(appendLow(dst, len(src)<<3|rawBlock|lastBlock, 3), src...)
}

var huffmanCoders = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone} }}

// appendHuffmanFrame adds a zstd frame (RFC 8878) whose blocks have only
// literals. src has at least minHuffmanPage bytes.
func appendHuffmanFrame(dst, src []byte) []byte {
	const overhead = 5 + 1 // the literals' header, and a count of no sequences
	coder := huffmanCoders.Get().(*huff0.Scratch)
	defer huffmanCoders.Put(coder)
	dst = append(binary.LittleEndian.AppendUint32(dst, frameMagic), fourByteSize, window128KiB)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(src)))
	for blocks := (len(src) + huffmanBlock - 1) / huffmanBlock; blocks > 0; blocks-- {
		block := src[:len(src)/blocks]
		src = src[len(block):]
		last := 0
		if blocks == 1 {
			last = lastBlock
		}
		// Its errors say that the block is random, or one byte throughout.
		coded, _, err := huff0.Compress4X(block, coder)
		if err != nil || len(coded)+overhead >= len(block) {
			dst = append(appendLow(dst, len(block)<<3|rawBlock|last, 3), block...)
			continue
		}
		dst = appendLow(dst, (len(coded)+overhead)<<3|compressedBlock|last, 3)
		dst = appendLow(dst, len(coded)<<22|len(block)<<4|longSizes|huffmanLiterals, 5)
		dst = append(append(dst, coded...), 0)
	}
	return dst
}

// appendLow adds the n low bytes of v.
func appendLow(dst []byte, v, n int) []byte {
	return binary.LittleEndian.AppendUint64(dst, uint64(v))[:len(dst)+n]
}
