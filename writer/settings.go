package writer

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
)

// settings are the table properties that shape files, with Iceberg's defaults.
type settings struct {
	dataPath       string
	fileSize       int64
	rowGroupSize   int64
	pageSize       int64
	pageRows       int64
	dictionarySize int64
	codec          *codec
	// crowded says that partitions have too little memory each for large row
	// groups. The encoder sets it between rounds.
	crowded bool
}

func newSettings(cfg Config) (settings, error) {
	p := cfg.Properties
	codec, err := codecFor(p["write.parquet.compression-codec"], p["write.parquet.compression-level"])
	dataPath := cmp.Or(p["write.data.path"], strings.TrimRight(cfg.Location, "/")+"/data")
	const most = 256 << 20 // keeps a page's size well within its 32 bits
	return settings{
		dataPath:       strings.TrimRight(dataPath, "/"),
		fileSize:       cmp.Or(max(cfg.TargetFileSize, 0), positive(p, "write.target-file-size-bytes", 256<<20)),
		rowGroupSize:   positive(p, "write.parquet.row-group-size-bytes", 128<<20),
		pageSize:       min(positive(p, "write.parquet.page-size-bytes", 1<<20), most),
		pageRows:       positive(p, "write.parquet.page-row-limit", 20_000),
		dictionarySize: min(positive(p, "write.parquet.dict-size-bytes", 2<<20), most),
		codec:          codec,
	}, err
}

// positive reads a number. A bad tuning value is no reason to halt a table, so
// it gives the default.
func positive(p iceberg.Properties, key string, otherwise int64) int64 {
	if n, err := strconv.ParseInt(strings.TrimSpace(p[key]), 10, 64); err == nil && n > 0 {
		return n
	}
	return otherwise
}
