package writer

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

var errDisk = errors.New("the disk is broken")

// disk is a real spill file that counts its use and can fail.
type disk struct {
	spillFile
	writes, failFrom atomic.Int64
	damage           func(data []byte) error // applied to what is read
	open             bool
}

func (d *disk) WriteAt(p []byte, at int64) (int, error) {
	if n, from := d.writes.Add(1), d.failFrom.Load(); from > 0 && n >= from {
		written, _ := d.spillFile.WriteAt(p[:len(p)/2], at)
		return written, errDisk
	}
	return d.spillFile.WriteAt(p, at)
}

func (d *disk) ReadAt(p []byte, at int64) (int, error) {
	n, err := d.spillFile.ReadAt(p, at)
	if d.damage != nil {
		err = d.damage(p)
	}
	return n, err
}

func (d *disk) Close() error {
	d.open = false
	return d.spillFile.Close()
}

func newSpilling(t *testing.T, cfg Config) (*checkedWriter, *disk) {
	t.Helper()
	d := new(disk)
	cfg.SpillDir = filepath.Join(t.TempDir(), "state")
	t.Cleanup(func() {
		require.False(t, d.open, "the spill file is closed")
		left, _ := os.ReadDir(cfg.SpillDir)
		require.Empty(t, left)
	})
	r := newChecked(t, cfg)
	r.spill.create = func(dir string) (_ spillFile, err error) {
		if d.spillFile, err = createUnlinked(dir); err != nil {
			return nil, err
		}
		d.open = true
		return d, nil
	}
	return r, d
}

// feed writes numbered rows as fast as memory allows.
func (r *checkedWriter) feed(rows, partitions, size int) {
	for i := 0; i < rows; i += 500 {
		r.write(numbered(i, i+500, partitions, size)...)
		r.pace()
	}
}

func TestRandomSpilledFilesAgreeWithModelAndPlainTwin(t *testing.T) {
	for seed := range 12 {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			g := newGenerator(seed)
			key := iceberg.NestedField{ID: 9999, Name: "key of the partition", Type: iceberg.Int32Type{}}
			schema := iceberg.NewSchema(0, append([]iceberg.NestedField{key}, g.fields(3)...)...)
			r, d := newSpilling(t, Config{Schema: schema, Spec: specOf(key.ID, iceberg.IdentityTransform{}), Workers: 1 + g.IntN(3), Properties: iceberg.Properties{
				"write.parquet.page-row-limit":       pick(g, "", "7", "20"),
				"write.parquet.page-size-bytes":      pick(g, "", "", "3000"),
				"write.parquet.dict-size-bytes":      pick(g, "", "", "60"),
				"write.parquet.row-group-size-bytes": pick(g, "", "", "50000"),
			}})
			d.failFrom.Store(pick[int64](g, 0, 0, 3))
			// The test is the encoder's loop, so that it decides where rounds end.
			e := newEncoder(t.Context(), r.Writer)
			r.encoder = e
			want := map[any][]any{}
			for round := range 6 {
				for range 1 + g.IntN(2) {
					rows := g.rows(schema, 70, pick(g, 0, 0.3, 1), pick(g, 1, 4, 1000))
					spread := pick(g, 1, 3, 12) // a partition has many rows in some rounds, and few in others
					for i, row := range rows {
						p := int32(g.IntN(spread))
						if round == 0 {
							p = int32(i)
						}
						row.([]any)[0], want[p] = iceberg.Int32Literal(p), append(want[p], row)
					}
					r.write(rows...)
				}
				if round < 5 {
					batches, _ := r.take(true)
					e.encodeRound(batches, false)
				}
			}
			go e.run()
			files := r.close()
			require.NotZero(t, d.writes.Load())
			require.Len(t, files, len(want))
			for _, f := range files {
				rows := want[f.Partition()[1000]]
				requireRows(t, rows, r.read(f))
				if len(rows) > 2 {
					twin, shredded := plainTwin(t, r.bytes(f), schema, rows)
					require.Equal(t, levelsAndValues(t, twin), levelsAndValues(t, r.bytes(f)))
					requireFooter(t, r.bytes(f), f, shredded)
					requireMetrics(t, f, schema.Fields(), rows)
				}
			}
		})
	}
}

