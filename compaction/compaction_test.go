package compaction

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/testkit"
)

const (
	data    = iceberg.ManifestContentData
	deleted = iceberg.ManifestContentDeletes
)

func span(from, to int64, without ...int64) (ids []int64) {
	for id := from; id < to; id++ {
		if !slices.Contains(without, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestAnAppendWinsTheRace(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.append(3)
		r.append(3)
		result := r.race(func() { r.append(2) })
		require.Equal(r, []Rewrite{{Reason: smallFiles, Files: 2, Rows: 6, Bytes: result.Rewrites[0].Bytes}}, result.Rewrites)
		var contents [][]int64
		for _, f := range r.Files(data) {
			contents = append(contents, r.stored(f))
		}
		require.ElementsMatch(r, [][]int64{span(0, 6), {6, 7}}, contents)
		require.Equal(r, table.OpReplace, r.Meta().CurrentSnapshot().Summary.Operation)
		require.Contains(r, r.Meta().CurrentSnapshot().Summary.Properties["ingest.offsets"], `"next":[8]`)
	})
}

var deleters = map[string]func(*fixture, ...int64){
	"position":        func(r *fixture, ids ...int64) { r.deleteByPosition(false, ids...) },
	"shared position": func(r *fixture, ids ...int64) { r.deleteByPosition(true, ids...) },
	"equality":        (*fixture).deleteByEquality,
}

func TestARowDeletedDuringARewriteStaysDeleted(t *testing.T) {
	for name, remove := range deleters {
		for _, sortBy := range [][]string{nil, {"id desc"}} {
			t.Run(name, func(t *testing.T) {
				eachVersion(t, func(r *fixture) {
					if sortBy != nil {
						r.sortBy(sortBy)
					}
					r.append(5)
					r.append(5)
					remove(r, 1, 6)
					result := r.race(func() { remove(r, 3, 9) }, func() { remove(r, 0) })
					require.Len(r, result.Rewrites, 1)
					require.Equal(r, span(0, 10, 0, 1, 3, 6, 9), r.ids())
					// The first rewrite was committed, not made again.
					require.Len(r, r.Files(data), 1)
					require.ElementsMatch(r, span(0, 10, 1, 6), r.stored(r.Files(data)[0]))

					r.compact()
					require.Equal(r, span(0, 10, 0, 1, 3, 6, 9), r.ids())
					require.Empty(r, r.Files(deleted))
				})
			})
		}
	}
}

func TestARewriteOutlastsAnInputThatIsEmptied(t *testing.T) {
	for _, sortBy := range [][]string{nil, {"id desc"}} {
		eachVersion(t, func(r *fixture) {
			if sortBy != nil {
				r.sortBy(sortBy)
			}
			r.append(3)
			emptied := r.Files(data)
			r.append(4)
			r.append(4)
			r.deleteByPosition(false, 1)
			result := r.race(func() {
				testkit.Must(r.Committer().Replace(r.Context(), func(context.Context, table.Metadata, []iceberg.ManifestEntry) (committer.Replacement, error) {
					return committer.Replacement{Remove: append(r.Files(deleted), emptied...)}, nil
				}))
			})
			require.Equal(r, 3, result.Rewrites[0].Files, "the first rewrite was committed")
			require.Equal(r, span(3, 11), r.ids())
		})
	}
}

func TestADeleteIsRolledBackDuringARewrite(t *testing.T) {
	for name, remove := range deleters {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *fixture) {
				r.append(3)
				r.append(3)
				before := r.SnapshotID()
				remove(r, 1, 4)
				r.race(func() { r.RollBack(before) })
				require.Equal(r, span(0, 6), r.ids())
				require.Len(r, r.Files(data), 1, "it planned again")
			})
		})
	}
}

func TestADeleteFileSharedWithAnotherFileStays(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(100)
	r.append(2)
	r.deleteByPosition(true, 7, 100)
	result := testkit.Must(New(r.config(Steady, nil)).Run(t.Context()))
	require.Len(t, result.Rewrites, 1)
	require.Equal(t, 1, result.Rewrites[0].Files)
	require.Len(t, r.Files(deleted), 1)
	require.Equal(t, span(0, 102, 7, 100), r.ids())
}

func TestDeadDeleteFilesGoWithoutARewrite(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.deleteByEquality(0) // older than all rows
	r.append(2)
	require.Empty(t, r.compact().Rewrites)
	require.Empty(t, r.Files(deleted))
	require.Equal(t, span(0, 2), r.ids())
}

func TestTwoCompactorsCommitOnce(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.append(3)
		r.append(3)
		require.Empty(r, r.race(func() { r.compact() }).Rewrites)
		require.Equal(r, span(0, 6), r.ids())
		require.Len(r, r.Meta().Snapshots(), 4)
	})
}

func TestALostAnswerIsASuccess(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(3)
	r.append(3)
	result := testkit.Must(New(r.config(Full, func(_ context.Context, op testkit.Op, call func() error) error {
		if err := call(); err != nil || op.Verb != "commit" {
			return err
		}
		return errors.New("504 gateway timeout")
	})).Run(t.Context()))
	require.Len(t, result.Rewrites, 1)
	require.Equal(t, span(0, 6), r.ids())
}

