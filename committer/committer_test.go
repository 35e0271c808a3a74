package committer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/stored"
)

func TestBatchArrivesTwice(t *testing.T) {
	eachVersion(t, func(r *rig) {
		// With this, iceberg-go's own transactions would rebase the repeat.
		r.update(table.NewSetPropertiesUpdate(iceberg.Properties{"commit.retry.num-retries": "5"}))
		a, b, batch := r.committer(), r.committer(), r.batch(0, 10)
		require.ErrorIs(r, a.Append(r.Context(), batch, batch), checkpoint.ErrStale)
		require.NoError(r, a.Append(r.Context(), batch))
		require.ErrorIs(r, a.Append(r.Context(), batch), checkpoint.ErrStale)
		require.ErrorIs(r, b.Append(r.Context(), batch), checkpoint.ErrStale)
		r.exact(10)
	})
}

func TestPausedProcessIsRefused(t *testing.T) {
	eachVersion(t, func(r *rig) {
		r.append(0, 40)
		a, held := r.committer(), r.batch(40, 60)
		r.append(40, 90)
		require.ErrorIs(r, a.Append(r.Context(), held), checkpoint.ErrStale)
		r.exact(90)
		require.EqualValues(r, 90, must(Recover(a.Metadata()))[topic].Next(0))
		require.NoError(r, a.Append(r.Context(), r.batch(90, 95), r.batch(95, 100)))
		r.exact(100)
	})
}

func TestOutdatedViewRefusesNothingThatFits(t *testing.T) {
	eachVersion(t, func(r *rig) {
		a := r.committer()
		r.append(0, 10)
		require.NoError(r, a.Append(r.Context(), r.batch(10, 20)))
		r.exact(20)
	})
}

func TestEachCallFails(t *testing.T) {
	conflictAfter := func(call func() error) error { return errors.Join(call(), table.ErrCommitFailed) }
	eachVersion(t, func(r *rig) {
		var next int64
		for _, op := range []string{"commit", "put manifest", "put list", "get", "load"} {
			for _, fault := range []func(func() error) error{failBefore, failAfter, conflictAfter} {
				c := r.intercept(op, fault)
				if op == "load" { // only a commit that has lost a race loads
					r.foreign(change{operation: table.OpAppend}, nil)
				}
				before := len(r.meta().Snapshots())
				require.NoError(r, c.Append(r.Context(), r.batch(next, next+3)), op)
				next += 3
				r.exact(next)
				require.Len(r, r.meta().Snapshots(), before+1, op)
				require.Equal(r, headID(r.meta()), headID(c.Metadata()), op)
			}
		}
	})
}

func TestHiddenSuccessIsFoundBehindARivalsCommit(t *testing.T) {
	eachVersion(t, func(r *rig) {
		c := r.intercept("commit", func(call func() error) error {
			defer r.append(10, 20)
			return failAfter(call)
		})
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		r.exact(20)
	})
}

func TestHeldRequestLandsDuringTheRetry(t *testing.T) {
	eachVersion(t, func(r *rig) {
		var held func() error
		c := r.intercept("commit",
			func(call func() error) error { held = call; return errInjected },
			func(call func() error) error { require.NoError(r, held()); return call() })
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		r.exact(10)
	})
}

func TestHeldRequestLandsAfterARestart(t *testing.T) {
	eachVersion(t, func(r *rig) {
		crash := func(batch checkpoint.Batch) (held func() error) {
			ctx, kill := context.WithCancel(r.Context())
			defer kill()
			c := r.intercept("commit", func(call func() error) error { held = call; kill(); return errInjected })
			require.ErrorIs(r, c.Append(ctx, batch), context.Canceled)
			return held
		}
		held := crash(r.batch(0, 10))
		restarted, again := r.committer(), r.batch(0, 15)
		require.NoError(r, held())
		require.ErrorIs(r, restarted.Append(r.Context(), again), checkpoint.ErrStale)
		r.exact(10)

		held = crash(r.batch(10, 20))
		r.append(10, 25)
		require.ErrorIs(r, held(), table.ErrCommitFailed)
		r.exact(25)
	})
}

// hanging never answers a commit.
type hanging struct{ Table }

