package committer

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
)

func TestExpiredSnapshotsAreTracedPastTheMetadataLog(t *testing.T) {
	for _, rollBack := range []bool{false, true} {
		for _, rowsEnd := range []int64{10, 19} { // the last checkpoint has no rows, or none for its last record
			t.Run(fmt.Sprint("rollback ", rollBack, ", rows up to ", rowsEnd), func(t *testing.T) {
				t.Parallel()
				r := newFixture(t, catalog.Definition{Properties: map[string]string{table.MetadataPreviousVersionsMaxKey: "1"}})
				at10 := r.append(0, 10)
				require.NoError(t, r.committer().Append(t.Context(), r.batchOf(10, 20, r.files(10, rowsEnd))))
				if rollBack {
					r.RollBack(at10)
				}
				for _, left := range []int64{8, 6} {
					r.compact(left) // a delete that rewrites every file
					r.ExpireSnapshots()
				}
				r.Update(table.NewSetPropertiesUpdate(iceberg.Properties{"owner": "shop"}))

				offsets, err := r.committer().Recover(t.Context())
				if rollBack {
					require.ErrorContains(t, err, "--partition 0 --to 10 ")
					return
				}
				require.NoError(t, err)
				require.EqualValues(t, 20, offsets[topic].Next(0))
				r.append(20, 30)
			})
		}
	}
}
