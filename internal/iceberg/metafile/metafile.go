// Package metafile reads a table's metadata files, which may be compressed.
package metafile

import (
	"bytes"
	"io"

	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Parse returns the metadata in a file's content.
func Parse(data []byte) (table.Metadata, error) {
	data, err := Decompress(data)
	if err != nil {
		return nil, err
	}
	return table.ParseMetadataBytes(data)
}

// Decompress returns the JSON in a metadata file.
func Decompress(data []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(data, []byte{0x1f, 0x8b}):
		r, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	case bytes.HasPrefix(data, []byte{0x28, 0xb5, 0x2f, 0xfd}): // iceberg-go can write zstd
		r, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return io.ReadAll(r)
	}
	return data, nil
}
