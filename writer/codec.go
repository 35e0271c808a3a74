package writer

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/compress/brotli"
	"github.com/parquet-go/parquet-go/compress/gzip"
	"github.com/parquet-go/parquet-go/compress/lz4"
	"github.com/parquet-go/parquet-go/compress/snappy"
	"github.com/parquet-go/parquet-go/compress/uncompressed"
	"github.com/parquet-go/parquet-go/format"
)

// codec compresses pages. It is safe for concurrent use.
type codec struct {
	id format.CompressionCodec
	// encode overwrites dst, or returns a larger slice.
	encode  func(dst, src []byte) ([]byte, error)
	hurried bool // it is zstd at a level that puts speed first
}

// codecs has one codec per name and level. Each pools its compressors, which
// cost too much to make anew for every checkpoint.
var codecs sync.Map

func codecFor(name, level string) (*codec, error) {
	name, level = cmp.Or(strings.ToLower(strings.TrimSpace(name)), "zstd"), strings.TrimSpace(level)
	key := [2]string{name, level}
	if c, ok := codecs.Load(key); ok {
		return c.(*codec), nil
	}
	c, err := newCodec(name, level)
	if err != nil {
		return nil, err
	}
	shared, _ := codecs.LoadOrStore(key, c)
	return shared.(*codec), nil
}

func newCodec(name, level string) (*codec, error) {
	parseLevel := func(otherwise, lo, hi int) (int, error) {
		if level == "" {
			return otherwise, nil
		}
		n, err := strconv.Atoi(level)
		if err != nil || n < lo || n > hi {
			return 0, fmt.Errorf("table property write.parquet.compression-level is %q: for %s, set it to a number from %d to %d",
				level, name, lo, hi)
		}
		return n, nil
	}
	switch name {
	case "zstd":
		n, err := parseLevel(1, -7, 22)
		return &codec{id: format.Zstd, encode: zstdEncoder(n), hurried: n <= 1}, err
	case "gzip":
		n, err := parseLevel(6, -1, 9)
		return &codec{id: format.Gzip, encode: (&gzip.Codec{Level: n}).Encode}, err
	case "brotli":
		n, err := parseLevel(1, 0, 11)
		return &codec{id: format.Brotli, encode: (&brotli.Codec{Quality: n}).Encode}, err
	case "snappy":
		return &codec{id: format.Snappy, encode: new(snappy.Codec).Encode}, nil
	case "lz4", "lz4_raw": // Parquet has deprecated the framing that it calls LZ4
		return &codec{id: format.Lz4Raw, encode: (&lz4.Codec{Level: lz4.Fastest}).Encode}, nil
	case "uncompressed", "none":
		return &codec{id: format.Uncompressed, encode: new(uncompressed.Codec).Encode}, nil
	}
	return nil, fmt.Errorf("table property write.parquet.compression-codec is %q: set it to zstd, snappy, gzip, lz4, brotli or uncompressed", name)
}

// zstdEncoder stands in for parquet-go's, which keeps 8 MiB of history per
// compressor and leaves pages without repeats, such as random IDs, uncompressed.
func zstdEncoder(level int) func(dst, src []byte) ([]byte, error) {
	var pool sync.Pool
	return func(dst, src []byte) ([]byte, error) {
		if level <= 1 && len(src) < tinyPage {
			return appendRawFrame(dst[:0], src), nil
		}
		enc, ok := pool.Get().(*zstd.Encoder)
		if !ok {
			var err error
			enc, err = zstd.NewWriter(nil,
				zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(level)),
				zstd.WithEncoderConcurrency(1),
				zstd.WithWindowSize(512<<10),
				zstd.WithAllLitEntropyCompression(true),
				zstd.WithEncoderCRC(false), // pages have their own
				zstd.WithZeroFrames(true))
			if err != nil {
				return nil, err
			}
		}
		defer pool.Put(enc)
		return enc.EncodeAll(src, dst[:0]), nil
	}
}
