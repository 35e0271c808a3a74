//go:build interop

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// steady sends orders with random keys at about 100 a second, until the test ends.
func (r *rig) steady() {
	var sending sync.WaitGroup
	sending.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for tick := time.Tick(10 * time.Millisecond); r.Context().Err() == nil; <-tick {
			value := fmt.Appendf(nil, `{"id":%d,"at":%q}`, random.Int64(), time.Now().UTC().Format(time.RFC3339))
			r.broker.Client.Produce(context.Background(), &kgo.Record{Topic: "orders", Partition: random.Int32N(2), Value: value}, nil)
		}
	})
	r.Cleanup(sending.Wait)
}

// checkpoints returns a table's snapshots that added files, oldest first.
func (r *rig) checkpoints(name string) (out []table.Snapshot) {
	meta := r.catalog().Table(name).Meta()
	for s := meta.CurrentSnapshot(); s.ParentSnapshotID != nil; s = meta.SnapshotByID(*s.ParentSnapshotID) {
		if s.Summary.Operation == table.OpAppend && s.Summary.Properties["added-data-files"] != "" {
			out = append([]table.Snapshot{*s}, out...)
		}
	}
	return out
}

type tuned struct {
	Intervals []struct {
		Seconds float64 `json:"interval_seconds"`
		Files   float64 `json:"files_per_day"`
	}
	Assumptions []string
}

// One topic feeds tables at several intervals, so each is the truth for what the others predict.
func TestTunePredictsFileCounts(t *testing.T) {
	r := newRig(t)
	intervals := []time.Duration{500 * time.Millisecond, 2 * time.Second}
	layouts := map[string]string{"plain": "[]", "spread": "['day(at)', 'bucket(16, id)']"}
	config := fmt.Sprintf("kafka: {brokers: [%q]}\nhttp: {listen: '127.0.0.1:0'}\ndefaults: {topics: [orders], compaction: {enabled: false}}\ntables:\n", r.broker.Addr)
	entry := "- {name: shop.%s_%v, partition_by: %s, checkpoint: {interval: %s}}\n"
	for i, interval := range intervals {
		for name, by := range layouts {
			config += fmt.Sprintf(entry, name, i, by, interval)
		}
	}
	r.writeConfig(config)
	binary()
	r.steady()
	p := r.start("run")
	p.await("enough checkpoints", func() bool { return min(p.progress(2).Snapshots, p.progress(3).Snapshots) >= 5 })

	for name, by := range layouts {
		r.writeConfig(config + fmt.Sprintf(entry, name, "new", by, "1s"))
		for from, source := range map[string]string{"0": "checkpoints, which cover", "1": "checkpoints, which cover", "new": "too little history"} {
			advice := parse[tuned](r, r.run(0, "tune --json --interval 500ms --table shop."+name+"_"+from).stdout)
			require.Contains(t, strings.Join(advice.Assumptions, " "), source)
			for i, interval := range intervals {
				real, files := r.checkpoints(fmt.Sprint("shop.", name, "_", i))[1:], 0
				for _, s := range real[1:] {
					files += must(strconv.Atoi(s.Summary.Properties["added-data-files"]))
				}
				perDay := float64(files) * 86_400_000 / float64(real[len(real)-1].TimestampMs-real[0].TimestampMs)
				row := advice.Intervals[2*i] // 1 s lies between
				require.InDelta(t, interval.Seconds(), row.Seconds, 0)
				t.Logf("%s_%s at %s: predicted %.0f, real %.0f", name, from, interval, row.Files, perDay)
				require.InEpsilon(t, perDay, row.Files, 0.25, "%s_%s at %s", name, from, interval)
			}
		}
	}
}
