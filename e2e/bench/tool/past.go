package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/kafka/source"
	"ingest/internal/table/sink"
)

// A daemon halts on offsets that Kafka does not have, so each partition gets
// this many records: for the table's past, and for simulated members to claim.
const placeholders = 700

func placeholder(partition int) *kgo.Record {
	return &kgo.Record{Value: []byte(`{"id":0}`), Partition: int32(partition)}
}

func newProducer(brokers []string, topic string) *kgo.Client {
	return must(kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner())))
}

// step returns the range of one record, as if it was made and read within the last second.
func step(name string, topic checkpoint.Topic, partition int32, base int64) checkpoint.Range {
	at := time.Now().Add(-rand.N(time.Second))
	return checkpoint.Range{
		Topic: name, TopicID: topic.ID, Generation: topic.Generation, Partition: partition,
		Base: base, End: checkpoint.Position{Next: base + 1}, EventTime: at, Read: at,
	}
}

// deferred is a table whose commits stay in memory, which spares writing its metadata for each.
type deferred struct {
	committer.Table
	meta    table.Metadata
	updates []table.Update
}

func (d *deferred) Load(context.Context) (table.Metadata, error) { return d.meta, nil }

func (d *deferred) Commit(_ context.Context, _ []table.Requirement, updates []table.Update) (table.Metadata, error) {
	d.meta, d.updates = must(table.UpdateTableMetadata(d.meta, updates, "")), append(d.updates, updates...)
	return d.meta, nil
}

// past fills the empty topic of ./ingest.yaml, and gives its table as many
// snapshots as it retains. Each moves every partition, and the last adds a file.
func past(ctx context.Context, rows int) error {
	f := openFeed(ctx, rows)
	name, retained := f.cfg.Tables[0].Topics[0], f.cfg.Tables[0].Retention.Snapshots
	kafka := must(source.Connect(f.cfg.Kafka))
	defer kafka.Close()
	log := must(kafka.Logs(ctx, []string{name}))[0]

	producer := newProducer(f.cfg.Kafka.Brokers, name)
	defer producer.Close()
	sent := kgo.AbortingFirstErrPromise(producer)
	const first = 100 // so that all offsets have three digits
	positions := map[int32]checkpoint.Position{}
	for p := range log.Partitions {
		positions[int32(p)] = checkpoint.Position{Next: first}
		for range placeholders {
			producer.Produce(ctx, placeholder(p), sent.Promise())
		}
	}

	held := &deferred{Table: sink.Existing(f.table), meta: f.committer.Metadata()}
	logEnds := func(context.Context) map[string][]int64 { return map[string][]int64{name: nil} }
	c := committer.New(held.meta, committer.Config{Table: held, LogEnds: logEnds})
	start := checkpoint.Offsets{}.Move(name, log.ID, positions)
	check(c.Move(ctx, committer.Move{From: checkpoint.Offsets{}, To: start, Reason: "start"}))
	for n := range retained {
		var batch checkpoint.Batch
		for p := range positions {
			batch.Ranges = append(batch.Ranges, step(name, start[name], p, int64(first+n)))
		}
		if n == retained-1 {
			batch.Files = f.write(ctx, rows)
		}
		check(c.Append(ctx, batch))
	}
	_, err := f.table.Commit(ctx, nil, held.updates)
	return errors.Join(err, producer.Flush(ctx), sent.Err())
}
