package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

// stamped sends a record whose id is also its event time, as in timeOf.
func (r *rig) stamped(client *kgo.Client, partition int32, ids ...int) {
	for _, id := range ids {
		value := fmt.Appendf(nil, `{"id":%d,"at":%q}`, id, timeOf(id).Format(time.RFC3339))
		require.NoError(r, client.ProduceSync(r.Context(), &kgo.Record{Topic: "orders", Partition: partition, Value: value}).FirstErr())
	}
}

type standing struct {
	Freshness *float64 `json:"freshness_seconds"`
	Watermark time.Time
}

func (r *rig) standing() standing {
	return parse[struct{ Tables []standing }](r, r.run(0, "status --json").stdout).Tables[0]
}

func waitThrough(id int) string { return "wait --through " + timeOf(id).Format(time.RFC3339) }

func TestWatermarkSurvivesRestartsAndRewinds(t *testing.T) {
	r := newRig(t)
	r.configure("orders, event_time: at, watermark: {lateness: 2s, on_late: drop}")
	r.stamped(r.broker.Client, 0, 10, 30)
	r.stamped(r.broker.Client, 1, 20)
	r.run(0, "run --until-caught-up")
	require.Equal(t, timeOf(18), r.standing().Watermark)

	// Partition 0 is known only from the table.
	r.stamped(r.broker.Client, 1, 17, 19, 40)
	r.run(0, "run --until-caught-up")
	require.Contains(t, squeeze(r.run(0, "status").stdout), "shop.orders 0 0s 2020-01-01T00:00:28Z 5 ")

	r.run(0, "offsets set --to earliest --partition 0 --yes")
	require.Equal(t, timeOf(28), r.standing().Watermark)
	require.Contains(t, r.run(1, waitThrough(20)+" --timeout 1ms").stderr, "still to be read")
	r.stamped(r.broker.Client, 0, 11)
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 10, 11, 10, 11, 19, 21, 30, 31, 30, 31, 40, 41)
}

func TestStatusShowsFreshnessWithNoDaemon(t *testing.T) {
	r := newRig(t)
	r.configure("orders")
	require.Zero(t, *r.standing().Freshness)
	r.produce("orders", 0, 4)
	r.run(0, "run --until-caught-up")
	r.produce("orders", 4, 8)
	before := time.Since(timeOf(4)).Seconds()
	got := *r.standing().Freshness
	require.True(t, before <= got && got <= time.Since(timeOf(4)).Seconds(), got)
}

func TestWaitForTheWatermark(t *testing.T) {
	r := newRig(t)
	require.Contains(t, r.run(2, "wait --through latest").stderr, "is not a time")
	r.configure("orders, event_time: at, watermark: {idle_after: 100ms}" + often)
	// With this lateness of its own, the clock cannot end the wait.
	patient := filepath.Join(r.dir, "patient.yaml")
	config := fmt.Appendf(nil, "kafka: {brokers: [%q]}\ntables: [{name: shop.orders, topics: orders, watermark: {lateness: 36500d}}]", r.broker.Addr)
	require.NoError(t, os.WriteFile(patient, config, 0o600))
	args := waitThrough(30) + " --json -c " + patient
	waiting, daemon := r.start(args), r.start("run")
	// Partition 1 is empty, and goes idle.
	daemon.await("a watermark", func() bool {
		r.stamped(r.broker.Client, 0, 30)
		return r.standing().Watermark.Equal(timeOf(30))
	})
	require.Contains(t, r.run(1, args+" --timeout 1ms").stderr, "the watermark is at "+timeOf(30).Format(time.RFC3339))
	require.False(t, waiting.ended())
	r.stamped(r.broker.Client, 0, 31)
	require.Contains(t, waiting.exit(0).stdout, `"by": "watermark"`)
}

