package iceberg

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// headWith returns the Head of a table whose snapshots 2, 3, ... have the given summary entries. Snapshot 1 has expired.
func headWith(t *testing.T, summaries ...string) Head {
	var snapshots []string
	for i, summary := range summaries {
		snapshots = append(snapshots, fmt.Sprintf(`{"snapshot-id":%d,"parent-snapshot-id":%d,"sequence-number":%[1]d,"timestamp-ms":1,
			"manifest-list":"list","summary":{"operation":"append"%[3]s}}`, i+2, i+1, summary))
	}
	meta, err := ParseMetadata(fmt.Appendf(nil, `{"format-version":2,"table-uuid":"9c12d441-03fe-4693-9a96-a0705ddf69c1","location":"t",
		"last-sequence-number":9,"last-updated-ms":1,"last-column-id":0,"current-schema-id":0,"default-spec-id":0,"last-partition-id":999,
		"schemas":[{"type":"struct","schema-id":0,"fields":[]}],"partition-specs":[{"spec-id":0,"fields":[]}],"default-sort-order-id":0,
		"sort-orders":[{"order-id":0,"fields":[]}],"current-snapshot-id":%d,"snapshots":[%s]}`, len(summaries)+1, strings.Join(snapshots, ",")))
	require.NoError(t, err)
	return HeadOf(meta)
}

func TestTheCheckpointIsTheNewestSnapshotWithOffsets(t *testing.T) {
	h := headWith(t, `,"ingest.offsets":"a"`, `,"ingest.offsets":"b"`, `,"total-records":"7"`)
	s, found := h.Checkpoint()
	require.True(t, found)
	require.EqualValues(t, 3, s.SnapshotID)
	require.EqualValues(t, 4, h.ID())
	require.EqualValues(t, 7, *h.Total(Records))
	require.Nil(t, h.Total(Bytes))

	s, found = headWith(t, "", "").Checkpoint()
	require.False(t, found)
	require.EqualValues(t, 2, s.SnapshotID)
}

func TestAMissingTableHasAnEmptyHead(t *testing.T) {
	h := HeadOf(nil)
	require.Equal(t, []int64{-1, 0, 0}, []int64{h.ID(), h.Sequence(), *h.Total(Records)})
	require.Empty(t, slices.Collect(h.Ancestry()))
}

func TestAncestryEndsAtACycle(t *testing.T) {
	byID := func(id int64) *table.Snapshot { return &table.Snapshot{SnapshotID: id, ParentSnapshotID: new(3 - id)} }
	require.Len(t, slices.Collect(Ancestry(byID(1), byID)), 2)
}
