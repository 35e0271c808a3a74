// Package kafkatest runs a Kafka broker inside the test's process.
package kafkatest

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

// Broker is a kfake cluster on a loopback port, with a client. Both are closed when the test ends.
// The cluster's own methods create and delete topics, delete records as retention would, and inject Kafka's faults.
type Broker struct {
	*kfake.Cluster
	// Addr is the address of the first broker.
	Addr   string
	Client *kgo.Client
	Admin  *kadm.Client

	t testing.TB
}

// New starts one broker that accepts short session timeouts. options can change that, and seed topics:
//
//	broker := kafkatest.New(t, kfake.SeedTopics(2, "orders"))
func New(t testing.TB, options ...kfake.Opt) *Broker {
	defaults := []kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(100 * time.Millisecond)}
	cluster := testkit.Must(kfake.NewCluster(slices.Concat(defaults, options)...))
	t.Cleanup(cluster.Close)
	b := &Broker{Cluster: cluster, Addr: cluster.ListenAddrs()[0], t: t}
	b.Client = b.NewClient()
	b.Admin = kadm.NewClient(b.Client)
	return b
}

// NewClient returns another client, such as a transactional one. It sends each record to the partition that the record names.
func (b *Broker) NewClient(options ...kgo.Opt) *kgo.Client {
	defaults := []kgo.Opt{
		kgo.SeedBrokers(b.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10 * time.Millisecond),
	}
	client := testkit.Must(kgo.NewClient(slices.Concat(defaults, options)...))
	b.t.Cleanup(client.Close)
	return client
}

// Produce sends records, and waits until the broker has them.
func (b *Broker) Produce(records ...*kgo.Record) {
	b.t.Helper()
	require.NoError(b.t, b.Client.ProduceSync(b.t.Context(), records...).FirstErr())
}

// Send produces values without keys to partition 0.
func (b *Broker) Send(topic string, values ...string) {
	b.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
	}
	b.Produce(records...)
}