func TestARecordFromTheFutureMakesNoOtherLate(t *testing.T) {
	for name, eventTime := range map[string]string{"Kafka timestamp": "", "column": ", event_time: at"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			must(r.broker.Admin.CreateTopic(t.Context(), 1, 1, nil, "meters"))
			send := func(id int, at time.Time) {
				record := &kgo.Record{Topic: "meters", Value: fmt.Appendf(nil, `{"id":%d,"at":%q}`, id, at.Format("2006-01-02T15:04:05.000Z07:00"))}
				if eventTime == "" {
					record.Timestamp = at
				}
				r.broker.Produce(record)
			}
			send(0, time.Now().Add(50*time.Minute))
			for id := 1; id < 100; id++ {
				send(id, time.Now().Add(time.Millisecond))
			}
			through := "wait --timeout 1ms --through " + time.Now().UTC().Format(time.RFC3339Nano)

			r.configure("meters, rate_limit: 1, watermark: {on_late: drop}" + eventTime + often)
			daemon := r.start("run")
			daemon.awaitRows(0, 1)
			daemon.signal(syscall.SIGTERM)
			daemon.exit(0)
			require.Contains(t, r.run(1, through).stderr, "of 100")

			r.configure("meters, watermark: {on_late: drop}" + eventTime)
			r.run(0, "run --until-caught-up")
			r.holds("shop.meters", 0, 100)
			r.run(0, through)
		})
	}
}

func TestWaitIsNotFooledByAnOpenTransaction(t *testing.T) {
	r := newRig(t)
	r.configure("orders, event_time: at, watermark: {idle_after: 100ms}" + often)
	open := r.broker.NewClient(kgo.TransactionalID("open"), kgo.TransactionTimeout(testkit.Patience))
	require.NoError(t, open.BeginTransaction())
	r.stamped(open, 1, 0)
	r.stamped(r.broker.Client, 0, 1)
	daemon := r.start("run")
	daemon.awaitRows(0, 1)
	waiting := r.start(waitThrough(1))
	require.Contains(t, r.run(1, waitThrough(1)+" --timeout 1ms").stderr, `an open transaction holds topic "orders" partition 1`)
	r.stamped(r.broker.Client, 0, 2)
	daemon.awaitRows(0, 2)
	require.Zero(t, r.standing().Watermark, "partition 1 is silent, but not idle")
	require.False(t, waiting.ended())

	require.NoError(t, open.EndTransaction(t.Context(), kgo.TryCommit))
	id := strings.TrimSpace(waiting.exit(0).stdout)
	daemon.signal(syscall.SIGTERM)
	daemon.exit(0)
	r.holds("shop.orders", 0, 3)
	require.Regexp(t, `^\d+$`, id)
	require.Contains(t, fmt.Sprint(r.disk()), "snap-"+id+"-")

	// The watermark will never get there, and no daemon runs.
	require.Contains(t, r.run(0, waitThrough(50)+" --json").stdout, `"by": "caught_up"`)
	r.stamped(r.broker.Client, 0, 3)
	require.Contains(t, r.run(1, waitThrough(50)+" --timeout 1ms").stderr, "up to offset 2 of 3")
}

func TestWaitCountsATopicThatAnotherProcessFeeds(t *testing.T) {
	r := newRig(t)
	must(r.broker.Admin.CreateTopic(t.Context(), 1, 1, nil, "returns"))
	r.stamped(r.broker.Client, 0, 1)
	r.writeConfig(fmt.Sprintf("kafka: {brokers: [%q]}\nhttp: {listen: 'off'}\ntables: [{name: shop.orders, topics: [orders, returns]}]", r.broker.Addr))
	r.run(0, "run --until-caught-up")
	r.configure("orders")
	r.run(0, waitThrough(50))
	r.broker.Produce(&kgo.Record{Topic: "returns", Value: []byte(`{"id":2}`)})
	require.Contains(t, r.run(1, waitThrough(50)+" --timeout 1ms").stderr, `topic "returns" partition 0 up to offset 0 of 1`)
}
