package committer

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/internal/iceberg/stored"
)

func TestOutsideCompactionAndExpiry(t *testing.T) {
	for name, between := range map[string]func(*rig){
		"at once":            func(*rig) {},
		"after more commits": func(r *rig) { r.compact(20) },
		"parent link cleared": func(r *rig) {
			r.foreign(change{operation: table.OpReplace}, func(s *table.Snapshot) { s.ParentSnapshotID = nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *rig) {
				r.append(0, 10)
				r.append(10, 20)
				running := r.committer()
				r.compact(20)
				r.exact(20)
				between(r)
				r.expire()
				r.exact(20)
				require.NoError(r, running.Append(r.Context(), r.batch(20, 30)))
				r.exact(30)
			})
		})
	}
}

func TestRollback(t *testing.T) {
	eachVersion(t, func(r *rig) {
		at100 := r.append(0, 100)
		r.append(100, 300)
		running, buffered := r.committer(), r.batch(300, 310)
		r.update(setMain(at100))
		require.ErrorIs(r, running.Append(r.Context(), buffered), checkpoint.ErrStale)
		r.exact(100)
		require.NoError(r, running.Append(r.Context(), r.batch(100, 310)))
		r.exact(310)
	})
}

func TestUnsettledHistory(t *testing.T) {
	// Each leaves the rows [0, 10), while the table's properties say 20.
	rollBack := func(r *rig) {
		r.compact(10)
		r.expire()
		theirs := headID(r.meta())
		r.append(10, 20)
		r.update(setMain(theirs))
	}
	for name, disturb := range map[string]func(*rig){
		"rollback past all our snapshots": rollBack,
		"then expiry":                     func(r *rig) { rollBack(r); r.expire() },
		"then compaction and expiry":      func(r *rig) { rollBack(r); r.compact(10); r.expire() },
		"replace table": func(r *rig) {
			r.append(10, 20)
			r.update(table.NewRemoveSnapshotRefUpdate(table.MainBranch))
			r.foreign(change{operation: table.OpAppend, add: r.files(0, 10)}, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *rig) {
				r.append(0, 10)
				buffered := r.batch(20, 30)
				disturb(r)
				last, err := Recover(r.meta())
				require.ErrorIs(r, err, ErrUnsettled)
				require.EqualValues(r, 20, last[topic].Next(0))
				r.halts(r.committer().Append(r.Context(), buffered), "rolled back or replaced")

				require.NoError(r, r.move(topic, 10))
				r.append(10, 30)
				r.exact(30)
			})
		})
	}
}

func TestReplaceWithAnEmptyTable(t *testing.T) {
	eachVersion(t, func(r *rig) {
		r.append(0, 10)
		running, buffered := r.committer(), r.batch(10, 20)
		r.update(table.NewRemoveSnapshotRefUpdate(table.MainBranch))
		require.ErrorIs(r, running.Append(r.Context(), buffered), ErrUnsettled)
		require.NoError(r, r.move(topic, 0))
		r.append(0, 20)
		r.exact(20)
	})
}

func TestDropAndCreateAgain(t *testing.T) {
	eachVersion(t, func(r *rig) {
		running, buffered, long := r.committer(), r.batch(0, 10), iceberg.PrimitiveTypes.Int64
		db := must(sql.Open("sqlite", filepath.Join(r.dir, "catalog.db")))
		defer db.Close()
		must(db.Exec("DELETE FROM iceberg_tables"))
		must(r.table.Create(r.Context(), catalog.Definition{Schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "total", Type: long}, iceberg.NestedField{ID: 2, Name: "id", Type: long})}))
		r.halts(running.Append(r.Context(), buffered), "dropped and created again")
		r.halts(running.Refresh(r.Context()), "dropped and created again")
		require.Empty(r, r.meta().Snapshots())
		require.Empty(r, r.offsets())
	})
}

func TestTablesThatMustNotBeWritten(t *testing.T) {
	t.Run("v1", func(t *testing.T) {
		r := newRig(t, catalog.Definition{})
		v1 := must(table.NewMetadata(r.meta().CurrentSchema(), iceberg.UnpartitionedSpec, table.UnsortedSortOrder, r.dir, iceberg.Properties{"format-version": "1"}))
		_, err := Recover(v1)
		r.halts(err, "version 1")
		require.ErrorContains(t, err, "'format-version' = '2'")
	})
	for cause, spoil := range map[string]func(*rig){
		"encryption": func(r *rig) { r.update(table.NewSetPropertiesUpdate(iceberg.Properties{"encryption.key-id": "k"})) },
		"cannot be read": func(r *rig) {
			r.foreign(change{operation: table.OpAppend, notes: map[string]string{stored.KeyOffsets: "{"}}, nil)
		},
		"stored in version 2": func(r *rig) {
			r.foreign(change{operation: table.OpAppend, notes: map[string]string{stored.KeyOffsets: `{"v":2}`}}, nil)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, catalog.Definition{})
			batch := r.batch(0, 1)
			spoil(r)
			r.halts(r.committer().Append(t.Context(), batch), cause)
			r.halts(r.move(topic, 0), cause)
			require.Empty(t, r.ids())
		})
	}
}

// PyIceberg's expiry clears the link that would show a rollback. The row counts still do.
func TestRollbackBehindAClearedParentLink(t *testing.T) {
	for _, rolledBack := range []bool{false, true} {
		r := newRig(t, catalog.Definition{})
		first := r.append(0, 3)
		r.append(3, 6)
		if rolledBack {
			r.update(setMain(first))
		}
		r.foreign(change{operation: table.OpAppend, add: r.files(100, 101)}, func(s *table.Snapshot) { s.ParentSnapshotID = nil })
		r.expire()
		_, err := Recover(r.meta())
		require.Equal(t, rolledBack, err != nil)
		if rolledBack {
			require.ErrorIs(t, err, ErrUnsettled)
		}
	}
}
