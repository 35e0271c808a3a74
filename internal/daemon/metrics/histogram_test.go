package metrics

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"
)

// nativeBuckets undoes the spans and deltas, as Prometheus does.
func nativeBuckets(h *dto.Histogram) map[int32]int64 {
	buckets, deltas := map[int32]int64{}, h.PositiveDelta
	index, count := int32(0), int64(0)
	for _, span := range h.PositiveSpan {
		index += span.GetOffset()
		for range span.GetLength() {
			if count += deltas[0]; count > 0 {
				buckets[index] = count
			}
			index, deltas = index+1, deltas[1:]
		}
	}
	return buckets
}

func TestHistogramEqualsTheClientLibrarys(t *testing.T) {
	theirs := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "x", Buckets: freshnessBounds, NativeHistogramBucketFactor: 1.05, NativeHistogramZeroThreshold: tiny})
	var ours histogram
	random := rand.New(rand.NewPCG(1, 2))
	values := []float64{0, tiny, 0.25, 1, 2, 1e7}
	for range 300 {
		values = append(values, math.Exp(random.NormFloat64()*4))
	}
	for _, value := range values {
		weight := 1 + random.Int64N(5)
		ours.observe(freshnessBounds, value, weight)
		for range weight {
			theirs.Observe(value)
		}
	}
	var want, got dto.Metric
	require.NoError(t, theirs.Write(&want))
	require.NoError(t, ours.expose(theirs.Desc(), freshnessBounds).Write(&got))
	require.Equal(t, nativeBuckets(want.Histogram), nativeBuckets(got.Histogram))
	head := func(h *dto.Histogram) (all []any) {
		for _, b := range h.Bucket {
			all = append(all, b.GetUpperBound(), b.GetCumulativeCount())
		}
		return append(all, h.GetSchema(), h.GetZeroThreshold(), h.GetZeroCount(), h.GetSampleCount())
	}
	require.Equal(t, head(want.Histogram), head(got.Histogram))
	require.Nil(t, got.Histogram.CreatedTimestamp)
	require.InEpsilon(t, want.Histogram.GetSampleSum(), got.Histogram.GetSampleSum(), 1e-9)
}

func TestQuantilesOfAWindowAreWithinFivePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var h histogram
	for range 50 {
		old, scale := h.clone(), math.Exp(random.NormFloat64())
		values := make([]float64, 1000)
		for i := range values {
			values[i] = scale * (0.1 + random.ExpFloat64())
			h.observe(callBounds, values[i], 1)
		}
		slices.Sort(values)
		got := h.since(&old)
		require.EqualValues(t, 1000, got.Count)
		require.InEpsilon(t, values[499], got.P50, 0.05)
		require.InEpsilon(t, values[989], got.P99, 0.05)
	}
}
