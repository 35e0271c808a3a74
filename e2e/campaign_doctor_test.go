//go:build interop

package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/daemon/health"
	"ingest/internal/testkit"
)

// TestDoctorNamesFaults gives each fault a daemon of its own. They mostly wait
// for their tables to fall behind, so they all run at once, whatever -parallel is.
func TestDoctorNamesFaults(t *testing.T) {
	t.Parallel()
	binary() // before any record begins to age
	var running sync.WaitGroup
	for name, test := range map[string]func(*rig){
		"healthy":          healthyPipeline,
		"slow store":       slowStore,
		"slow catalog":     slowCatalog,
		"catalog down":     catalogDown,
		"hot partition":    hotPartition,
		"open transaction": openTransaction,
		"bad records":      badRecords,
		"CPU-bound decode": cpuBoundDecode,
		"retention":        retentionNear,
		"store down":       storeDown,
		"Kafka down":       kafkaDown,
		"halt":             haltedTable,
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { test(setUp(t, kfake.SeedTopics(4, "events"))) })
		})
	}
	running.Wait()
}

const (
	// eachSecond makes a table count as behind at 7 s.
	eachSecond = "checkpoint: {interval: 1s}"
	goodEvent  = `{"id":1}`
)

// examine starts a daemon for shop.events, with more of a config and of the table's settings.
func (r *rig) examine(config, settings string) *process {
	r.writeConfig(fmt.Sprintf("kafka: {brokers: [%q]}\nhttp: {listen: '127.0.0.1:0'}\n%s"+
		"defaults: {compaction: {enabled: false}}\ntables:\n  - {name: shop.events, topics: [events], %s}\n", r.broker.Addr, config, settings))
	r.env = []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_PROFILE=", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull}
	return r.start("run")
}

// events makes so many records for each partition, of that age.
func events(value string, age time.Duration, counts ...int) (records []*kgo.Record) {
	for partition, count := range counts {
		for range count {
			records = append(records, &kgo.Record{Topic: "events", Partition: int32(partition), Timestamp: time.Now().Add(-age), Value: []byte(value)})
		}
	}
	return records
}

// stream sends so many records to each partition ten times a second, until the test ends.
func (r *rig) stream(value string, counts ...int) {
	var sending sync.WaitGroup
	sending.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); r.Context().Err() == nil; <-tick {
			for _, record := range events(value, 0, counts...) {
				r.broker.Client.TryProduce(r.Context(), record, nil) // the broker may be gone
			}
		}
	})
	r.Cleanup(sending.Wait)
}

// flowing returns a daemon that has committed the first of an even stream.
func (r *rig) flowing(config, settings string) *process {
	p := r.examine(config, settings)
	p.awaitLog("serving HTTP")
	r.stream(goodEvent, 1, 1, 1, 1)
	p.awaitRows(0, 1)
	return p
}

type diagnosis struct {
	Tables []struct{ Findings []health.Finding }
}

// suspects has, for each wrong cause in the last diagnosis, since when it has been named.
type suspects map[string]time.Time

// only reports whether exactly these causes are named, and fails the test if another has been for 3 s.
// For a moment another can be true, since the daemons share the cores.
// `behind` is no cause: it says that the daemon cannot tell yet.
func (s suspects) only(p *process, d diagnosis, causes ...string) (evidence string, all bool) {
	var named []string
	for _, table := range d.Tables {
		for _, f := range table.Findings {
			named, evidence = append(named, f.Cause), evidence+f.Evidence+"\n"
			if f.Cause == "behind" && len(causes) > 0 || slices.Contains(causes, f.Cause) {
				continue
			}
			if s[f.Cause].IsZero() {
				s[f.Cause] = time.Now()
				p.Logf("another cause: %+v", f)
			}
			require.Less(p, time.Since(s[f.Cause]), 3*time.Second, "a wrong cause: %+v", f)
		}
	}
	maps.DeleteFunc(s, func(cause string, _ time.Time) bool { return !slices.Contains(named, cause) })
	return evidence, slices.Equal(named, causes)
}

// glance asks the daemon itself, which costs far less than to start `ingest doctor`.
func (p *process) glance() diagnosis {
	_, body := p.get("/api/status?brief")
	return parse[diagnosis](p.rig, body)
}

// diagnosed waits until `ingest doctor` names these causes, and returns their evidence.
func (p *process) diagnosed(causes ...string) (evidence string) {
	defer func() { p.Log(evidence) }()
	tick, wrong := time.Tick(250*time.Millisecond), suspects{}
	p.await(fmt.Sprint(causes), func() (all bool) {
		<-tick
		if evidence, all = wrong.only(p, p.glance(), causes...); all {
			answer := parse[struct{ Daemons []diagnosis }](p.rig, p.run(0, "doctor --json --url "+p.address()).stdout)
			evidence, all = wrong.only(p, answer.Daemons[0], causes...)
		}
		return all
	})
	return evidence
}

