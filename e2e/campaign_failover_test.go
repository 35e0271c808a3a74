//go:build interop

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFailOverWithTimestampsOutOfOrder(t *testing.T) {
	for title, shifted := range map[string]map[int]int{
		"one ahead": {6: 50}, "the first ahead": {0: 50}, "the last behind": {9: -5}, "ties apart": {3: 9, 5: 50, 11: 9},
	} {
		t.Run(title, func(t *testing.T) {
			r := newRig(t)
			r.stamp(0, 0, 10, shifted)
			r = r.mirrored("on_data_loss: continue")
			r.stamp(0, 0, 13, shifted)
			halt := r.run(1, "run --until-caught-up").stderr
			require.Contains(t, halt, "10 of its records")
			r.follow(halt, "--yes")
			r.run(0, "run --until-caught-up")
			r.holds("shop.orders", 0, 13)
		})
	}
}
