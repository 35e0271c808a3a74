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
	"ingest/internal/testkit"
)

func TestBatchArrivesTwice(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		// With this, iceberg-go's own transactions would rebase the repeat.
		r.Update(table.NewSetPropertiesUpdate(iceberg.Properties{"commit.retry.num-retries": "5"}))
		a, b, batch := r.committer(), r.committer(), r.batch(0, 10)
		require.ErrorIs(r, a.Append(r.Context(), batch, batch), checkpoint.ErrStale)
		require.NoError(r, a.Append(r.Context(), batch))
		require.ErrorIs(r, a.Append(r.Context(), batch), checkpoint.ErrStale)
		require.ErrorIs(r, b.Append(r.Context(), batch), checkpoint.ErrStale)
		r.exact(10)
	})
}

func TestPausedProcessIsRefused(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.append(0, 40)
		a, held := r.committer(), r.batch(40, 60)
		r.append(40, 90)
		require.ErrorIs(r, a.Append(r.Context(), held), checkpoint.ErrStale)
		r.exact(90)
		require.EqualValues(r, 90, testkit.Must(Recover(a.Metadata()))[topic].Next(0))
		require.NoError(r, a.Append(r.Context(), r.batch(90, 95), r.batch(95, 100)))
		r.exact(100)
	})
}

func TestOutdatedViewRefusesNothingThatFits(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		a := r.committer()
		r.append(0, 10)
		require.NoError(r, a.Append(r.Context(), r.batch(10, 20)))
		r.exact(20)
	})
}

func TestEachCallFails(t *testing.T) {
	conflictAfter := func(_ context.Context, _ testkit.Op, call func() error) error {
		return errors.Join(call(), table.ErrCommitFailed)
	}
	eachVersion(t, func(r *fixture) {
		var next int64
		for _, op := range []string{"commit", "put manifest", "put manifest-list", "get", "load"} {
			for _, fault := range []testkit.Fault{testkit.FailBefore, testkit.FailAfter, conflictAfter} {
				c := r.intercept(op, fault)
				if op == "load" { // only a commit that has lost a race loads
					r.foreign(change{operation: table.OpAppend}, nil)
				}
				before := len(r.Meta().Snapshots())
				require.NoError(r, c.Append(r.Context(), r.batch(next, next+3)), op)
				next += 3
				r.exact(next)
				require.Len(r, r.Meta().Snapshots(), before+1, op)
				require.Equal(r, headID(r.Meta()), headID(c.Metadata()), op)
			}
		}
	})
}

func TestHiddenSuccessIsFoundBehindARivalsCommit(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		c := r.intercept("commit", func(ctx context.Context, op testkit.Op, call func() error) error {
			defer r.append(10, 20)
			return testkit.FailAfter(ctx, op, call)
		})
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		r.exact(20)
	})
}

func TestHeldRequestLandsDuringTheRetry(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		var held func() error
		c := r.intercept("commit",
			func(_ context.Context, _ testkit.Op, call func() error) error {
				held = call
				return testkit.ErrInjected
			},
			testkit.Before(func() { require.NoError(r, held()) }))
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		r.exact(10)
	})
}

func TestHeldRequestLandsAfterARestart(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		crash := func(batch checkpoint.Batch) (held func() error) {
			ctx, kill := context.WithCancel(r.Context())
			defer kill()
			c := r.intercept("commit", func(_ context.Context, _ testkit.Op, call func() error) error {
				held = call
				kill()
				return testkit.ErrInjected
			})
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

func TestTimeoutEndsAnAttempt(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	c := New(r.Meta(), Config{Table: r.Table, Timeout: 50 * time.Millisecond})
	r.Faults.Hold("commit")
	plan := func(context.Context, ice.Head) (change, error) { return change{operation: table.OpAppend}, nil }
	err := c.attempt(t.Context(), c.snapshotTransaction(newDraft(c.head), plan))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.False(t, isPermanent(err))
}

func TestRefusedBatchKeepsItsFiles(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	c, batch := r.committer(), r.batch(0, 10)
	r.append(0, 5)
	require.ErrorIs(t, c.Append(t.Context(), batch), checkpoint.ErrStale)
	_, err := os.Stat(strings.TrimPrefix(batch.Files[0].FilePath(), "file://"))
	require.NoError(t, err)
}

func TestBatchNeedsARangeButNoFile(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		require.ErrorContains(r, r.committer().Append(r.Context(), checkpoint.Batch{Files: r.files(0, 1)}), "needs a range")
		require.NoError(r, r.committer().Append(r.Context(), r.batchOf(0, 7, nil)))
		require.EqualValues(r, 7, r.offsets()[topic].Next(0))
		require.Empty(r, r.IDs())
	})
}

func TestAppendUnpositioned(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		rival, files := r.committer(), r.files(0, 2)
		require.NoError(r, r.intercept("commit", testkit.FailBefore, testkit.FailAfter).AppendUnpositioned(r.Context(), files))
		require.ErrorIs(r, rival.AppendUnpositioned(r.Context(), files), checkpoint.ErrStale)
		require.Equal(r, []int64{0, 1}, r.IDs())
	})
}

