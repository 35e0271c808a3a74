package writer

import (
	"fmt"

	"ingest/internal/iceberg/tableprop"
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
	// crowded says that there are so many partitions that this one has too little memory for large row groups.
	crowded bool
}

func newSettings(cfg Config) (settings, error) {
	p := cfg.Properties
	if p[tableprop.EncryptionKey] != "" {
		return settings{}, fmt.Errorf("table property %s asks for encrypted files, which ingest cannot write", tableprop.EncryptionKey)
	}
	codec, err := codecFor(p)
	return settings{
		dataPath:       tableprop.DataDir(p, cfg.Location),
		fileSize:       tableprop.TargetFileSize(p, cfg.TargetFileSize),
		rowGroupSize:   tableprop.Positive(p, "write.parquet.row-group-size-bytes", 128<<20),
		pageSize:       min(tableprop.Positive(p, "write.parquet.page-size-bytes", 1<<20), tableprop.MaxPageSize),
		pageRows:       tableprop.Positive(p, "write.parquet.page-row-limit", 20_000),
		dictionarySize: min(tableprop.Positive(p, "write.parquet.dict-size-bytes", 2<<20), tableprop.MaxPageSize),
		codec:          codec,
	}, err
}