func TestABacklogOfManyPartitionsGetsAFileEachWithinBudget(t *testing.T) {
	const budget, rows, partitions, size = 4 << 20, 40_000, 200, 500
	r, _ := newSpilling(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(budget).Account(), Properties: raw})
	r.watchMemory(budget + budget/10)
	r.feed(rows, partitions, size)
	files := r.close()
	require.Len(t, files, partitions)
	r.requireNumbered(files, rows, partitions, size)
	for _, s := range r.open(files[0]).MetaData().RowGroups[0].Columns[2].MetaData.EncodingStats {
		require.EqualValues(t, 1, s.Count, "fragments join into one page")
	}
}

func TestSpilledFilesEndNearTheTargetSize(t *testing.T) {
	const target, rows, partitions, size = 50_000, 28_000, 100, 400
	r, d := newSpilling(t, Config{Schema: keyed, Spec: byKey, TargetFileSize: target, Memory: NewBudget(1 << 20).Account(), Properties: raw})
	r.feed(rows, partitions, size)
	files := r.close()
	require.NotZero(t, d.writes.Load())
	require.Len(t, files, 3*partitions)
	r.requireNumbered(files, rows, partitions, size)
	for _, f := range files {
		require.Less(t, f.FileSizeBytes(), int64(target*1.1))
	}
}

func TestTricklesAndFewPartitionsLeaveTheDiskAlone(t *testing.T) {
	for _, c := range []struct{ budget, rows, partitions int }{{1 << 30, 2000, 500}, {1 << 20, 10_000, fewPartitions}} {
		r, d := newSpilling(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(int64(c.budget)).Account(), Properties: raw})
		r.feed(c.rows, c.partitions, 100)
		r.requireNumbered(r.close(), c.rows, c.partitions, 100)
		require.Nil(t, d.spillFile)
	}
}

func TestADiskThatTakesNoMoreLosesNothingAndIsReportedOnce(t *testing.T) {
	for _, fault := range []string{"not a directory", "full"} {
		t.Run(fault, func(t *testing.T) {
			var reports []error
			r, d := newSpilling(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(2 << 20).Account(), Properties: raw,
				OnSpillError: func(err error) { reports = append(reports, err) }})
			d.failFrom.Store(4)
			if fault == "not a directory" {
				require.NoError(t, os.WriteFile(r.cfg.SpillDir, nil, 0o600))
			}
			r.feed(10_000, 100, 300)
			r.requireNumbered(r.close(), 10_000, 100, 300)
			require.Len(t, reports, 1)
			require.Equal(t, fault == "full", errors.Is(reports[0], errDisk))
		})
	}
}

func TestRowsThatDoNotReadBackFailTheWriter(t *testing.T) {
	for want, damage := range map[string]func([]byte) error{
		errDisk.Error():  func([]byte) error { return errDisk },
		"check the disk": func(data []byte) error { data[len(data)-1] ^= 1; return nil },
	} {
		r, d := newSpilling(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(2 << 20).Account(), Properties: raw})
		d.damage = damage
		r.feed(5000, 100, 300)
		files, err := r.Close(t.Context())
		require.ErrorContains(t, err, want)
		require.Empty(t, files)
		require.Empty(t, r.store.files)
	}
}

func TestALargeSpillAsksForACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newSpilling(t, Config{Schema: keyed, Spec: byKey, Properties: raw})
		r.spill.used.Store(maxSpill - 150*diskBlock)
		for _, full := range []bool{false, true} {
			r.write(numbered(0, 100, 100, 1)...)
			r.Spill(t.Context())
			synctest.Wait()
			require.Equal(t, full, r.Full())
		}
	})
}

func TestAStalledStoreLeavesRowsOnDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget = 2 << 20
		r, _ := newSpilling(t, Config{Schema: keyed, Spec: byKey, Memory: NewBudget(budget).Account(), Properties: raw})
		stalled := r.store.faults.Hold("")
		r.feed(20_000, 100, 600)
		closed := make(chan []iceberg.DataFile)
		go func() {
			files, _ := r.Close(t.Context())
			closed <- files
		}()
		synctest.Wait()
		require.NotZero(t, stalled.Held())
		require.Less(t, r.cfg.Memory.Used(), int64(budget))
		stalled.Open()
		r.requireNumbered(<-closed, 20_000, 100, 600)
	})
}
