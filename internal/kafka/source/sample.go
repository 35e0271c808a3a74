package source

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/record"
)

// A sample ends at whichever of these comes first.
const (
	sampleRecords = 10_000
	sampleBytes   = 4 << 20
	sampleQuiet   = 2 * time.Second
)

// Sample returns the first committed records after from, drawn from all
// partitions. It joins no group and does not wait for records to be produced.
func (c *Cluster) Sample(ctx context.Context, logs []Log, from checkpoint.Offsets) ([]*record.Record, error) {
	starts, unread := map[string]map[int32]kgo.Offset{}, map[partitionKey]int64{}
	for _, log := range logs {
		for i, b := range log.Partitions {
			if p := int32(i); log.Lag(from[log.Topic], p) > 0 {
				put(starts, partitionKey{log.Topic, p}, kgo.NewOffset().At(max(from[log.Topic].Next(p), b.Start)))
				unread[partitionKey{log.Topic, p}] = b.Stable
			}
		}
	}
	if len(unread) == 0 {
		return nil, nil
	}
	select {
	case c.sampling <- struct{}{}:
		defer func() { <-c.sampling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	gauge := new(fetchGauge)
	client, err := kgo.NewClient(append(slices.Clip(c.options),
		kgo.ConsumePartitions(starts),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.WithDecompressor(boundedDecompressor{decompressorOf(c.client), gauge}),
		kgo.WithHooks(gauge),
		kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchMaxBytes(sampleBytes/16),
		kgo.FetchMaxPartitionBytes(int32(max(1, sampleBytes/16/len(unread)))),
	)...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var sample []*record.Record
	began := time.Now()
	for size := 0; len(unread) > 0 && len(sample) < sampleRecords && size < sampleBytes; {
		quiet, cancel := context.WithTimeout(ctx, sampleQuiet)
		fetches := client.PollFetches(quiet)
		cancel()
		if failed := fetches.Errors(); len(failed) > 0 {
			err := failed[0].Err
			silent := ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded)
			switch {
			case len(sample) > 0 && ctx.Err() == nil:
				return sample, nil // the consumer will meet any error again
			case !silent:
				return nil, fetchError(partitionKey{failed[0].Topic, failed[0].Partition}, err)
			case c.provenEmpty(ctx, starts, unread):
				return nil, nil
			case time.Since(began) > requestTimeout:
				// A timeout does not prove that the log is empty, and the caller would take an empty sample for being caught up.
				return nil, kafkaError("sample records", err)
			}
		}
		for r := range fetches.RecordsAll() {
			if key := (partitionKey{r.Topic, r.Partition}); r.Offset+1 >= unread[key] {
				delete(unread, key)
			}
			if !r.Attrs.IsControl() {
				sample, size = append(sample, new(recordOf(r))), size+len(r.Value)
			}
		}
	}
	return sample, nil
}

// provenEmpty reports that each unread partition has no record from its start to its end.
func (c *Cluster) provenEmpty(ctx context.Context, starts map[string]map[int32]kgo.Offset, unread map[partitionKey]int64) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for key, end := range unread {
		if c.afterEmpty(ctx, key, starts[key.topic][key.partition].EpochOffset().Offset, false) < end {
			return false
		}
	}
	return true
}

// Newest samples about the given number of records from the ends of the logs.
func (c *Cluster) Newest(ctx context.Context, logs []Log, records int64) ([]*record.Record, error) {
	each := records
	for each > 2 && Lag(logs, lastOffsets(logs, each)) > records {
		each = each * 3 / 4
	}
	return c.Sample(ctx, logs, lastOffsets(logs, each))
}
