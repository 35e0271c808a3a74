// Package tableprop reads the table properties that several packages must agree on.
package tableprop

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

const defaultTargetFileSize = 256 << 20

// TargetFileSize returns configured if it is positive, else the table's own target, else the default.
func TargetFileSize(p iceberg.Properties, configured int64) int64 {
	return cmp.Or(max(configured, 0), Positive(p, table.WriteTargetFileSizeBytesKey, defaultTargetFileSize))
}

// Positive returns a property as a positive number, or otherwise if it is unset or
// invalid. A bad tuning value is no reason to halt a table.
func Positive(p iceberg.Properties, key string, otherwise int64) int64 {
	if n, err := strconv.ParseInt(strings.TrimSpace(p[key]), 10, 64); err == nil && n > 0 {
		return n
	}
	return otherwise
}

// UnreadableRetention returns the name of a history.expire property whose value is not a number,
// or "". If there is one, nothing may expire, since nobody knows what it was meant to keep.
func UnreadableRetention(p iceberg.Properties) string {
	for _, key := range []string{table.MinSnapshotsToKeepKey, table.MaxSnapshotAgeMsKey, table.MaxRefAgeMsKey} {
		if _, err := strconv.ParseInt(p.Get(key, "0"), 10, 64); err != nil {
			return key
		}
	}
	return ""
}

// GCEnabled reports whether snapshots may expire and files be deleted. As in
// Iceberg's Java library, any value but "true" forbids it.
func GCEnabled(p iceberg.Properties) bool {
	return strings.EqualFold(p.Get(table.GCEnabledKey, "true"), "true")
}

// DataDir returns where new data and delete files go, with no slash at its end.
func DataDir(p iceberg.Properties, location string) string {
	return dir(p[table.WriteDataPathKey], location, "/data")
}

// MetadataDir is DataDir for manifests and metadata files.
func MetadataDir(p iceberg.Properties, location string) string {
	return dir(p[table.WriteMetadataPathKey], location, "/metadata")
}

func dir(chosen, location, usual string) string {
	return strings.TrimRight(cmp.Or(chosen, strings.TrimRight(location, "/")+usual), "/")
}