func TestMoveFencesBatchesAndOtherMoves(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.append(0, 10)
		from, batch := r.offsets(), r.batch(10, 20)
		require.NoError(r, r.move(topic, 10))
		require.Equal(r, "by hand", ice.Summary(r.Meta().CurrentSnapshot())[stored.KeyMove])
		require.ErrorIs(r, r.committer().Append(r.Context(), batch), checkpoint.ErrStale)
		require.ErrorIs(r, r.committer().Move(r.Context(), Move{From: from, To: from.Move(topic, "ID", nil)}), checkpoint.ErrStale)
		r.exact(10)
	})
}

func TestOtherTopicsAndTheWatermarkAreCarried(t *testing.T) {
	const watermark = "2026-01-02T03:04:05Z"
	eachVersion(t, func(r *fixture) {
		c := r.committer()
		require.NoError(r, r.move("clicks", 77))
		r.foreign(change{operation: table.OpAppend, state: streamState{offsets: r.offsets(), watermark: watermark}}, nil)
		r.foreign(change{operation: table.OpAppend}, nil)
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		r.compact(10)
		r.ExpireSnapshots()
		require.NoError(r, r.move(topic, 10))
		r.append(10, 20)
		got := testkit.Must(parseState(ice.Summary(r.Meta().CurrentSnapshot())))
		require.Equal(r, watermark, got.watermark)
		require.EqualValues(r, 77, got.offsets["clicks"].Next(0))
	})
}

func TestBranchRetentionSurvives(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.append(0, 1)
		r.Update(table.NewSetSnapshotRefUpdate(table.MainBranch, headID(r.Meta()), table.BranchRef, 1000, 2000, 3))
		r.append(1, 2)
		main := maps.Collect(r.Meta().Refs())[table.MainBranch]
		require.Equal(r, []int64{1000, 2000, 3}, []int64{orZero(main.MaxRefAgeMs), orZero(main.MaxSnapshotAgeMs), int64(orZero(main.MinSnapshotsToKeep))})
	})
}

func TestCommitToAnotherBranchUsesUpOurSequenceNumber(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		c := r.committer()
		side := testkit.Must(writeSnapshot(r.Context(), &r.strict().manifests, newDraft(ice.HeadOf(r.Meta())), change{operation: table.OpAppend, add: r.files(100, 105)}))
		r.Update(table.NewAddSnapshotUpdate(side), table.NewSetSnapshotRefUpdate("audit", side.SnapshotID, table.BranchRef, 0, 0, 0))
		require.NoError(r, c.Append(r.Context(), r.batch(0, 10)))
		require.Greater(r, r.Meta().CurrentSnapshot().SequenceNumber, side.SequenceNumber)
		r.exact(10)
	})
}

func TestAnotherWritersClockIsAhead(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.foreign(change{operation: table.OpAppend}, func(s *table.Snapshot) { s.TimestampMs += (5 * time.Minute).Milliseconds() })
		r.append(0, 10)
		r.append(10, 20)
		r.exact(20)
	})
}

func TestSummary(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		first, second := r.batch(0, 10), r.batch(10, 15)
		require.NoError(r, r.committer().Append(r.Context(), first))
		require.NoError(r, r.committer().Append(r.Context(), second))
		a, b := first.Files[0].FileSizeBytes(), second.Files[0].FileSizeBytes()
		require.Subset(r, ice.Summary(r.Meta().CurrentSnapshot()), iceberg.Properties{
			"added-data-files": "1", "added-records": "5", "added-files-size": fmt.Sprint(b),
			"total-data-files": "2", "total-records": "15", "total-files-size": fmt.Sprint(a + b),
			"total-delete-files": "0", "total-position-deletes": "0", "total-equality-deletes": "0",
		})

		r.foreign(change{operation: table.OpAppend}, func(s *table.Snapshot) { delete(s.Summary.Properties, "total-records") })
		r.append(15, 16)
		summary := ice.Summary(r.Meta().CurrentSnapshot())
		require.NotContains(r, summary, "total-records", "an unknown total must not start again from zero")
		require.Equal(r, "3", summary["total-data-files"])
	})
}

func TestABlankMetadataPathIsNone(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.Update(table.NewSetPropertiesUpdate(iceberg.Properties{table.WriteMetadataPathKey: ""}))
	require.Equal(t, r.Meta().Location()+"/metadata/m.avro", newDraft(ice.HeadOf(r.Meta())).locate("m.avro"))
}

func TestAlterRetriesALostRaceButNoOutage(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	setOwner := func(meta table.Metadata) ([]table.Requirement, []table.Update, error) {
		if meta.Properties()["owner"] != "" {
			return nil, nil, nil
		}
		return nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"owner": "shop"})}, nil
	}
	require.ErrorIs(t, r.intercept("commit", testkit.FailBefore).Alter(t.Context(), setOwner), testkit.ErrInjected)
	c := r.intercept("commit", testkit.Fail(table.ErrCommitFailed))
	require.NoError(t, c.Alter(t.Context(), setOwner))
	require.Equal(t, "shop", r.Meta().Properties()["owner"])
	require.NoError(t, c.Alter(t.Context(), setOwner))
	require.Len(t, r.Faults.Seen("commit"), 3, "nothing was left to change")
}