func (hanging) Commit(ctx context.Context, _ []table.Requirement, _ []table.Update) (table.Metadata, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestTimeoutEndsAnAttempt(t *testing.T) {
	r := newRig(t, catalog.Definition{})
	c := New(r.meta(), Config{Table: hanging{r.table}, Timeout: 50 * time.Millisecond})
	err := c.attempt(t.Context(), newDraft(c.meta), func(context.Context, table.Metadata) (change, error) { return change{operation: table.OpAppend}, nil })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.False(t, isPermanent(err))
}

func TestRefusedBatchKeepsItsFiles(t *testing.T) {
	r := newRig(t, catalog.Definition{})
	c, batch := r.committer(), r.batch(0, 10)
	r.append(0, 5)
	require.ErrorIs(t, c.Append(t.Context(), batch), checkpoint.ErrStale)
	_, err := os.Stat(strings.TrimPrefix(batch.Files[0].FilePath(), "file://"))
	require.NoError(t, err)
}

func TestBatchNeedsARangeButNoFile(t *testing.T) {
	eachVersion(t, func(r *rig) {
		require.ErrorContains(r, r.committer().Append(r.Context(), checkpoint.Batch{Files: r.files(0, 1)}), "needs a range")
		require.NoError(r, r.committer().Append(r.Context(), r.batchOf(0, 7, nil)))
		require.EqualValues(r, 7, r.offsets()[topic].Next(0))
		require.Empty(r, r.ids())
	})
}

func TestAppendUnpositioned(t *testing.T) {
	eachVersion(t, func(r *rig) {
		rival, files := r.committer(), r.files(0, 2)
		require.NoError(r, r.intercept("commit", failBefore, failAfter).AppendUnpositioned(r.Context(), files))
		require.ErrorIs(r, rival.AppendUnpositioned(r.Context(), files), checkpoint.ErrStale)
		require.Equal(r, []int64{0, 1}, r.ids())
	})
}

func TestMoveFencesBatchesAndOtherMoves(t *testing.T) {
	eachVersion(t, func(r *rig) {
		r.append(0, 10)
		from, batch := r.offsets(), r.batch(10, 20)
		require.NoError(r, r.move(topic, 10))
		require.Equal(r, "by hand", ice.Summary(r.meta().CurrentSnapshot())[stored.KeyMove])
		require.ErrorIs(r, r.committer().Append(r.Context(), batch), checkpoint.ErrStale)
		require.ErrorIs(r, r.committer().Move(r.Context(), Move{From: from, To: from.Move(topic, "ID", nil)}), checkpoint.ErrStale)
		r.exact(10)
	})
}

func TestOtherTopicsAndTheWatermarkAreCarried(t *testing.T) {
	const watermark = "2026-01-02T03:04:05Z"
	eachVersion(t, func(r *rig) {
		c := r.committer()
		require.NoError(r, r.move("clicks", 77))
		r.foreign(change{operation: table.OpAppend, state: streamState{offsets: r.offsets(), watermark: watermark}}, nil)
		r.foreign(change{operation: table.OpAppend}, nil)
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		r.compact(10)
		r.expire()
		require.NoError(r, r.move(topic, 10))
		r.append(10, 20)
		got := must(parseState(ice.Summary(r.meta().CurrentSnapshot())))
		require.Equal(r, watermark, got.watermark)
		require.EqualValues(r, 77, got.offsets["clicks"].Next(0))
	})
}

func TestBranchRetentionSurvives(t *testing.T) {
	eachVersion(t, func(r *rig) {
		r.append(0, 1)
		r.update(table.NewSetSnapshotRefUpdate(table.MainBranch, headID(r.meta()), table.BranchRef, 1000, 2000, 3))
		r.append(1, 2)
		main := maps.Collect(r.meta().Refs())[table.MainBranch]
		require.Equal(r, []int64{1000, 2000, 3}, []int64{orZero(main.MaxRefAgeMs), orZero(main.MaxSnapshotAgeMs), int64(orZero(main.MinSnapshotsToKeep))})
	})
}

func TestCommitToAnotherBranchUsesUpOurSequenceNumber(t *testing.T) {
	eachVersion(t, func(r *rig) {
		c := r.committer()
		side := must(writeSnapshot(r.Context(), &r.strict().manifests, newDraft(r.meta()), change{operation: table.OpAppend, add: r.files(100, 105)}))
		r.update(table.NewAddSnapshotUpdate(side), table.NewSetSnapshotRefUpdate("audit", side.SnapshotID, table.BranchRef, 0, 0, 0))
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		require.Greater(r, r.meta().CurrentSnapshot().SequenceNumber, side.SequenceNumber)
		r.exact(10)
	})
}

func TestAnotherWritersClockIsAhead(t *testing.T) {
	eachVersion(t, func(r *rig) {
		r.foreign(change{operation: table.OpAppend}, func(s *table.Snapshot) { s.TimestampMs += (5 * time.Minute).Milliseconds() })
		r.append(0, 10)
		r.append(10, 20)
		r.exact(20)
	})
}

func TestSummary(t *testing.T) {
	eachVersion(t, func(r *rig) {
		first, second := r.batch(0, 10), r.batch(10, 15)
		require.NoError(r, r.committer().Append(r.Context(), first))
		require.NoError(r, r.committer().Append(r.Context(), second))
		a, b := first.Files[0].FileSizeBytes(), second.Files[0].FileSizeBytes()
		require.Subset(r, ice.Summary(r.meta().CurrentSnapshot()), iceberg.Properties{
			"added-data-files": "1", "added-records": "5", "added-files-size": fmt.Sprint(b),
			"total-data-files": "2", "total-records": "15", "total-files-size": fmt.Sprint(a + b),
			"total-delete-files": "0", "total-position-deletes": "0", "total-equality-deletes": "0",
		})

		r.foreign(change{operation: table.OpAppend}, func(s *table.Snapshot) { delete(s.Summary.Properties, "total-records") })
		r.append(15, 16)
		summary := ice.Summary(r.meta().CurrentSnapshot())
		require.NotContains(r, summary, "total-records", "an unknown total must not start again from zero")
		require.Equal(r, "3", summary["total-data-files"])
	})
}

func TestABlankMetadataPathIsNone(t *testing.T) {
	r := newRig(t, catalog.Definition{})
	r.update(table.NewSetPropertiesUpdate(iceberg.Properties{table.WriteMetadataPathKey: ""}))
	require.Equal(t, r.meta().Location()+"/metadata/m.avro", newDraft(r.meta()).stage("m.avro", nil).location)
}
