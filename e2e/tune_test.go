package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTuneWithNothingToGoBy(t *testing.T) {
	r := newRig(t)
	r.configure("orders")
	before := r.disk()
	out := squeeze(r.run(0, "tune").stdout)
	for _, text := range []string{"\n10s (now, recommended) ", " 8,640 8,640 ", "Records arrive at 100 a second", "a row takes 100 bytes"} {
		require.Contains(t, out, text)
	}
	r.produce("orders", 0, 100)
	require.Contains(t, r.run(0, "tune --rate 5000").stdout, "at 5,000 records a second")
	require.Equal(t, before, r.disk())
	r.run(2, "tune --rate 0")
	r.run(2, "tune --interval 1ms")
}
