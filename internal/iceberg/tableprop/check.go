package tableprop

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

const (
	// MaxPageSize keeps a Parquet page's size well within its 32 bits.
	MaxPageSize = 256 << 20
	// EncryptionKey is set on a table whose files Iceberg encrypts.
	EncryptionKey = "encryption.key-id"
	// LastCommitKey has a new stamped UUID after each commit that ingest sends to a REST catalog.
	LastCommitKey = "ingest.last-commit"
	// LevelKey holds the level of the Parquet codec.
	LevelKey = "write.parquet.compression-level"

	codecKey            = "write.parquet.compression-codec"
	columnMetricsPrefix = "write.metadata.metrics.column."
)

// A check validates a property's value. Its error says what to write instead.
type check func(value string) error

// checks has a check for each table property that ingest acts on, except the codec and its level.
var checks = map[string]check{
	table.WriteDataPathKey:            func(string) error { return nil },
	table.WriteMetadataPathKey:        func(string) error { return nil },
	table.WriteTargetFileSizeBytesKey: number(1, math.MaxInt64),

	"write.format.default":        parquet,
	"write.delete.format.default": parquet,

	"write.parquet.row-group-size-bytes": number(1, math.MaxInt64),
	"write.parquet.page-size-bytes":      number(1, MaxPageSize),
	"write.parquet.page-row-limit":       number(1, math.MaxInt64),
	"write.parquet.dict-size-bytes":      number(1, MaxPageSize),

	"write.metadata.metrics.default":                      metricsMode,
	"write.metadata.metrics.max-inferred-column-defaults": number(0, math.MaxInt32),

	table.MetadataCompressionKey:         matches(`(?i)^(none|gzip|)$`, "use none or gzip"),
	table.MetadataPreviousVersionsMaxKey: number(1, math.MaxInt32),
	table.ManifestMergeEnabledKey:        boolean,
	table.ManifestTargetSizeBytesKey:     number(1, math.MaxInt64),
	table.GCEnabledKey:                   boolean,
	table.MinSnapshotsToKeepKey:          number(1, math.MaxInt32),
	table.MaxSnapshotAgeMsKey:            number(1, math.MaxInt64),
	table.MaxRefAgeMsKey:                 number(1, math.MaxInt64),
}

var (
	boolean     = matches(`^(true|false|True|False|TRUE|FALSE)$`, "use true or false")
	parquet     = matches(`(?i)^parquet$`, "use parquet, the only format that ingest writes")
	metricsMode = matches(`(?i)^\s*(none|counts|full|truncate\([1-9]\d{0,8}\))\s*$`, "use none, counts, truncate(LENGTH) or full")
)

func matches(pattern, remedy string) check {
	valid := regexp.MustCompile(pattern)
	return func(value string) error {
		if !valid.MatchString(value) {
			return errors.New(remedy)
		}
		return nil
	}
}

func number(least, most int64) check {
	return func(value string) error {
		switch n, err := strconv.ParseInt(value, 10, 64); {
		case err == nil && n >= least && n <= most:
			return nil
		case most == math.MaxInt64:
			return fmt.Errorf("use a whole number of %d or more, with no unit", least)
		}
		return fmt.Errorf("use a whole number from %d to %d, with no unit", least, most)
	}
}

// Known returns the properties that ingest acts on.
func Known() []string { return append(slices.Sorted(maps.Keys(checks)), codecKey, LevelKey) }

// Check returns an error, which says what to write instead, if p sets key to a value
// that cannot take effect. A property that ingest does not act on may have any value.
func Check(p iceberg.Properties, key string) error {
	value, set := p[key]
	switch {
	case !set:
		return nil
	case key == codecKey:
		if _, known := codecLevels[codecName(p)]; !known {
			return errors.New("set it to zstd, snappy, gzip, lz4, brotli or uncompressed")
		}
	case key == LevelKey:
		if levels := codecLevels[codecName(p)]; levels != nil && strings.TrimSpace(value) != "" {
			if number(levels.least, levels.most)(strings.TrimSpace(value)) != nil {
				return fmt.Errorf("for %s, set it to a number from %d to %d", codecName(p), levels.least, levels.most)
			}
		}
	case strings.HasPrefix(key, columnMetricsPrefix):
		return metricsMode(value)
	case checks[key] != nil:
		return checks[key](value)
	}
	return nil
}

// codecLevels has each Parquet codec, with nil for one that has no levels.
var codecLevels = map[string]*struct{ usual, least, most int64 }{
	"zstd": {1, -7, 22}, "gzip": {6, -1, 9}, "brotli": {1, 0, 11},
	"snappy": nil, "lz4": nil, "lz4_raw": nil, "uncompressed": nil, "none": nil,
}

func codecName(p iceberg.Properties) string {
	return cmp.Or(strings.ToLower(strings.TrimSpace(p[codecKey])), "zstd")
}

// HasLevels reports whether the Parquet codec takes a level.
func HasLevels(p iceberg.Properties) bool { return codecLevels[codecName(p)] != nil }

// Codec returns the name of the Parquet codec, in lower case, and its level.
func Codec(p iceberg.Properties) (name string, level int, err error) {
	for _, key := range []string{codecKey, LevelKey} {
		if err := Check(p, key); err != nil {
			return "", 0, fmt.Errorf("table property %s is %q: %w", key, p[key], err)
		}
	}
	if levels := codecLevels[codecName(p)]; levels != nil {
		if level, err = strconv.Atoi(strings.TrimSpace(p[LevelKey])); err != nil {
			level = int(levels.usual)
		}
	}
	return codecName(p), level, nil
}
