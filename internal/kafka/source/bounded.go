package source

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// usualBatchBytes is how far franz-go may decompress a batch. It grows its
	// buffer as it goes, which takes several times the batch's size.
	usualBatchBytes = 16 << 20
	// maxFetchBytes is how much memory one fetch may decompress to. Its remaining batches are left for the next fetch.
	maxFetchBytes = 32 << 20
	// headerOverhead is the memory of a decoded record header besides its key and value. On the wire, a header can be just
	// two bytes.
	headerOverhead = int64(unsafe.Sizeof(kgo.RecordHeader{}))
)

// errFetchFull makes franz-go keep the batches before it, and fetch the others
// again. It does not report an error that Kafka calls retriable.
var errFetchFull = fmt.Errorf("the fetch has decompressed to enough: %w", kerr.RequestTimedOut)

// fetchGauge counts the memory that the newest fetch has turned into.
type fetchGauge struct{ taken atomic.Int64 }

var _ kgo.HookBrokerRead = (*fetchGauge)(nil)

func (g *fetchGauge) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		g.taken.Store(0)
	}
}

// boundedDecompressor limits the memory that one batch and one fetch decompress to. Kafka limits only their compressed
// size, which can be 30,000 times smaller.
type boundedDecompressor struct {
	usual kgo.Decompressor // fails past usualBatchBytes
	fetch *fetchGauge
}

func (b boundedDecompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if b.fetch.taken.Load() >= maxFetchBytes {
		return nil, errFetchFull
	}
	out, err := b.usual.Decompress(src, codec)
	if tooLarge(err) {
		out, err = decompressLarge(src, codec)
	}
	structs := structBytes(out)
	if tooLarge(err) || structs > maxBatchBytes {
		return nil, kgo.ErrMaxDecompress
	}
	b.fetch.taken.Add(int64(len(out)) + structs)
	return out, err
}

func tooLarge(err error) bool {
	return errors.Is(err, kgo.ErrMaxDecompress) || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)
}

// decompressLarge measures a batch before it takes any memory for it.
func decompressLarge(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec == kgo.CodecSnappy {
		if snappySize(src) > maxBatchBytes {
			return nil, kgo.ErrMaxDecompress
		}
		return kgo.DefaultDecompressor().Decompress(src, codec)
	}
	plain, err := open(src, codec)
	if err != nil {
		return nil, err
	}
	size, err := measure(plain)
	if err == nil {
		plain, err = open(src, codec)
	}
	if err != nil {
		return nil, err
	}
	out := make([]byte, size)
	_, err = io.ReadFull(plain, out)
	return out, err
}

func open(src []byte, codec kgo.CompressionCodecType) (io.Reader, error) {
	switch packed := bytes.NewReader(src); codec {
	case kgo.CodecGzip:
		return gzip.NewReader(packed)
	case kgo.CodecLz4:
		return lz4.NewReader(packed), nil
	default:
		// With a concurrency of 1 it starts no goroutine, and needs no Close.
		return zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxWindow(maxBatchBytes))
	}
}

// measure returns a batch's decompressed size without holding it in memory. It enforces the limits of boundedDecompressor.
func measure(plain io.Reader) (int64, error) {
	limited := &io.LimitedReader{R: plain, N: maxBatchBytes + 1}
	in := bufio.NewReaderSize(limited, 64<<10)
	var structs int64
	var err error
	number := func() (n int64) {
		if err == nil {
			n, err = binary.ReadVarint(in)
		}
		return min(max(n, 0), maxBatchBytes)
	}
	skip := func(n int64) {
		if err == nil {
			_, err = in.Discard(int(n))
		}
	}
	for structs <= maxBatchBytes && number() > 0 {
		skip(1)        // attributes
		number()       // timestamp
		number()       // offset
		skip(number()) // key
		skip(number()) // value
		headers := number()
		structs += recordOverhead + headers*headerOverhead
		for i := int64(0); i < 2*headers && err == nil && structs <= maxBatchBytes; i++ {
			skip(number())
		}
	}
	if structs > maxBatchBytes {
		return 0, kgo.ErrMaxDecompress
	}
	if err == nil { // the records have an older format
		_, err = io.Copy(io.Discard, in)
	}
	if limited.N == 0 {
		return 0, kgo.ErrMaxDecompress
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	return maxBatchBytes + 1 - limited.N, err
}

// snappySize returns the decompressed size that src declares, be it one Snappy block or several in Java's xerial framing.
func snappySize(src []byte) (size int64) {
	const magic, header = "\x82SNAPPY\x00", 16
	claim := func(block []byte) int64 {
		n, _ := s2.DecodedLen(block) // decoding finds the error again
		return int64(n)
	}
	if len(src) <= header || !bytes.HasPrefix(src, []byte(magic)) {
		return claim(src)
	}
	for blocks := (kbin.Reader{Src: src[header:]}); len(blocks.Src) > 0 && blocks.Ok(); {
		size += claim(blocks.Bytes())
	}
	return size
}

// structBytes returns the memory that a batch's records take beside their bytes.
func structBytes(batch []byte) (size int64) {
	for size <= maxBatchBytes {
		length, n := binary.Varint(batch)
		if n <= 0 || length <= 0 || length > int64(len(batch)-n) {
			break
		}
		record := kbin.Reader{Src: batch[n : n+int(length)]}
		batch = batch[n+int(length):]
		record.Int8()        // attributes
		record.Varlong()     // timestamp
		record.Varint()      // offset
		record.VarintBytes() // key
		record.VarintBytes() // value
		size += recordOverhead + int64(max(record.VarintArrayLen(), 0))*headerOverhead
	}
	return size
}
