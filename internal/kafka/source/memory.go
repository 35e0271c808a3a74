package source

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/pool"
)

// fetchPools are shared by all consumers, so that an idle one holds nothing.
type fetchPools struct {
	bytes   pool.Slices[byte]
	records pool.Slices[kgo.Record]
}

// fetchMemory lends one consumer its buffers, and learns how much memory a
// fetched byte turns into: Kafka's fetch limits count compressed bytes.
type fetchMemory struct {
	fetchGauge
	pools *fetchPools
	// Both are ratios in sixteenths, estimated from the newest batches.
	inflation atomic.Int64 // decompressed bytes per fetched byte
	footprint atomic.Int64 // the same, including the records' structs
}

var (
	_ kgo.PoolDecompressBytes = (*fetchMemory)(nil)
	_ kgo.PoolRecords         = (*fetchMemory)(nil)
	_ kgo.HookFetchBatchRead  = (*fetchMemory)(nil)
)

func newFetchMemory(pools *fetchPools) *fetchMemory {
	m := &fetchMemory{pools: pools}
	m.inflation.Store(4 * 16)
	m.footprint.Store(16 * 16) // cautious until a batch has been seen
	return m
}

func (m *fetchMemory) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	// The margin covers the room that bytes.Buffer wants for its last read.
	return m.pools.bytes.Get(int(min(int64(len(compressed))*m.inflation.Load()/15+1024, usualBatchBytes)))
}

func (m *fetchMemory) PutDecompressBytes(b []byte)   { m.pools.bytes.Put(b) }
func (m *fetchMemory) GetRecords(n int) []kgo.Record { return m.pools.records.Get(n) }
func (m *fetchMemory) PutRecords(rs []kgo.Record)    { m.pools.records.Put(rs) }

func (m *fetchMemory) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	if batch.CompressedBytes == 0 || batch.NumRecords == 0 {
		return
	}
	fetched, plain := int64(batch.CompressedBytes), int64(batch.UncompressedBytes)
	updateEstimate(&m.inflation, 16*plain/fetched)
	updateEstimate(&m.footprint, 16*(plain+int64(batch.NumRecords)*chunkOverhead)/fetched)
}

// updateEstimate raises the estimate at once and lowers it slowly, since too low a guess costs more than too high.
func updateEstimate(estimate *atomic.Int64, seen int64) {
	estimate.Store(max(seen, 16, (7*estimate.Load()+seen)/8))
}

// fetchLimit returns the fetch size that turns into about the given memory.
func (m *fetchMemory) fetchLimit(memory int64) int32 {
	return int32(min(max(16*memory/m.footprint.Load(), 16<<10), 16<<20))
}
