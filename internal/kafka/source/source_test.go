package source

import (
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
)

// However records are cut, the chunks' ranges chain without a hole, and each
// record lies in a range of its own chunk.
func TestChunksCoverEachRecordOnce(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		offsets := checkpoint.Offsets{}.Move("t", "id", map[int32]checkpoint.Position{0: {Next: 5}})
		c := chunker{size: 1 + random.Int64N(3000)}
		want, total := map[int32]int64{}, 0
		for partition := range int32(3) {
			base := offsets["t"].Next(partition)
			cursor := &checkpoint.Range{Topic: "t", TopicID: "id", Generation: offsets["t"].Generation, Partition: partition, Base: base, End: checkpoint.Position{Next: base}}
			for range random.IntN(3) {
				var records []*kgo.Record
				for next, n := max(cursor.Base, 0), random.IntN(20); len(records) < n; next++ {
					next += random.Int64N(3)
					records = append(records, &kgo.Record{Topic: "t", Partition: partition, Offset: next, Value: make([]byte, random.IntN(100))})
				}
				total += len(records)
				c.add(cursor, records)
			}
			want[partition] = cursor.Base
		}
		c.cut()

		for _, chunk := range c.chunks {
			for i, record := range chunk.Records {
				total--
				if r := chunk.RangeOf(i); r.Partition != record.Partition || record.Offset < r.Base || record.Offset >= r.End.Next {
					t.Fatalf("seed %d: offset %d is said to lie in %+v", seed, record.Offset, r)
				}
				before, err := offsets.Advance(chunk.RangesBefore(i))
				if err != nil || before["t"].Next(record.Partition) != record.Offset {
					t.Fatalf("seed %d: the ranges before offset %d lead to %v, %v", seed, record.Offset, before, err)
				}
			}
			var err error
			if offsets, err = offsets.Advance(chunk.Ranges); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		for partition, next := range want {
			if got := offsets["t"].Next(partition); got != next || total != 0 {
				t.Fatalf("seed %d: partition %d ends at %d, want %d; %d records are in no chunk", seed, partition, got, next, total)
			}
		}
	}
}

func TestFetchLimitFollowsCompression(t *testing.T) {
	m := newFetchMemory(&fetchPools{})
	m.OnFetchBatchRead(kgo.BrokerMetadata{}, "t", 0, kgo.FetchBatchMetrics{NumRecords: 1, CompressedBytes: 10_000, UncompressedBytes: 1_000_000})
	if got := m.fetchLimit(10 << 20); got > 10<<20/100 {
		t.Errorf("a fetch of %d bytes would inflate past 10 MiB", got)
	}
	for range 100 {
		m.OnFetchBatchRead(kgo.BrokerMetadata{}, "t", 0, kgo.FetchBatchMetrics{NumRecords: 1, CompressedBytes: 10_000, UncompressedBytes: 10_000})
	}
	if got := m.fetchLimit(10 << 20); got < 9<<20 {
		t.Errorf("uncompressed batches are fetched only %d bytes at a time", got)
	}
}

func TestInstanceIDIsExclusiveAndComesBack(t *testing.T) {
	dir := t.TempDir()
	claim := func(dir string) (string, func()) {
		id, release, err := ClaimInstance(dir)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(release)
		return id, release
	}
	first, release := claim(dir)
	second, _ := claim(dir)
	elsewhere, _ := claim(t.TempDir())
	if first == second || first == elsewhere {
		t.Errorf("IDs are shared: %s, %s, %s", first, second, elsewhere)
	}
	release()
	if again, _ := claim(dir); again != first {
		t.Errorf("a restart gets %s, not %s", again, first)
	}
}

func BenchmarkCut(b *testing.B) {
	records := make([]*kgo.Record, 10_000)
	for i := range records {
		records[i] = &kgo.Record{Offset: int64(i), Value: make([]byte, 500)}
	}
	for b.Loop() {
		c := chunker{size: 1 << 20}
		c.add(&checkpoint.Range{}, records)
		for _, chunk := range c.chunks {
			chunk.Recycle()
		}
	}
	b.ReportMetric(float64(b.N*len(records))/b.Elapsed().Seconds(), "records/s")
}
