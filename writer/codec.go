package writer

import (
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/compress/brotli"
	"github.com/parquet-go/parquet-go/compress/gzip"
	"github.com/parquet-go/parquet-go/compress/lz4"
	"github.com/parquet-go/parquet-go/compress/snappy"
	"github.com/parquet-go/parquet-go/compress/uncompressed"
	"github.com/parquet-go/parquet-go/format"

	"ingest/internal/iceberg/tableprop"
)

// codec compresses pages. It is safe for concurrent use.
type codec struct {
	id format.CompressionCodec
	// encode overwrites dst, or returns a larger slice.
	encode   func(dst, src []byte) ([]byte, error)
	fastZstd bool // it is zstd at a level that puts speed first
}

// codecs caches one codec per name and level. Each pools its compressors, which cost
// too much to create for every checkpoint.
var codecs sync.Map

func codecFor(p iceberg.Properties) (*codec, error) {
	name, level, err := tableprop.Codec(p)
	if err != nil {
		return nil, err
	}
	key := [2]any{name, level}
	c, ok := codecs.Load(key)
	if !ok {
		c, _ = codecs.LoadOrStore(key, newCodec(name, level))
	}
	return c.(*codec), nil
}

func newCodec(name string, level int) *codec {
	switch name {
	case "zstd":
		return &codec{id: format.Zstd, encode: zstdEncoder(level), fastZstd: level <= 1}
	case "gzip":
		return &codec{id: format.Gzip, encode: (&gzip.Codec{Level: level}).Encode}
	case "brotli":
		return &codec{id: format.Brotli, encode: (&brotli.Codec{Quality: level}).Encode}
	case "snappy":
		return &codec{id: format.Snappy, encode: new(snappy.Codec).Encode}
	case "lz4", "lz4_raw": // Parquet has deprecated the framing that it calls LZ4
		return &codec{id: format.Lz4Raw, encode: (&lz4.Codec{Level: lz4.Fastest}).Encode}
	}
	return &codec{id: format.Uncompressed, encode: new(uncompressed.Codec).Encode}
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
