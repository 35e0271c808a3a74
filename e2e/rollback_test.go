package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// outside leaves shop.orders as another engine would that made two commits on top of a snapshot, and expired all others.
func (r *rig) outside(pick func(table.Metadata) *table.Snapshot) table.Metadata {
	cat := r.catalog()
	defer cat.Close()
	orders := cat.Table("shop.orders")
	parent := pick(orders.Meta())
	for range 2 {
		meta, next := orders.Meta(), *parent
		next.ParentSnapshotID, next.SnapshotID, next.SequenceNumber = &parent.SnapshotID, parent.SnapshotID/2, meta.LastSequenceNumber()+1
		next.TimestampMs, next.Summary = meta.LastUpdatedMillis(), &table.Summary{Operation: table.OpDelete}
		addSnapshot(orders, next)
		parent = &next
	}
	orders.ExpireSnapshots()
	return orders.Meta()
}

func TestRemediesForARollbackBehindExpiry(t *testing.T) {
	for _, remedy := range []string{"--topic orders --partition", "--rebuild"} {
		t.Run(remedy, func(t *testing.T) {
			r := loaded(t)
			r.run(0, "run --until-caught-up")
			meta := r.outside(func(meta table.Metadata) *table.Snapshot {
				return meta.SnapshotByID(*meta.CurrentSnapshot().ParentSnapshotID)
			})
			r.holds("shop.orders", 0, 10)
			require.Contains(t, r.run(1, waitThrough(15)+" --timeout 1ms").stderr, "rolled back")
			require.Contains(t, r.run(1, "verify").stdout, "rolled back")
			if remedy == "--rebuild" {
				for entry := range meta.PreviousFiles() {
					require.NoError(t, os.Remove(strings.TrimPrefix(entry.MetadataFile, "file://")))
				}
				require.Contains(t, r.run(1, "run --until-caught-up").stderr, "`ingest offsets set --rebuild`")
				r.run(0, "offsets set --rebuild --yes")
			} else {
				r.follow(r.run(1, "run --until-caught-up").stderr, remedy)
			}
			r.run(0, "run --until-caught-up")
			r.holds("shop.orders", 0, 20)
		})
	}
}
