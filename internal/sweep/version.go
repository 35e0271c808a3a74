package sweep

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// version is the part of a metadata file that a sweep needs.
type version struct {
	TableUUID string                   `json:"table-uuid"`
	UpdatedMs int64                    `json:"last-updated-ms"`
	Log       []table.MetadataLogEntry `json:"metadata-log"`
	Snapshots []struct {
		ManifestList string `json:"manifest-list"`
	} `json:"snapshots"`
	Statistics          []statisticsFile `json:"statistics"`
	PartitionStatistics []statisticsFile `json:"partition-statistics"`
}

type statisticsFile struct {
	Path string `json:"statistics-path"`
}

// readVersion returns the zero version for a file that is gone or cannot be
// parsed, such as a killed writer leaves.
func readVersion(files icebergio.IO, location string) (version, error) {
	file, err := files.Open(location)
	var data []byte
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return version{}, fmt.Errorf("read %q: %w", location, err)
	}
	return parseVersion(data), nil
}

func parseVersion(data []byte) (v version) {
	var plain io.Reader = bytes.NewReader(data)
	switch {
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		r, err := gzip.NewReader(plain)
		if err != nil {
			return version{}
		}
		plain = r
	case bytes.HasPrefix(data, []byte("\x28\xb5")):
		r, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return version{}
		}
		defer r.Close()
		plain = r
	}
	if json.NewDecoder(plain).Decode(&v) != nil {
		return version{}
	}
	return v
}
