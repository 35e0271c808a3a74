package metrics

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// history is as much of a table as contents reads.
type history struct {
	table.Metadata
	snapshots  []table.Snapshot
	properties iceberg.Properties
}

func (l *history) Snapshots() []table.Snapshot      { return l.snapshots }
func (l *history) CurrentSnapshot() *table.Snapshot { return &l.snapshots[len(l.snapshots)-1] }
func (l *history) Properties() iceberg.Properties   { return l.properties }

func (l *history) add(summary iceberg.Properties) {
	summary["total-data-files"] = "100"
	id := int64(len(l.snapshots))
	l.snapshots = append(l.snapshots, table.Snapshot{
		SnapshotID: id, ParentSnapshotID: new(id - 1), Summary: &table.Summary{Operation: table.OpOverwrite, Properties: summary},
	})
}

func TestReplacedDeleteFilesAreDebtOnce(t *testing.T) {
	var l history
	l.add(iceberg.Properties{"added-data-files": "1", "added-files-size": "10", "added-delete-files": "5"})
	l.add(iceberg.Properties{"added-delete-files": "6", "removed-delete-files": "5"})
	require.EqualValues(t, 7, contents(&l, 0).CompactionDebt)
	l.add(iceberg.Properties{"removed-delete-files": "20"})
	require.EqualValues(t, 1, contents(&l, 0).CompactionDebt, "older delete files do not pay for small files")
}

func TestFilesAreSmallByTheTablesTargetSize(t *testing.T) {
	l := history{properties: iceberg.Properties{table.WriteTargetFileSizeBytesKey: "1000"}}
	l.add(iceberg.Properties{"added-data-files": "2", "added-files-size": "1800"})
	require.Zero(t, contents(&l, 0).CompactionDebt)
	require.EqualValues(t, 2, contents(&l, 4000).CompactionDebt, "the config comes first")
}
