package rows

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const maxPageSize = 1 << 30

// headers decodes page headers. The leaves of a scan share one.
type headers struct {
	bytes   thrift.BytesReader
	decoder *thrift.Decoder
	last    format.PageHeader
}

func newHeaders() *headers {
	bytes := new(thrift.CompactProtocol).NewReaderFromBytes(nil)
	return &headers{bytes: bytes, decoder: thrift.NewDecoder(bytes)}
}

// next returns a page's header and stored bytes, which last until the next call.
func (h *headers) next(w *window) (*format.PageHeader, []byte, error) {
	for want := 256; ; want *= 8 { // only decoding tells a header's size
		data, err := w.peek(want)
		if err != nil {
			return nil, nil, err
		}
		h.last = format.PageHeader{}
		h.bytes.ResetBytes(data)
		if err = h.decoder.Decode(&h.last); err == nil {
			break
		}
		if w.next == w.end || want > 16<<20 {
			return nil, nil, fmt.Errorf("a page header is damaged: %w", err)
		}
	}
	start, size, raw := h.bytes.BytesRead(), int(h.last.CompressedPageSize), int(h.last.UncompressedPageSize)
	if min(size, raw) < 0 || max(size, raw) > maxPageSize {
		return nil, nil, errors.New("a page's size is not between 0 and 1 GiB")
	}
	data, err := w.peek(start + size)
	if err != nil {
		return nil, nil, err
	}
	if len(data) < start+size {
		return nil, nil, errors.New("a page ends after its column does")
	}
	body := data[start : start+size : start+size]
	w.held = data[start+size:]
	if h.last.CRC != 0 && uint32(h.last.CRC) != crc32.ChecksumIEEE(body) {
		return nil, nil, errors.New("a page fails its checksum")
	}
	return &h.last, body, nil
}

// nextPage moves to the next data page that has values.
func (l *leaf) nextPage() error {
	_, err := l.skipPages(0)
	return err
}

// skipPages is like nextPage, but first skips whole pages that together hold at most
// the given number of levels. It returns how many levels remain to be skipped.
func (l *leaf) skipPages(levels int) (int, error) {
	for l.left == 0 {
		if l.unread <= 0 {
			return 0, errors.New("it has fewer rows than the footer says")
		}
		h, body, err := l.headers.next(&l.window)
		if err != nil {
			return 0, err
		}
		if n := int(max(h.DataPageHeader.V.NumValues, h.DataPageHeaderV2.V.NumValues)); n > 0 && n <= levels {
			levels, l.unread = levels-n, l.unread-int64(n)
			continue
		}
		switch h.Type {
		case format.DictionaryPage:
			err = l.startDictionary(h, body)
		case format.DataPage:
			err = l.startV1(h, body)
		case format.DataPageV2:
			err = l.startV2(h, body)
		}
		if err != nil {
			return 0, err
		}
		if l.left < 0 || int64(l.left) > l.unread {
			return 0, errors.New("it has more values than the footer says")
		}
		l.unread -= int64(l.left)
	}
	return levels, nil
}

func (l *leaf) decompress(body []byte, size int) ([]byte, error) {
	if l.codec == format.Uncompressed || size == 0 {
		return body, nil
	}
	if l.codec == format.LZO || l.codec > format.Lz4Raw {
		return nil, unsupported("its compression, %s, cannot be read", l.codec)
	}
	const slack = 32 // lets zstd copy in whole words
	page, err := parquet.LookupCompressionCodec(l.codec).Decode(slices.Grow(l.page[:0], size+slack), body)
	if err != nil {
		return nil, fmt.Errorf("decompress a page: %w", err)
	}
	if len(page) != size {
		return nil, errors.New("a page does not have the size that its header says")
	}
	l.page = page
	return slices.Clip(page), nil
}

func (l *leaf) startDictionary(h *format.PageHeader, body []byte) (err error) {
	if l.convert == nil {
		return nil
	}
	if l.plain, err = l.decompress(body, int(h.UncompressedPageSize)); err != nil {
		return err
	}
	l.dictionary.reset()
	return l.appendPlain(&l.dictionary, int(h.DictionaryPageHeader.V.NumValues))
}

