package source

import (
	"encoding/binary"

	"github.com/pierrec/lz4/v4"
)

// readLZ4Frame decompresses src if it is one whole frame of independent blocks that fits dst.
func readLZ4Frame(dst, src []byte) (n int, ok bool) {
	const (
		magic                                       = 0x184d2204
		blockChecksum, contentSize, contentChecksum = 0x10, 0x08, 0x04
		version1Independent                         = 0x60
		stored                                      = 1 << 31
	)
	if len(src) < 7 || binary.LittleEndian.Uint32(src) != magic ||
		src[4]&^(blockChecksum|contentSize|contentChecksum) != version1Independent {
		return 0, false
	}
	sizeIf := func(flag byte, size int) int {
		if src[4]&flag == 0 {
			return 0
		}
		return size
	}
	for at := 7 + sizeIf(contentSize, 8); at+4 <= len(src); at += sizeIf(blockChecksum, 4) {
		head := binary.LittleEndian.Uint32(src[at:])
		size := int(head &^ stored)
		if at += 4; head == 0 {
			return n, at+sizeIf(contentChecksum, 4) == len(src)
		}
		if size > len(src)-at || head&stored != 0 && size > len(dst)-n {
			break
		}
		block := src[at : at+size]
		at += size
		if head&stored != 0 {
			n += copy(dst[n:], block)
		} else if got, err := lz4.UncompressBlock(block, dst[n:]); err == nil && n < len(dst) {
			n += got
		} else {
			break
		}
	}
	return 0, false
}
