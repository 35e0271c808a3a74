package e2e

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

// failedOver returns a table with the ids [0, 10), whose config now names a mirror with the ids [4, 20) at other offsets.
func failedOver(t *testing.T, settings string) *rig {
	r := newRig(t)
	r.produce("orders", 0, 10)
	mirror := r.mirrored(settings)
	mirror.produce("orders", 4, 20)
	return mirror
}

// advised returns the first command of a message that has the flag.
func advised(r *rig, message, flag string) string {
	r.Helper()
	command := regexp.MustCompile("`ingest ([^`]*" + flag + "[^`]*)`").FindStringSubmatch(message)
	require.NotNil(r, command, message)
	return command[1]
}

// follow runs that command.
func (r *rig) follow(message, flag string) {
	r.Helper()
	r.run(0, advised(r, message, flag))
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
			require.Contains(t, squeeze(r.run(0, advised(r, halt, "--to 2020")+" --yes").stdout), "orders 0 - 3 0 0\norders 1 - 3 0 0\n")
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
			require.NoError(t, r.broker.Admin.CommitAllOffsets(t.Context(), "ingest.shop.orders", translated))
			r.run(0, advised(r, r.run(1, "run --until-caught-up").stderr, "--group")+" --yes")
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
	r.broker.Client.PurgeTopicsFromClient("orders")
	r.produce("orders", 10, 20)
	r.follow(r.run(1, "run --until-caught-up").stderr, "--accept-loss")
	r.run(0, "run --until-caught-up")
	r.produce("orders", 20, 22)
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 6, 10, 22)
}

// stamp sends the ids [from, to) to a partition of orders, each with the time of the id that shifted gives it, or else its own.
func (r *rig) stamp(partition int32, from, to int, shifted map[int]int) {
	for id := from; id < to; id++ {
		record := &kgo.Record{Topic: "orders", Partition: partition, Value: fmt.Appendf(nil, `{"id":%d}`, id)}
		record.Timestamp = timeOf(cmp.Or(shifted[id], id))
		r.broker.Produce(record)
	}
}

// mirrored reads what r has into a table, and points the config at an empty cluster.
func (r *rig) mirrored(settings string) *rig {
	r.configure("orders, " + settings)
	r.run(0, "run --until-caught-up")
	mirror := setUp(r.T)
	mirror.dir = r.dir
	mirror.configure("orders, " + settings)
	return mirror
}

func TestFailOverToAMirrorThatLacksTheLastRow(t *testing.T) {
	r := newRig(t)
	r.stamp(0, 0, 10, map[int]int{0: 50})
	r = r.mirrored("on_data_loss: continue")
	r.stamp(0, 0, 8, map[int]int{0: 50})
	r.stamp(0, 60, 62, nil)
	halt := r.run(1, "run --until-caught-up").stderr
	require.Contains(t, halt, "an unknown number of its records")
	require.NotContains(t, halt, "--yes`")
	require.Contains(t, r.run(1, "offsets set --to unread --yes").stderr, "is unknown")
	require.Contains(t, squeeze(r.run(2, "offsets set --accept-loss").stdout), "orders 0 - 0 0 8\n")
	require.Contains(t, r.run(0, "offsets set --yes --to "+timeOf(60).Format(time.RFC3339)).stdout, "estimates")
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 10, 60, 62)
}

func TestFailOverWithPartitionsAtUnevenPositions(t *testing.T) {
	r := newRig(t)
	r.stamp(0, 0, 2, nil)
	r.stamp(1, 5, 10, nil)
	r = r.mirrored("")
	r.stamp(0, 0, 5, nil)
	r.stamp(1, 5, 12, nil)
	halt := r.run(1, "run --until-caught-up").stderr
	require.Equal(t, 1, strings.Count(halt[strings.LastIndex(halt, "if this is a mirror"):], "--yes`"), halt)
	require.Contains(t, squeeze(r.run(2, advised(r, halt, "--to 2020")).stdout), "orders 0 - 2 0 0\norders 1 - 0 0 5\n")
	r.follow(halt, "--to")
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 12)
	require.Contains(t, r.run(1, "offsets set --to unread --yes").stderr, "only after a fail-over")
}

func TestDedupTableContinuesOnAMirror(t *testing.T) {
	r := failedOver(t, "mode: dedup, key: id, on_data_loss: continue")
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 20)
}

func TestFailOverWithMoreTiesThanAreCounted(t *testing.T) {
	burst := func(r *rig) {
		var records []*kgo.Record
		for range 1010 {
			records = append(records, &kgo.Record{Topic: "orders", Timestamp: timeOf(0), Value: []byte(`{"id":0}`)})
		}
		r.broker.Produce(records...)
	}
	r := newRig(t)
	burst(r)
	r = r.mirrored("")
	burst(r)
	require.Contains(t, r.run(1, "offsets set --to unread --yes").stderr, "is unknown")
}
