package iceberg

import (
	"bytes"
	"io"

	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// ParseMetadata returns the metadata in a metadata file, which may be compressed.
func ParseMetadata(data []byte) (table.Metadata, error) {
	data, err := MetadataJSON(data)
	if err != nil {
		return nil, err
	}
	return table.ParseMetadataBytes(data)
}

// MetadataJSON returns the JSON in a metadata file.
func MetadataJSON(data []byte) ([]byte, error) {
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