func (l *leaf) startV1(h *format.PageHeader, body []byte) error {
	page, err := l.decompress(body, int(h.UncompressedPageSize))
	if err != nil {
		return err
	}
	v1 := &h.DataPageHeader.V
	if l.maxRep > 0 && v1.RepetitionLevelEncoding != format.RLE || l.maxDef > 0 && v1.DefinitionLevelEncoding != format.RLE {
		return unsupported("its levels have the obsolete BIT_PACKED encoding")
	}
	var reps, defs []byte
	if l.maxRep > 0 {
		reps, page = cutPrefixed(page)
	}
	if l.maxDef > 0 {
		defs, page = cutPrefixed(page)
	}
	return l.startValues(v1.NumValues, v1.Encoding, reps, defs, page)
}

func (l *leaf) startV2(h *format.PageHeader, body []byte) (err error) {
	v2 := &h.DataPageHeaderV2.V
	reps, levels := int(v2.RepetitionLevelsByteLength), int(v2.RepetitionLevelsByteLength+v2.DefinitionLevelsByteLength)
	values := body[levels:]
	if !v2.IsCompressed.Valid || v2.IsCompressed.V {
		if values, err = l.decompress(values, int(h.UncompressedPageSize)-levels); err != nil {
			return err
		}
	}
	return l.startValues(v2.NumValues, v2.Encoding, body[:reps], body[reps:levels], values)
}

// cutPrefixed splits data into its first item, which has a 4-byte length prefix, and the rest.
func cutPrefixed(data []byte) (head, rest []byte) {
	n := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:n], data[n:]
}

func (l *leaf) startValues(count int32, encoding format.Encoding, reps, defs, values []byte) (err error) {
	l.left = int(count)
	l.repRuns = hybrid{data: reps, width: bits.Len8(l.maxRep)}
	l.defRuns = hybrid{data: defs, width: bits.Len8(l.maxDef)}
	l.indexed, l.runs, l.plain = false, hybrid{}, nil
	switch {
	case l.convert == nil || len(values) == 0:
	case l.physical == format.Boolean && encoding == format.Plain:
		l.runs = hybrid{width: 1, packed: values, left: 8 * len(values)}
	case l.physical == format.Boolean && encoding == format.RLE:
		values, _ = cutPrefixed(values)
		l.runs = hybrid{width: 1, data: values}
	case l.physical == format.Boolean:
		return unsupported("its encoding, %s, cannot be read", encoding)
	case encoding == format.Plain:
		l.plain = values
	case encoding == format.RLEDictionary || encoding == format.PlainDictionary: //nolint:staticcheck // Java still writes it
		l.indexed, l.runs = true, hybrid{width: int(values[0]), data: values[1:]}
	default:
		l.plain, err = l.toPlain(encoding, values)
		l.expanded = cap(l.plain)
	}
	return err
}

// toPlain decodes a whole page of one of the rarer encodings.
func (l *leaf) toPlain(encoding format.Encoding, values []byte) ([]byte, error) {
	codec := parquet.LookupEncoding(encoding)
	switch delta := encoding == format.DeltaByteArray || encoding == format.DeltaLengthByteArray; {
	case encoding == format.DeltaBinaryPacked && l.physical == format.Int32:
		numbers, err := codec.DecodeInt32(nil, values)
		return arrow.GetBytes(numbers), err
	case encoding == format.DeltaBinaryPacked && l.physical == format.Int64:
		numbers, err := codec.DecodeInt64(nil, values)
		return arrow.GetBytes(numbers), err
	case delta && l.physical == format.FixedLenByteArray, encoding == format.ByteStreamSplit && l.width > 0:
		return codec.DecodeFixedLenByteArray(nil, values, l.width)
	case delta && l.physical == format.ByteArray:
		data, offsets, err := codec.DecodeByteArray(nil, values, nil)
		if err != nil {
			return nil, err
		}
		plain := make([]byte, 0, len(data)+4*len(offsets))
		for i := 1; i < len(offsets); i++ {
			plain = append(binary.LittleEndian.AppendUint32(plain, offsets[i]-offsets[i-1]), data[offsets[i-1]:offsets[i]]...)
		}
		return plain, nil
	}
	return nil, unsupported("its encoding, %s, cannot be read", encoding)
}
