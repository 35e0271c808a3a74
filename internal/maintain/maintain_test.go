package maintain

import (
	"context"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/table/sink"
	"ingest/writer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a table whose checkpoints have one row each: its offset.
type rig struct {
	*testing.T
	*Maintainer
	dir      string
	appender *committer.Committer
	next     int64
}

func newRig(t *testing.T, edit func(*config.Table)) *rig {
	r := &rig{T: t, dir: t.TempDir()}
	cat := must(catalog.Open(t.Context(), catalog.Config{Warehouse: r.dir}))
	t.Cleanup(func() { require.NoError(t, cat.Close()) })
	cfg := config.Default().Defaults
	cfg.Name = "plant.pumps"
	edit(&cfg)
	r.Maintainer = NewResources(cat, writer.NewBudget(64<<20), t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))).Maintainer(cfg)
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
	meta := must(r.table.Create(t.Context(), catalog.Definition{Schema: schema, Properties: cfg.Properties}))
	r.appender = committer.New(meta, committer.Config{Table: r.table, Turns: r.Turns()})
	start := checkpoint.Offsets{}.Move("t", "ID", map[int32]checkpoint.Position{0: {Epoch: checkpoint.NoEpoch}})
	require.NoError(t, r.appender.Move(t.Context(), committer.Move{To: start}))
	return r
}

func (r *rig) meta() table.Metadata { return must(r.table.Load(r.Context())) }

func (r *rig) append(times int) {
	for range times {
		meta := r.appender.Metadata()
		rows := array.NewRecordBuilder(memory.DefaultAllocator, must(table.SchemaToArrowSchema(meta.CurrentSchema(), nil, true, false)))
		rows.Field(0).(*array.Int64Builder).Append(r.next)
		account := r.memory.Account()
		w := must(sink.NewWriter(r.table, meta, writer.Config{Schema: meta.CurrentSchema(), Memory: account, Workers: 1}))
		require.NoError(r, w.Write(r.Context(), rows.NewRecordBatch()))
		require.NoError(r, r.appender.Append(r.Context(), checkpoint.Batch{Files: must(w.Close(r.Context())), Ranges: []checkpoint.Range{{
			Topic: "t", TopicID: "ID", Generation: must(committer.Recover(meta))["t"].Generation, Base: r.next, End: checkpoint.Position{Next: r.next + 1},
		}}}))
		account.Close()
		r.next++
	}
}

func (r *rig) exact() {
	_, records, err := table.New(nil, r.meta(), "", r.table.FS, nil).Scan().ToArrowRecords(r.Context())
	require.NoError(r, err)
	seen := make([]int, r.next)
	for record, err := range records {
		for _, id := range must(record, err).Column(0).(*array.Int64).Int64Values() {
			seen[id]++
		}
	}
	for id, times := range seen {
		require.Equal(r, 1, times, "row %d", id)
	}
}

func (r *rig) now() Shape { return *must(r.shape(r.Context(), r.newCommitter(r.meta()))) }

func (r *rig) stored(suffix string) (n int) {
	_ = filepath.WalkDir(r.dir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, suffix) {
			n++
		}
		return nil
	})
	return n
}

// The jobs run when their alarms ring, as in the loop, but in step with the checkpoints.
func TestOneRowCommitsLevelOff(t *testing.T) {
	r := newRig(t, func(cfg *config.Table) {
		cfg.Retention.Snapshots = 20
		cfg.Properties = map[string]string{table.MetadataPreviousVersionsMaxKey: "10"}
	})
	compact := r.compactor(func() bool { return false })
	var early int
	commits := 5000
	if testing.Short() {
		commits = 100
	}
	for n := 1; n <= commits; n++ {
		r.append(1)
		for fired, do := range map[chan struct{}]job{r.expiryDue.fired: r.expire, r.compactionDue.fired: compact} {
			if len(fired) > 0 {
				<-fired
				require.NoError(t, r.attempt(t.Context(), do))
			}
		}
		if n%100 != 0 {
			continue
		}
		shape := r.now()
		require.LessOrEqual(t, shape.Snapshots, int64(23))
		require.LessOrEqual(t, shape.DataFiles, int64(80))
		require.LessOrEqual(t, shape.Manifests, int64(24))
		// A commit's time is that of writing this file and the manifest list.
		_, location, err := r.table.LoadVersion(t.Context())
		size := len(must(r.table.Get(t.Context(), must(location, err))))
		if n == 100 {
			early = size
		}
		require.Less(t, size, early*5/4)
	}
	r.exact()
}

func TestTheLoopDoesEveryJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(cfg *config.Table) {
		cfg.Retention.Snapshots, cfg.Retention.FileGrace, cfg.SortBy = 1, 3*time.Second, []string{"id desc"}
	})
	r.append(2 * commitsPerPass)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Maintainer.Run(ctx, func() bool { return true }) })
	defer running.Wait()
	defer stop()
	require.Eventually(t, func() bool { return r.stored(".parquet") == 1 }, 2*time.Minute, 50*time.Millisecond)
	require.Len(t, r.meta().Snapshots(), 1)
	require.False(t, r.meta().SortOrder().IsUnsorted())
	r.exact()
}

func TestAnothersTableKeepsItsPast(t *testing.T) {
	r := newRig(t, func(cfg *config.Table) { cfg.Retention.Snapshots = 1 })
	must(r.table.Commit(t.Context(), nil, []table.Update{table.NewRemovePropertiesUpdate([]string{"ingest.created"})}))
	r.append(3)
	r.Expire(t.Context())
	report := r.Once(t.Context(), Options{})
	require.Empty(t, report.Error)
	require.Equal(t, []int64{1, 5}, []int64{report.After.DataFiles, report.After.Snapshots})
	require.Zero(t, report.MarkedFiles)
	require.Contains(t, report.Notes[0], "retention")

	r.cfg.Retention.Explicit = true
	report = r.Once(t.Context(), Options{})
	require.Equal(t, 4, report.ExpiredSnapshots)
	require.Positive(t, report.MarkedFiles)
	r.exact()
}

func TestAPassSaysWhenGCIsOff(t *testing.T) {
	for _, value := range []string{"false", "no"} {
		r := newRig(t, func(cfg *config.Table) {
			cfg.Retention.Snapshots, cfg.Properties = 1, map[string]string{table.GCEnabledKey: value}
		})
		r.append(1)
		report := r.Once(t.Context(), Options{})
		require.Empty(t, report.Error)
		require.Zero(t, report.ExpiredSnapshots)
		require.Equal(t, []string{"no snapshot expires and no file is deleted: the table has gc.enabled=false"}, report.Notes, value)
	}
}

func TestADryRunSaysWhatARunDoes(t *testing.T) {
	r := newRig(t, func(cfg *config.Table) { cfg.Retention.Snapshots = 2 })
	r.append(5)
	files := r.stored("")
	dry := r.Once(t.Context(), Options{DryRun: true})
	require.Equal(t, files, r.stored(""))
	require.Equal(t, 4, dry.ExpiredSnapshots)

	var read, planned int64
	report := r.Once(t.Context(), Options{Progress: func(n, of int64) { read, planned = n, of }})
	require.Empty(t, report.Error)
	require.Equal(t, dry.Rewrites, report.Rewrites)
	require.Equal(t, []int64{5, 5}, []int64{read, planned})
	require.Equal(t, r.now(), *report.After)
}

func TestAPassWithoutTheDaemonsRetentionCutsNothing(t *testing.T) {
	r := newRig(t, func(cfg *config.Table) { cfg.Retention.Explicit, cfg.Retention.Snapshots = true, 1000 })
	r.append(3)
	r.Expire(t.Context())
	r.cfg.Retention.Explicit, r.cfg.Retention.Snapshots = false, 1
	report := r.Once(t.Context(), Options{})
	require.Zero(t, report.ExpiredSnapshots+report.MarkedFiles)
	require.Contains(t, report.Notes[0], "snapshots: 1000")

	r.Expire(t.Context()) // now the daemon has none either
	require.Empty(t, r.Once(t.Context(), Options{}).Notes)
}

func TestTheTablesOwnRetentionComesBeforeTheDefaults(t *testing.T) {
	r := newRig(t, func(cfg *config.Table) {
		cfg.Retention.Snapshots = 1
		cfg.Properties = map[string]string{table.MaxSnapshotAgeMsKey: "86400000", table.MinSnapshotsToKeepKey: "2"}
	})
	r.append(3)
	r.Expire(t.Context())
	require.Len(t, r.meta().Snapshots(), 4)
	r.cfg.Retention.Limited = true
	r.Expire(t.Context())
	require.Len(t, r.meta().Snapshots(), 2)
}

func TestATightTargetMakesPassesRarer(t *testing.T) {
	for target, fired := range map[time.Duration]int{time.Second: 0, time.Minute: 1} {
		r := newRig(t, func(cfg *config.Table) { cfg.Checkpoint.Freshness = target })
		for range commitsPerPass {
			r.compactionDue.count()
		}
		require.Len(t, r.compactionDue.fired, fired)
	}
}
