package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
)

// loaded returns a table that stands at offset 5 of 10 in both partitions.
func loaded(t *testing.T) *rig {
	r := newRig(t)
	r.configure("orders")
	r.produce("orders", 0, 10)
	r.run(0, "run --until-caught-up")
	r.produce("orders", 10, 20)
	return r
}

func TestOffsetsSetSaysFirstWhatItWouldDo(t *testing.T) {
	r := loaded(t)
	var old kadm.Offsets
	old.AddOffset("orders", 0, 7, -1)
	old.AddOffset("orders", 1, 3, -1)
	require.NoError(t, r.broker.Admin.CommitAllOffsets(t.Context(), "old-sink", old))
	before := r.disk()

	for target, steps := range map[string]string{
		"--to earliest":                          "orders 0 5 0 0 5\norders 1 5 0 0 5\n",
		"--to latest":                            "orders 0 5 10 5 0\norders 1 5 10 5 0\n",
		"--to " + timeOf(3).Format(time.RFC3339): "orders 0 5 2 0 3\norders 1 5 1 0 4\n",
		"--to 6 --partition 1":                   "orders 1 5 6 1 0\n",
		"--group old-sink":                       "orders 0 5 7 2 0\norders 1 5 3 0 2\n",
	} {
		out := r.run(2, "offsets set "+target)
		require.Equal(t, "TOPIC PARTITION FROM TO SKIPPED READ TWICE\n"+steps, squeeze(out.stdout), target)
		require.Contains(t, out.stderr, "add --yes")
	}
	for target, why := range map[string]string{
		"--to 6":                      "add --partition",
		"--to 11 --partition 0":       "choose one from 0 to 10",
		"--to 1 --partition 2":        "has no partition 2",
		"--group nobody":              "the group has no offsets",
		"--accept-loss --topic order": `does not read topic "order"`,
	} {
		require.Contains(t, r.run(1, "offsets set --yes "+target).stderr, why)
	}
	require.Contains(t, r.run(0, "offsets set --accept-loss --yes").stdout, "nothing to accept")
	require.Equal(t, before, r.disk())
}

func TestOffsetsSetMoves(t *testing.T) {
	r := loaded(t)
	require.Equal(t, "TABLE TOPIC PARTITION NEXT START STABLE END LAG\nshop.orders orders 0 5 0 10 10 5\nshop.orders orders 1 5 0 10 10 5\n",
		squeeze(r.run(0, "offsets show").stdout))
	r.run(0, "offsets set --to latest --yes")
	require.JSONEq(t, `{"table":"shop.orders","applied":true,"partitions":[{"topic":"orders","partition":1,"from":10,"to":9,"skipped":0,"repeated":1}]}`,
		r.run(0, "offsets set --to 9 --partition 1 --yes --json").stdout)
	require.JSONEq(t, `{"tables":[{"table":"shop.orders","partitions":[
		{"topic":"orders","partition":0,"next":10,"start":0,"stable":10,"end":10,"lag":0},
		{"topic":"orders","partition":1,"next":9,"start":0,"stable":10,"end":10,"lag":1}]}]}`, r.run(0, "offsets show --json").stdout)
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 10, 19, 20)

	r.run(0, "offsets set --to earliest --yes")
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 10, 19, 20, 0, 20)
}
