package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"
)

// failedOver returns a table with the ids [0, 10), whose config now names a mirror with the ids [4, 20) at other offsets.
func failedOver(t *testing.T, settings string) *rig {
	r := newRig(t)
	r.configure("orders, " + settings)
	r.produce("orders", 0, 10)
	r.run(0, "run --until-caught-up")
	mirror := setUp(t)
	mirror.dir = r.dir
	mirror.configure("orders, " + settings)
	mirror.produce("orders", 4, 20)
	return mirror
}

// follow runs the first command of a message that has the flag.
func (r *rig) follow(message, flag string) result {
	r.Helper()
	command := regexp.MustCompile("`ingest ([^`]*" + flag + "[^`]*)`").FindStringSubmatch(message)
	require.NotNil(r, command, message)
	return r.run(0, command[1])
}

func TestFailOverToAMirrorByTime(t *testing.T) {
	for _, settings := range []string{"", "on_data_loss: continue"} {
		t.Run(settings, func(t *testing.T) {
			r := failedOver(t, settings)
			halt := r.run(1, "run --until-caught-up").stderr
			require.Contains(t, halt, "6 of its records")
			require.NotContains(t, halt, "--accept-loss")
			require.Contains(t, squeeze(r.run(2, "offsets set --accept-loss").stdout), "orders 0 - 0 0 3\norders 1 - 0 0 3\n")
			require.Contains(t, squeeze(r.run(2, "offsets set --to latest").stdout), "orders 0 - 8 5 0\norders 1 - 8 5 0\n")
			require.Contains(t, squeeze(r.follow(halt, "--to").stdout), "orders 0 - 3 0 0\norders 1 - 3 0 0\n")
			r.run(0, "run --until-caught-up")
			r.holds("shop.orders", 0, 20)
		})
	}
}

func TestFailOverToAMirrorByGroup(t *testing.T) {
	for _, settings := range []string{"", "kafka_columns: []"} {
		t.Run(settings, func(t *testing.T) {
			r := failedOver(t, settings)
			var translated kadm.Offsets
			translated.AddOffset("orders", 0, 3, -1)
			translated.AddOffset("orders", 1, 3, -1)
			require.NoError(t, r.admin().CommitAllOffsets(t.Context(), "ingest.shop.orders", translated))
			r.follow(r.run(1, "run --until-caught-up").stderr, "--group")
			r.run(0, "run --until-caught-up")
			r.holds("shop.orders", 0, 20)
		})
	}
}

func TestTopicMadeAnewOnBrokersWithoutTopicIDs(t *testing.T) {
	r := newRig(t, kfake.MaxVersions(kversion.V2_7_0()))
	r.configure("orders")
	r.produce("orders", 0, 4)
	r.run(0, "run --until-caught-up")
	r.produce("orders", 4, 6)
	r.run(0, "run --until-caught-up")

	require.NoError(t, r.broker.DeleteTopic("orders"))
	require.NoError(t, r.broker.CreateTopic("orders", 2, nil))
	r.client.PurgeTopicsFromClient("orders")
	r.produce("orders", 10, 20)
	r.follow(r.run(1, "run --until-caught-up").stderr, "--accept-loss")
	r.run(0, "run --until-caught-up")
	r.produce("orders", 20, 22)
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 6, 10, 22)
}
