package metrics

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

// summaries is as much of a table as contents reads.
type summaries struct {
	table.Metadata
	debt
	snapshots  []table.Snapshot
	properties iceberg.Properties
	expired    int64 // how many of the first snapshots
}

func (l *summaries) Snapshots() []table.Snapshot      { return l.snapshots }
func (l *summaries) CurrentSnapshot() *table.Snapshot { return &l.snapshots[len(l.snapshots)-1] }
func (l *summaries) TableUUID() uuid.UUID             { return uuid.Nil }
func (l *summaries) Properties() iceberg.Properties   { return l.properties }

func (l *summaries) SnapshotByID(id int64) *table.Snapshot {
	if id < l.expired {
		return nil
	}
	return &l.snapshots[id]
}

func (l *summaries) add(summary iceberg.Properties) {
	summary["total-data-files"] = "100"
	id := int64(len(l.snapshots))
	l.snapshots = append(l.snapshots, table.Snapshot{
		SnapshotID: id, ParentSnapshotID: new(id - 1), Summary: &table.Summary{Operation: table.OpOverwrite, Properties: summary},
	})
}

func TestReplacedDeleteFilesAreDebtOnce(t *testing.T) {
	var l summaries
	l.add(iceberg.Properties{"added-data-files": "1", "added-files-size": "10", "added-delete-files": "5"})
	l.add(iceberg.Properties{"added-delete-files": "6", "removed-delete-files": "5"})
	require.EqualValues(t, 7, l.contents(&l, 0).CompactionDebt)
	l.add(iceberg.Properties{"removed-delete-files": "20"})
	require.EqualValues(t, 1, l.contents(&l, 0).CompactionDebt, "older delete files do not pay for small files")
}

func TestExpiredSnapshotsAreNoDebt(t *testing.T) {
	var l summaries
	for debt := range 3 {
		l.add(iceberg.Properties{"added-data-files": "1", "added-files-size": "10"})
		require.EqualValues(t, debt+1, l.contents(&l, 0).CompactionDebt)
	}
	l.expired = 1
	require.EqualValues(t, 2, l.contents(&l, 0).CompactionDebt)
}

func TestFilesAreSmallByTheTablesTargetSize(t *testing.T) {
	l := summaries{properties: iceberg.Properties{table.WriteTargetFileSizeBytesKey: "1000"}}
	l.add(iceberg.Properties{"added-data-files": "2", "added-files-size": "1800"})
	require.Zero(t, l.contents(&l, 0).CompactionDebt)
	require.EqualValues(t, 2, l.contents(&l, 4000).CompactionDebt, "the config comes first")
}