func TestFilesStayInTheirSpec(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.append(4)
		r.append(4)
		spec := iceberg.NewPartitionSpecID(1, iceberg.PartitionField{SourceIDs: []int{2}, FieldID: 1000, Name: "parity", Transform: iceberg.IdentityTransform{}})
		r.Update(table.NewAddPartitionSpecUpdate(&spec, false), table.NewSetDefaultSpecUpdate(-1))
		r.append(4)
		r.append(4)
		cfg := r.config(Full, nil)
		cfg.CommitEvery = time.Hour
		planned, before := testkit.Must(New(cfg).Plan(r.Context())), len(r.Meta().Snapshots())
		require.Equal(r, planned, testkit.Must(New(cfg).Run(r.Context())))
		var partitions []string
		for _, rewrite := range planned.Rewrites {
			partitions = append(partitions, rewrite.Partition)
		}
		require.Equal(r, []string{"", "parity=0", "parity=1"}, partitions)
		require.Len(r, r.Meta().Snapshots(), before+1)
		require.Len(r, r.Files(data), 3)
		require.Equal(r, []int64{1, 3, 5, 7, 9, 11, 13, 15}, r.ids(table.WithRowFilter(iceberg.EqualTo(iceberg.Reference("parity"), int32(1)))))
	})
}

func TestSortOrderIsRecorded(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(3)
	r.append(3)
	for _, c := range []struct {
		by   []string
		id   int
		want []int64
	}{{[]string{"parity", "id desc"}, 1, []int64{4, 2, 0, 5, 3, 1}}, {[]string{"id"}, 2, span(0, 6)}, {[]string{"parity", "id desc"}, 1, []int64{4, 2, 0, 5, 3, 1}}} {
		r.sortBy(c.by)
		r.compact()
		require.Len(t, r.Files(data), 1)
		require.Equal(t, c.want, r.stored(r.Files(data)[0]))
		require.Equal(t, &c.id, r.Files(data)[0].SortOrderID())
		require.Empty(t, r.compact().Rewrites)
	}
}

func TestRowIDsThatComeDuringARewriteAreKept(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(3)
	r.append(3)
	r.Update(table.NewUpgradeFormatVersionUpdate(3))
	var want map[int64]int64
	r.race(func() {
		r.append(1)
		want = r.scan(table.WithRowLineage())["_row_id"]
	})
	require.Len(t, r.Files(data), 2)
	require.Len(t, want, 7)
	require.Equal(t, want, r.scan(table.WithRowLineage())["_row_id"])
}

func TestAnOldRewriteIsRefused(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(3)
	r.append(3)
	cfg := r.config(Full, nil)
	cfg.Committer = committer.New(r.Meta(), committer.Config{Table: r.Table, FileGrace: time.Nanosecond})
	_, err := New(cfg).Run(t.Context())
	require.ErrorIs(t, err, checkpoint.ErrStale)
	require.ErrorContains(t, err, "file_grace")
	require.Len(t, r.Files(data), 2)
}

func TestAFileThatIsListedTwiceIsLeftAlone(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(3)
	twice := r.Files(data)
	r.append(3)
	r.append(3)
	result := r.race(func() { require.NoError(t, r.Committer().AppendUnpositioned(t.Context(), twice)) })
	require.Contains(t, result.Notes[0], twice[0].FilePath())
	var contents [][]int64
	for _, f := range r.Files(data) {
		contents = append(contents, r.stored(f))
	}
	require.ElementsMatch(t, [][]int64{span(0, 3), span(0, 3), span(3, 9)}, contents)
}

func TestALastingFailureEndsThePass(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(3)
	r.append(3)
	forbidden := errors.New("403 forbidden")
	_, err := New(r.config(Full, func(_ context.Context, op testkit.Op, call func() error) error {
		if op.Verb == "commit" {
			r.append(1) // a busy table must not hide it
			return forbidden
		}
		return call()
	})).Run(t.Context())
	require.ErrorIs(t, err, forbidden)
}

func TestADamagedFileStopsOnlyItself(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(2)
	r.append(2)
	r.append(4)
	victim := r.Files(data)[0].FilePath()
	whole := testkit.Must(r.Get(t.Context(), victim))
	require.NoError(t, r.Put(t.Context(), victim, whole[:len(whole)/2]))
	result, err := New(r.config(Full, nil)).Run(t.Context())
	require.ErrorContains(t, err, victim)
	require.Len(t, result.Rewrites, 1)
	require.NoError(t, r.Put(t.Context(), victim, whole))
	require.Equal(t, span(0, 8), r.ids())
}

func TestAnotherEnginesManifestsAreMerged(t *testing.T) {
	r := newFixture(t, catalog.Definition{Properties: map[string]string{table.ManifestMergeEnabledKey: "false"}})
	for range 40 {
		r.append(1)
	}
	r.Update(table.NewRemovePropertiesUpdate([]string{table.ManifestMergeEnabledKey}))
	cfg := r.config(Scheduled, nil)
	cfg.TargetFileSize = 1 // so that no file is small
	require.Empty(t, testkit.Must(New(cfg).Run(t.Context())).Rewrites)
	require.Len(t, testkit.Must(r.Meta().CurrentSnapshot().Manifests(testkit.Must(r.FS(t.Context())))), 2)
	require.Equal(t, span(0, 40), r.ids())
}

// A retry that did all its work again would lose to a busy daemon for ever.
func TestARetryDoesNotRewriteManifestsAgain(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	for range 10 {
		r.append(1)
	}
	var stores []int
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	count := make(chan struct{}, 100)
	testkit.Must(New(r.config(Full, func(_ context.Context, op testkit.Op, call func() error) error {
		if op.Verb != "commit" {
			count <- struct{}{}
		} else if stores = append(stores, len(count)); len(stores) < 3 {
			r.append(1)
		}
		return call()
	})).Run(ctx))
	require.Equal(t, []int{2, 2}, []int{stores[1] - stores[0], stores[2] - stores[1]}, "the new file's manifest, and the list")
	require.Equal(t, span(0, 12), r.ids())
}
