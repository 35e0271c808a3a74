package freshness

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var markRule = WatermarkRule{Lateness: 5 * time.Second, IdleAfter: time.Minute}

func markTime(second int) time.Time { return time.Date(2026, 3, 1, 0, 0, second, 0, time.UTC) }

func inTopic(offsets ...int64) map[string][]int64 { return map[string][]int64{"t": offsets} }

func TestWatermarkWaitsForEveryPartitionThatIsNotIdle(t *testing.T) {
	for name, c := range map[string]struct {
		end    []int64 // the table stands at 10 and 10
		silent int     // seconds, of partition 1
		want   int
	}{
		"both active":                   {[]int64{10, 10}, 59, 95},
		"silent and drained":            {[]int64{10, 10}, 60, 195},
		"lag, or an open transaction":   {[]int64{10, 11}, 600, 95},
		"Kafka did not answer":          {nil, 6000, 95},
		"a new partition with a record": {[]int64{10, 10, 1}, 60, 0},
	} {
		var w Watermark
		now := markTime(10_000)
		w.Note("t", 0, markTime(200), now)
		w.Note("t", 1, markTime(100), now.Add(-time.Duration(c.silent)*time.Second))
		w.Advance(markRule, inTopic(10, 10), inTopic(c.end...), now)
		if c.want == 0 {
			require.Zero(t, w.Time, name)
		} else {
			require.Equal(t, markTime(c.want), w.Time, name)
		}
	}
}

func TestWatermarkOfPartitionsThatComeAndGo(t *testing.T) {
	var w Watermark
	w.Note("t", 0, markTime(200), markTime(0))
	w.Advance(markRule, inTopic(1, 0), inTopic(1, 0), markTime(0))
	require.Zero(t, w.Time, "an empty partition counts until it is idle")
	w.Advance(markRule, inTopic(1, 0), inTopic(1, 0), markTime(60))
	require.Equal(t, markTime(195), w.Time, "all are idle")

	require.True(t, w.Late("t", 1, 0, markTime(194)))
	require.False(t, w.Late("t", 1, 0, markTime(195)))
	w.Note("t", 1, markTime(50), markTime(61))
	w.Note("t", 0, markTime(300), markTime(61))
	w.Advance(markRule, inTopic(2, 1), inTopic(2, 1, 7), markTime(61))
	require.Equal(t, markTime(195), w.Time, "it neither goes back nor passes a partition that woke")
	require.False(t, w.Late("t", 2, 6, markTime(1)), "a new partition's backlog")
	require.True(t, w.Late("t", 2, 7, markTime(1)))
	require.False(t, w.Late("other", 0, 0, markTime(1)))
}

func TestWatermarkWaitsAnHourForAnotherProcessesTopic(t *testing.T) {
	var w Watermark
	w.Note("theirs", 0, markTime(100), markTime(0))
	for now, want := range []int{95, 195} {
		w.Note("t", 0, markTime(200), markTime(3599+now))
		w.Advance(markRule, map[string][]int64{"t": {1}, "theirs": {1}}, inTopic(1), markTime(3599+now))
		require.Equal(t, markTime(want), w.Time)
		require.Equal(t, now > 0, w.Abandoned(markRule, "theirs", markTime(3599+now)))
	}
	require.False(t, w.Late("theirs", 0, 1, markTime(101)), "its backlog, once it is read again")
	w.Advance(markRule, map[string][]int64{"t": {1}, "theirs": {2}}, map[string][]int64{"theirs": {9}}, markTime(3601))
	require.False(t, w.Late("theirs", 0, 8, markTime(101)))
	require.True(t, w.Late("theirs", 0, 9, markTime(101)))
}

func TestWatermarkForgetsPartitionsThatANewTopicLacks(t *testing.T) {
	var w Watermark
	w.Note("t", 1, markTime(100), markTime(0))
	w.Note("t", 0, markTime(200), markTime(1))
	w.Advance(markRule, inTopic(1, 1), inTopic(1), markTime(1))
	require.Equal(t, markTime(95), w.Time, "the table has a position there, so Kafka's answer may be old")
	w.Advance(markRule, inTopic(1), inTopic(1), markTime(1))
	require.Equal(t, markTime(195), w.Time)
}

// Members commit random partitions of logs that are in order within the lateness,
// and know of each other only what is stored.
func TestWatermarkNeverPassesAnUncommittedRecord(t *testing.T) {
	for seed := range uint64(8) {
		r := rand.New(rand.NewPCG(seed, 0))
		var logs [4][]time.Time
		next, ends := make([]int64, len(logs)), make([]int64, len(logs))
		var at, partitions string
		for second := range 1000 {
			// Each partition has long silences.
			if p := r.IntN(len(logs)); (second/150+p)%3 > 0 {
				logs[p], ends[p] = append(logs[p], markTime(second-r.IntN(6))), ends[p]+1
			}
			p := r.IntN(len(logs))
			if next[p] == ends[p] || p == 0 && second%400 > 200 { // that member stalls
				continue
			}
			w := ParseWatermark(at, partitions)
			before := w.Time
			for _, event := range logs[p][next[p]:] {
				w.Note("t", int32(p), event, markTime(second))
			}
			next[p] = ends[p]
			w.Advance(markRule, inTopic(next...), inTopic(ends...), markTime(second))
			require.False(t, w.Time.Before(before))
			for p, log := range logs {
				for _, event := range log[next[p]:] {
					require.False(t, event.Before(w.Time), "seed %d, second %d", seed, second)
				}
			}
			at, partitions = w.Stored()
			require.Equal(t, w, ParseWatermark(at, partitions))
		}
		require.True(t, ParseWatermark(at, partitions).Time.After(markTime(850)))
	}
}

func TestWatermarkStoredForm(t *testing.T) {
	const at, partitions = "2026-03-01T00:00:01.5Z", `{"v":1,"high":1772323202000000,"heard":1772323203000,"topics":{"t":{"behind":[0,500000,null],"silent":[0,10,2000],"again":[0,40]}}}`
	w := ParseWatermark(at, partitions)
	require.Equal(t, markTime(1).Add(500*time.Millisecond), w.Highest("t", 1))
	require.Zero(t, w.Highest("t", 2))
	require.EqualValues(t, 40, w.Excused("t", 1))
	gotAt, gotPartitions := w.Stored()
	require.Equal(t, []string{at, partitions}, []string{gotAt, gotPartitions})

	for _, bad := range []string{"", "{", `{"v":2,"topics":{"t":{"behind":[0],"silent":[0]}}}`, `{"v":1,"topics":{"t":{"behind":[0,0],"silent":[0]}}}`} {
		w := ParseWatermark(at, bad)
		require.EqualValues(t, math.MaxInt64, w.Excused("t", 0), bad)
		w.Note("t", 0, markTime(100), markTime(100))
		w.Advance(markRule, inTopic(1, 1), inTopic(1, 1), markTime(100))
		require.Equal(t, at, w.Time.Format(time.RFC3339Nano), "what is not known holds it back")
	}
}
