package inspect

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/routes"
	"ingest/internal/testkit"
	"ingest/internal/testkit/kafkatest"
	"ingest/internal/testkit/tabletest"
)

const name = "shop.orders"

// minute returns a Kafka timestamp. Minute 60 is about now.
func minute(n int) time.Time { return anHourAgo.Add(time.Duration(n) * time.Minute) }

var anHourAgo = time.Now().Add(-time.Hour).Truncate(time.Second).UTC()

// fixture is the table shop.orders, which does not exist yet, and its topic orders with two partitions.
type fixture struct {
	*daemon.Services
	t      *testing.T
	broker *kafkatest.Broker
	table  *tabletest.Table
	cfg    *config.Config
	header string // of the config
	sent   int
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	cat := tabletest.New(t)
	f := &fixture{t: t, broker: kafkatest.New(t, kfake.SeedTopics(2, "orders")), table: cat.Table(name)}
	f.header = fmt.Sprintf("kafka: {brokers: %q, control_topic: off}\ncatalog: {warehouse: %q}\nstate_dir: %q\n", f.broker.Addr, cat.Dir, testkit.Dir(t))
	f.with("")
	f.Services = testkit.Must(daemon.Connect(t.Context(), f.cfg, false))
	t.Cleanup(f.Close)
	return f
}

// with replaces the table's settings, and returns the table.
func (f *fixture) with(settings string) config.Table {
	text := f.header + "tables: [{name: shop.orders, topics: orders, " + settings + "}]"
	f.cfg = testkit.Must(config.Parse("", []byte(text), nil))
	return f.cfg.Tables[0]
}

func (f *fixture) only() routes.Table { return routes.Table{Table: f.cfg.Tables[0]} }

// send gives the fixture's first record the timestamp minute(0), the second minute(1), and so on.
func (f *fixture) send(partition int32, values ...string) {
	for _, value := range values {
		f.broker.Produce(&kgo.Record{Topic: "orders", Partition: partition, Value: []byte(value), Timestamp: minute(f.sent)})
		f.sent++
	}
}

// run is `ingest run --until-caught-up`.
func (f *fixture) run() error {
	return daemon.New(f.cfg, f.Services, true, testkit.Logger(f.t)).Run(f.t.Context(), f.t.Context())
}

// filled returns a table that has read three records of partition 0 and one of partition 1, with the IDs 0 to 3.
func filled(t *testing.T) *fixture {
	f := newFixture(t)
	f.send(0, tabletest.IDRows(0, 3)...)
	f.send(1, tabletest.IDRows(3, 4)...)
	require.NoError(t, f.run())
	return f
}

// lose has retention delete offsets 3 and 4 of partition 0 of a filled table, and keep offset 5.
func (f *fixture) lose() {
	f.send(0, tabletest.IDRows(4, 7)...)
	require.NoError(f.t, f.broker.DeleteRecords("orders", 0, 5))
}

const (
	lost     = `topic "orders" partition 0: offsets 3-4 were deleted before the table had them`
	lossHalt = lost + "; to go on without them, run `ingest offsets set --table shop.orders --accept-loss --yes`, or set `on_data_loss: continue`"
)
