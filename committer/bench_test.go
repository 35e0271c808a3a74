package committer

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/testkit"
)

// BenchmarkCommit appends one file on SQLite and local disk. It also reports the
// time inside each kind of call to the table; the two puts overlap.
func BenchmarkCommit(b *testing.B) {
	for _, retained := range []int{10, 300} {
		b.Run(fmt.Sprint(retained, " snapshots"), func(b *testing.B) {
			r := newFixture(b, catalog.Definition{})
			var mu sync.Mutex
			spent := map[string]time.Duration{}
			r.Faults.Always("", func(_ context.Context, op testkit.Op, call func() error) error {
				began := time.Now()
				err := call()
				mu.Lock()
				defer mu.Unlock()
				spent[strings.TrimSpace(op.Verb+" "+op.Kind())] += time.Since(began)
				return err
			})
			c := r.through(r.Table)
			var next int64
			for ; next < int64(retained); next++ {
				require.NoError(b, c.Append(b.Context(), r.batchOf(next, next+1, phantom(next))))
			}
			clear(spent)
			b.ReportAllocs()
			for ; b.Loop(); next++ {
				b.StopTimer()
				r.Update(table.NewRemoveSnapshotsUpdate([]int64{r.Meta().Snapshots()[0].SnapshotID}, false))
				batch := r.batchOf(next, next+1, phantom(next))
				b.StartTimer()
				require.NoError(b, c.Append(b.Context(), batch))
			}
			units := map[string]string{"commit": "catalog", "put manifest": "manifests", "put manifest-list": "list", "get manifest": "reads"}
			for op, unit := range units {
				b.ReportMetric(spent[op].Seconds()*1000/float64(b.N), unit+"-ms/op")
			}
		})
	}
}
