package writer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

var (
	keyed = schemaOf(iceberg.Int32Type{}, iceberg.Int64Type{}, iceberg.BinaryType{})
	byKey = specOf(1, iceberg.IdentityTransform{})
	noise = func() []byte {
		b := make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(b)
		return b
	}()
	// With raw, noise takes as much space in a file as in a batch. Tests under
	// synctest need it too: a pooled zstd encoder's channel cannot change bubbles.
	raw = iceberg.Properties{"write.parquet.compression-codec": "uncompressed"}
)

// numbered makes rows from to to-1, spread over partitions, with size bytes of noise each.
func numbered(from, to, partitions, size int) (rows []any) {
	for i := from; i < to; i++ {
		rows = append(rows, []any{iceberg.Int32Literal(i % partitions), iceberg.Int64Literal(i), iceberg.BinaryLiteral(noise[i%(len(noise)-size):][:size])})
	}
	return rows
}

// requireNumbered checks that files hold those rows, each partition's in order.
func (r *checkedWriter) requireNumbered(files []iceberg.DataFile, rows, partitions, size int) {
	r.t.Helper()
	seen := make([]int, partitions)
	for _, f := range files {
		p, _ := f.Partition()[1000].(int32)
		for _, row := range r.read(f) {
			i := seen[p]*partitions + int(p)
			require.Equal(r.t, numbered(i, i+1, partitions, size)[0], row)
			seen[p]++
			rows--
		}
	}
	require.Zero(r.t, rows)
}

func TestNoRowsGiveNoFiles(t *testing.T) {
	r := newChecked(t, Config{Schema: keyed})
	r.write()
	r.Spill(t.Context())
	require.Empty(t, r.close())
	require.ErrorIs(t, r.writeRecord(toArrow(t, r.mem, keyed, numbered(0, 1, 1, 1))), errClosed)
	_, err := r.Close(t.Context())
	require.ErrorIs(t, err, errClosed)
}

func TestFilesEndNearTheTargetSize(t *testing.T) {
	const target = 100_000
	for _, cfg := range []Config{{TargetFileSize: target, Properties: raw}, {Properties: iceberg.Properties{
		"write.parquet.compression-codec": "uncompressed", "write.target-file-size-bytes": "100000", "write.parquet.row-group-size-bytes": "30000",
	}}} {
		cfg.Schema, cfg.Spec = keyed, byKey
		r := newChecked(t, cfg)
		r.write(numbered(0, 9000, 2, 100)...)
		files := r.close()
		r.requireNumbered(files, 9000, 2, 100)
		small := 0
		for _, f := range files {
			require.Less(t, f.FileSizeBytes(), int64(target*1.1))
			if f.FileSizeBytes() < target*0.9 {
				small++
			}
		}
		require.LessOrEqual(t, small, 2, "only each partition's last file is small")
	}
}

// stream writes 40 MiB in a budget that makes it leave in several row groups. If failing
// names a step, that fails only once: a Close after a failed Write would work.
func stream(t *testing.T, failing string) (*checkedWriter, []iceberg.DataFile, error) {
	r := newChecked(t, Config{Schema: keyed, Memory: NewBudget(200 << 20).Account(), Properties: iceberg.Properties{
		"write.parquet.compression-codec": "uncompressed", "write.parquet.row-group-size-bytes": "18000000",
	}})
	if failing != "" {
		r.store.faults.Next(failing, testkit.FailBefore)
	}
	for i := 0; i < 640; i += 16 {
		if err := r.writeRecord(toArrow(t, r.mem, keyed, numbered(i, i+16, 1, 64<<10))); err != nil {
			return r, nil, err
		}
	}
	files, err := r.Close(t.Context())
	return r, files, err
}

func TestALargeFileIsStreamed(t *testing.T) {
	r, files, err := stream(t, "")
	require.NoError(t, err)
	require.Len(t, files, 1)
	require.Equal(t, 1, r.store.streams)
	require.Len(t, files[0].SplitOffsets(), 3)
	require.EqualValues(t, len(r.bytes(files[0])), files[0].FileSizeBytes())
	r.requireNumbered(files, 640, 1, 64<<10)
}

func TestAFailedStreamFailsTheWriterAndPublishesNothing(t *testing.T) {
	for _, failing := range []string{"upload", "write", "close"} {
		t.Run(failing, func(t *testing.T) {
			r, files, err := stream(t, failing)
			r.Abort()
			require.ErrorIs(t, err, testkit.ErrInjected)
			require.Empty(t, files)
			require.Empty(t, r.store.files)
		})
	}
}

func TestAbortGivesUpAnOpenStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newChecked(t, Config{Schema: keyed, Properties: raw})
		r.write(numbered(0, 300, 1, 64<<10)...)
		synctest.Wait()
		r.Spill(t.Context())
		synctest.Wait()
		require.Equal(t, 1, r.store.streams)
		require.InDelta(t, streamCost, r.cfg.Memory.Used(), 10_000)
		r.Abort()
		require.Empty(t, r.store.files)
	})
}

func TestPutIsRetriedAFewTimes(t *testing.T) {
	for _, failures := range []int{putAttempts - 1, putAttempts} {
		synctest.Test(t, func(t *testing.T) {
			r := newChecked(t, Config{Schema: keyed, Properties: raw})
			r.store.faults.Next("put", slices.Repeat([]testkit.Fault{testkit.FailBefore}, failures)...)
			r.write(numbered(0, 5, 1, 5)...)
			if failures < putAttempts {
				r.requireNumbered(r.close(), 5, 1, 5)
				return
			}
			files, err := r.Close(t.Context())
			require.ErrorIs(t, err, testkit.ErrInjected)
			require.Empty(t, files)
			require.Zero(t, r.cfg.Memory.Used())
		})
	}
}

func TestWriteReportsABackgroundFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newChecked(t, Config{Schema: keyed, Memory: NewBudget(1 << 20).Account(), Properties: raw})
		r.store.faults.Always("", testkit.FailBefore)
		for i := 0; ; i++ {
			if err := r.writeRecord(toArrow(t, r.mem, keyed, numbered(i, i+1, 1, 300_000))); err != nil {
				require.ErrorIs(t, err, testkit.ErrInjected)
				return
			}
			r.pace() // must not hang on memory that a failed Writer holds
		}
	})
}

func TestAStalledStoreFillsTheAccountAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget = 4 << 20
		r := newChecked(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(budget).Account(), Properties: raw})
		stalled := r.store.faults.Hold("")
		rows := 0
		for ; !r.cfg.Memory.Full(); rows += 100 {
			r.write(numbered(rows, rows+100, 100, 1000)...)
			if r.cfg.Memory.Full() {
				r.Spill(t.Context())
			}
			synctest.Wait()
		}
		require.NotZero(t, stalled.Held())
		require.Less(t, r.cfg.Memory.Used(), int64(budget+budget/10))
		stalled.Open()
		require.NoError(t, r.cfg.Memory.Wait(t.Context()))
		r.requireNumbered(r.close(), rows, 100, 1000)
	})
}

func TestCloseUploadsManyFilesAtOnceAndEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newChecked(t, Config{Schema: keyed, Spec: byKey, Properties: raw})
		stalled := r.store.faults.Hold("")
		r.write(numbered(0, 200, 200, 1)...)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := r.Close(ctx)
			done <- err
		}()
		synctest.Wait()
		require.EqualValues(t, maxUploads, stalled.Held())
		cancel()
		require.ErrorIs(t, <-done, context.Canceled)
		require.Zero(t, r.cfg.Memory.Used())
	})
}

func TestRepeatedSpillsFreeAllButMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newChecked(t, Config{Schema: keyed, Spec: byKey, Properties: raw})
		r.write(numbered(0, 1000, 20, 100)...)
		for range 20 {
			r.Spill(t.Context())
			synctest.Wait()
		}
		require.Len(t, r.store.files, 20)
		const keySize = 8
		require.Equal(t, 20*(r.layout.metadataSize+2*keySize), r.cfg.Memory.Used())
		r.write(numbered(1000, 1020, 20, 100)...)
		r.requireNumbered(r.close(), 1020, 20, 100)
	})
}

func TestSpillWaitsForTheWriterThatIsClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		account := NewBudget(1 << 20).Account()
		old, next := newChecked(t, Config{Schema: keyed, Memory: account, Properties: raw}), newChecked(t, Config{Schema: keyed, Memory: account, Properties: raw})
		stalled := old.store.faults.Hold("")
		old.write(numbered(0, 4, 1, 300_000)...)
		done := make(chan error)
		go func() {
			_, err := old.Close(t.Context())
			done <- err
		}()
		synctest.Wait()
		next.write(numbered(0, 1, 1, 10)...)
		require.True(t, account.Full())
		for range 3 {
			next.Spill(t.Context())
			synctest.Wait()
		}
		stalled.Open()
		require.NoError(t, <-done)
		for range 2 {
			synctest.Wait()
			next.write(numbered(0, 1, 1, 10)...)
		}
		require.Len(t, next.close(), 1)
	})
}

// processShare is the budget of a process that may use 256 MiB.
const processShare = 256 << 20 * 45 / 100

func TestThreeThousandPartitionsGetAFileEach(t *testing.T) {
	r := newChecked(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(processShare).Account()})
	const rows = 600_000
	for i := 0; i < rows; i += 5000 {
		r.write(numbered(i, i+5000, 3000, 40)...)
		r.pace()
		require.False(t, r.Full())
	}
	files := r.close()
	require.Len(t, files, 3000)
	for _, f := range files {
		require.EqualValues(t, rows/3000, f.Count())
	}
}

func TestThirtyThousandPartitionsStayInBudget(t *testing.T) {
	const budget, partitions = 32 << 20, 30_000
	account := NewBudget(budget).Account()
	seen, checkpoints := map[any]int64{}, 0
	for i := 0; i < partitions; checkpoints++ {
		r := newChecked(t, Config{Schema: keyed, Spec: byKey, Memory: account, Properties: raw})
		r.watchMemory(budget)
		for ; i < partitions && !r.Full(); i += 1000 {
			r.write(numbered(i, i+1000, partitions, 20)...)
			r.pace()
		}
		for _, f := range r.close() {
			seen[f.Partition()[1000]] += f.Count()
		}
	}
	require.Equal(t, partitions, len(seen))
	require.Greater(t, checkpoints, 1)
}

func TestFilesReachTheTargetWhenDictionariesCompressWell(t *testing.T) {
	const target = 64 << 10
	r := newChecked(t, Config{Schema: schemaOf(iceberg.StringType{}), TargetFileSize: target})
	var rows []any
	for i := range 100_000 {
		rows = append(rows, []any{iceberg.StringLiteral(fmt.Sprintf("https://shop.example.com/garden/furniture/chairs/folding/%d", i/4))})
	}
	r.write(rows...)
	files := r.close()
	require.Greater(t, len(files), 1)
	for _, f := range files[:len(files)-1] {
		require.Greater(t, f.FileSizeBytes(), int64(target/4*3))
	}
}
