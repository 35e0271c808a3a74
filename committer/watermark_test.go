package committer

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/freshness"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/stored"
	"ingest/internal/testkit"
)

func eventAt(second int64) time.Time { return time.Unix(1_700_000_000+second, 0).UTC() }

// appendTimed has a new process commit a partition's records up to next. Each one's event time is its offset.
func (r *fixture) appendTimed(partition int32, next int64, ends ...int64) int64 {
	r.Helper()
	c := New(r.Meta(), Config{
		Table: r.Table.Table, Watermark: freshness.WatermarkRule{IdleAfter: time.Hour},
		LogEnds: func(context.Context) map[string][]int64 { return map[string][]int64{topic: ends} },
	})
	b := r.batchOf(r.offsets()[topic].Next(partition), next, nil)
	b.Ranges[0].Partition, b.Ranges[0].EventTime = partition, eventAt(next-1)
	require.NoError(r, c.Append(r.Context(), b))
	return headID(c.Metadata())
}

func (r *fixture) watermark() freshness.Watermark { return testkit.Must(Watermark(r.Meta())) }

func TestWatermarkCoversOtherMembersPartitions(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.appendTimed(0, 50, 90, 90)
	require.NotContains(t, ice.Summary(r.Meta().CurrentSnapshot()), stored.KeyWatermark)
	r.appendTimed(1, 20, 90, 90)
	r.appendTimed(0, 90, 90, 90)
	require.Equal(t, "2023-11-14T22:13:39Z", ice.Summary(r.Meta().CurrentSnapshot())[stored.KeyWatermark])

	r.foreign(change{operation: "append"}, nil)
	r.ExpireSnapshots()
	r.appendTimed(1, 70, 90, 90)
	require.Equal(t, eventAt(69), r.watermark().Time, "from the copy in the properties")
}

func TestRecordsReadAgainAreNotLate(t *testing.T) {
	for name, goBack := range map[string]func(r *fixture, first int64) time.Time{
		"offsets set": func(r *fixture, _ int64) time.Time { require.NoError(r, r.move(topic, 10)); return eventAt(49) },
		"rollback":    func(r *fixture, first int64) time.Time { r.RollBack(first); return eventAt(9) },
		"two rollbacks": func(r *fixture, first int64) time.Time {
			r.RollBack(first)
			r.appendTimed(0, 20, 60)
			r.RollBack(first)
			return eventAt(9)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, catalog.Definition{})
			first := r.appendTimed(0, 10, 60)
			r.appendTimed(0, 50, 60)
			want := goBack(r, first)
			require.Equal(t, want, r.watermark().Time)
			for _, next := range []int64{30, 40} {
				require.False(t, r.watermark().Late(topic, 0, 49, eventAt(0)))
				require.True(t, r.watermark().Late(topic, 0, 50, eventAt(0)))
				r.appendTimed(0, next, 60)
				require.False(t, r.watermark().Time.Before(want))
			}
			r.appendTimed(0, 60, 60)
			require.Equal(t, eventAt(59), r.watermark().Time)
			require.NotContains(t, ice.Summary(r.Meta().CurrentSnapshot())[stored.KeyEventTimes], "again")
		})
	}
}

func TestBacklogOfANewTopicIsNotLate(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.appendTimed(0, 10, 10)
	require.NoError(t, r.move("clicks", 0))
	require.False(t, r.watermark().Late("clicks", 0, 1000, eventAt(0)))

	from := r.offsets()
	again := from.Move(topic, "another ID", map[int32]checkpoint.Position{0: {}})
	require.NoError(t, r.committer().Move(t.Context(), Move{From: from, To: again}))
	require.False(t, r.watermark().Late(topic, 0, 1000, eventAt(0)))
}

func TestRollbackTakesTheWatermarkOutOfTheCopy(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	start := headID(r.Meta())
	r.appendTimed(0, 10, 10)
	r.RollBack(start)
	r.append(0, 1)
	require.NotContains(t, r.Meta().Properties(), stored.KeyWatermark)
}
