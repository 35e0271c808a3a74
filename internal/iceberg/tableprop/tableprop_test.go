package tableprop

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

func TestTargetFileSize(t *testing.T) {
	const key = "write.target-file-size-bytes"
	require.EqualValues(t, 7, TargetFileSize(iceberg.Properties{key: "9"}, 7))
	require.EqualValues(t, 9, TargetFileSize(iceberg.Properties{key: " 9 "}, 0))
	for _, bad := range []string{"", "0", "-1", "1GB"} {
		require.EqualValues(t, 256<<20, TargetFileSize(iceberg.Properties{key: bad}, -1), bad)
	}
}

func TestOnlyTrueEnablesGC(t *testing.T) {
	require.True(t, GCEnabled(nil))
	for value, want := range map[string]bool{"true": true, "TRUE": true, "false": false, "no": false, "1": false, "": false} {
		require.Equal(t, want, GCEnabled(iceberg.Properties{"gc.enabled": value}), value)
	}
}

func TestDirectories(t *testing.T) {
	chosen := iceberg.Properties{"write.data.path": "s3://b/d/", "write.metadata.path": "s3://b/m/"}
	require.Equal(t, "s3://b/d", DataDir(chosen, "s3://b/t"))
	require.Equal(t, "s3://b/m", MetadataDir(chosen, "s3://b/t"))
	blank := iceberg.Properties{"write.data.path": "", "write.metadata.path": ""}
	require.Equal(t, "s3://b/t/data", DataDir(blank, "s3://b/t/"))
	require.Equal(t, "s3://b/t/metadata", MetadataDir(blank, "s3://b/t/"))
}
