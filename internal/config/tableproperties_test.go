package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNearMissesOfTablePropertiesAreRefused(t *testing.T) {
	for property, want := range map[string]string{
		"history.expire.min-snapshots: 5":    `did you mean "history.expire.min-snapshots-to-keep"?`,
		"history.expire.max-snapshot-age: 5": `did you mean "history.expire.max-snapshot-age-ms"?`,
		"write.target-file-size: 5":          `did you mean "write.target-file-size-bytes"?`,
		"write.target_file_size: 5":          `did you mean "write.target-file-size-bytes"?`,
		"write.parquet.compression: gzip":    `did you mean "write.parquet.compression-codec"?`,
		"write.format: parquet":              `did you mean "write.format.default"?`,
		"write.format.default: orc":          "use parquet",
		"write.delete.format.default: avro":  "use parquet",
	} {
		t.Run(property, func(t *testing.T) { require.Contains(t, problems(t, inTable+"properties: {"+property+"}"), want) })
	}
}

func TestOtherEnginesPropertiesPass(t *testing.T) {
	for _, key := range []string{
		"write.format.default", "write.delete.format.default", "write.delete.mode", "write.delete.target-file-size-bytes",
		"write.delete.parquet.page-size-bytes", "write.parquet.row-group-limit", "write.orc.stripe-size-bytes",
		"write.metadata.delete-after-commit.enabled", "write.object-storage.path", "write.manifest-lists.enabled", "read.split.target-size",
		"commit.manifest.min-count-to-merge", "commit.retry.num-retries", "comment", "commit", "history",
	} {
		require.Contains(t, parse(t, inTable+"properties: {"+key+": PARQUET}").Tables[0].Properties, key)
	}
}