func healthyPipeline(r *rig) {
	// The second table falls idle after one record.
	p := r.examine("", "checkpoint: {interval: 5s}}\n  - {name: shop.orders, topics: [orders]")
	p.awaitLog("serving HTTP")
	r.send(goodEvent)
	r.stream(goodEvent, 50, 50, 50, 50)
	tick, wrong := time.Tick(250*time.Millisecond), suspects{}
	p.await("three checkpoints", func() bool {
		<-tick
		_, well := wrong.only(p, p.glance())
		return well && p.progress(0).Snapshots >= 3 && p.progress(1).Rows == 1
	})
	require.Regexp(r, `^TABLE STATE .*\nshop.events running .* -\nshop.orders running 0s 25s 0 -\nNothing is wrong.\n$`,
		squeeze(r.run(0, "doctor --url "+p.address()).stdout))
}

// The catalog keeps its metadata in the store, so its calls become slow too.
func slowStore(r *rig) {
	store, config := r.s3Store()
	p := r.flowing(config, eachSecond)
	store.delay.Store(int64(2 * time.Second))
	p.diagnosed("slow_store")
}

func storeDown(r *rig) {
	store, config := r.s3Store()
	p := r.flowing(config, eachSecond)
	store.Close()
	require.Contains(r, p.diagnosed("store_down"), "connection refused")
}

func slowCatalog(r *rig) {
	catalog, config := r.restCatalog()
	p := r.flowing(config, eachSecond)
	catalog.delay.Store(int64(8 * time.Second))
	p.diagnosed("slow_catalog")
}

func catalogDown(r *rig) {
	catalog, config := r.restCatalog()
	p := r.flowing(config, eachSecond)
	catalog.Close()
	require.Contains(r, p.diagnosed("catalog_down"), "connection refused")
}

func kafkaDown(r *rig) {
	p := r.flowing("", eachSecond)
	r.broker.Close()
	p.diagnosed("kafka_down")
}

// A fetch takes a round trip and brings only so much of each partition. Both
// limits are scaled down, to where one partition outruns them and three do not.
func hotPartition(r *rig) {
	r.broker.Client = r.broker.NewClient(kgo.ProducerBatchMaxBytes(1 << 10))
	p := r.flowing("", eachSecond)
	r.broker.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		for _, topic := range request.(*kmsg.FetchRequest).Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].PartitionMaxBytes = 2 << 10
			}
		}
		r.broker.SleepControl(func() { time.Sleep(400 * time.Millisecond) })
		return nil, nil, false
	})
	r.stream(goodEvent, 0, 0, 300, 0)
	require.Contains(r, p.diagnosed("hot_partition"), `partition 2 of topic "events"`)
}

func openTransaction(r *rig) {
	p := r.flowing("", eachSecond)
	producer := r.broker.NewClient(kgo.TransactionalID("forgetful"), kgo.TransactionTimeout(2*testkit.Patience))
	require.NoError(r, producer.BeginTransaction())
	first := must(producer.ProduceSync(r.Context(), events(goodEvent, 0, 0, 1)...).First())
	require.Contains(r, p.diagnosed("open_transaction"), fmt.Sprintf("offset %d in partition 1", first.Offset))
}

func badRecords(r *rig) {
	p := r.flowing("", eachSecond)
	r.stream("not JSON", 20, 20, 20, 20)
	require.Contains(r, p.diagnosed("bad_records"), "reason is ")
}

// The smallest doubles take thousands of times as long to parse as to fetch or to write.
func cpuBoundDecode(r *rig) {
	value := `{"readings":[` + strings.Repeat("4.9e-324,", 500) + `0]}`
	r.broker.Produce(events(value, time.Minute, 2500, 2500, 2500, 2500)...)
	r.examine("", eachSecond+", writers: 1, evolve: false, schema: {readings: list<double>}").diagnosed("cpu_decode")
}

// A quarter of an hour's backlog at this rate, with five minutes of retention left.
func retentionNear(r *rig) {
	require.NoError(r, r.broker.DeleteTopic("events"))
	require.NoError(r, r.broker.CreateTopic("events", 4, map[string]string{"retention.ms": fmt.Sprint(time.Hour.Milliseconds())}))
	r.broker.Produce(events(goodEvent, 55*time.Minute, 5000, 5000, 5000, 5000)...)
	require.Contains(r, r.examine("", eachSecond+", rate_limit: 20").diagnosed("retention", "rate_limit"), "By retention.ms")
}

func haltedTable(r *rig) {
	p := r.flowing("", eachSecond+", on_error: halt")
	r.broker.Produce(events("not JSON", 0, 1)...)
	require.Contains(r, p.diagnosed("halted"), "is a bad record")
}
