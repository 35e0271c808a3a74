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
	"ingest/internal/testkit"
)

func TestOutsideCompactionAndExpiry(t *testing.T) {
	for name, between := range map[string]func(*fixture){
		"at once":            func(*fixture) {},
		"after more commits": func(r *fixture) { r.compact(20) },
		"parent link cleared": func(r *fixture) {
			r.foreign(change{operation: table.OpReplace}, func(s *table.Snapshot) { s.ParentSnapshotID = nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *fixture) {
				r.append(0, 10)
				r.append(10, 20)
				running := r.committer()
				r.compact(20)
				r.exact(20)
				between(r)
				r.ExpireSnapshots()
				r.exact(20)
				require.NoError(r, running.Append(r.Context(), r.batch(20, 30)))
				r.exact(30)
			})
		})
	}
}

func TestRollback(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		at100 := r.append(0, 100)
		r.append(100, 300)
		running, buffered := r.committer(), r.batch(300, 310)
		r.RollBack(at100)
		require.ErrorIs(r, running.Append(r.Context(), buffered), checkpoint.ErrStale)
		r.exact(100)
		require.NoError(r, running.Append(r.Context(), r.batch(100, 310)))
		r.exact(310)
	})
}

func TestUnsettledHistory(t *testing.T) {
	// Each leaves the rows [0, 10), while the table's properties say 20.
	rollBack := func(r *fixture) {
		r.compact(10)
		r.ExpireSnapshots()
		theirs := headID(r.Meta())
		r.append(10, 20)
		r.RollBack(theirs)
	}
	for name, disturb := range map[string]func(*fixture){
		"rollback past all our snapshots": rollBack,
		"then expiry":                     func(r *fixture) { rollBack(r); r.ExpireSnapshots() },
		"then compaction and expiry":      func(r *fixture) { rollBack(r); r.compact(10); r.ExpireSnapshots() },
		"replace table": func(r *fixture) {
			r.append(10, 20)
			r.Update(table.NewRemoveSnapshotRefUpdate(table.MainBranch))
			r.foreign(change{operation: table.OpAppend, add: r.files(0, 10)}, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *fixture) {
				r.append(0, 10)
				buffered := r.batch(20, 30)
				disturb(r)
				last, err := Recover(r.Meta())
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
	eachVersion(t, func(r *fixture) {
		r.append(0, 10)
		running, buffered := r.committer(), r.batch(10, 20)
		r.Update(table.NewRemoveSnapshotRefUpdate(table.MainBranch))
		require.ErrorIs(r, running.Append(r.Context(), buffered), ErrUnsettled)
		require.NoError(r, r.move(topic, 0))
		r.append(0, 20)
		r.exact(20)
	})
}

func TestDropAndCreateAgain(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		running, buffered, long := r.committer(), r.batch(0, 10), iceberg.PrimitiveTypes.Int64
		db := testkit.Must(sql.Open("sqlite", filepath.Join(r.dir, "catalog.db")))
		defer db.Close()
		testkit.Must(db.Exec("DELETE FROM iceberg_tables"))
		testkit.Must(r.Table.Table.Create(r.Context(), catalog.Definition{Schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "total", Type: long}, iceberg.NestedField{ID: 2, Name: "id", Type: long})}))
		r.halts(running.Append(r.Context(), buffered), "dropped and created again")
		r.halts(running.Refresh(r.Context()), "dropped and created again")
		require.Empty(r, r.Meta().Snapshots())
		require.Empty(r, r.offsets())
	})
}

func TestTablesThatMustNotBeWritten(t *testing.T) {
	t.Run("v1", func(t *testing.T) {
		r := newFixture(t, catalog.Definition{})
		v1 := testkit.Must(table.NewMetadata(r.Meta().CurrentSchema(), iceberg.UnpartitionedSpec, table.UnsortedSortOrder, r.dir, iceberg.Properties{"format-version": "1"}))
		_, err := Recover(v1)
		r.halts(err, "version 1")
		require.ErrorContains(t, err, "'format-version' = '2'")
	})
	for cause, spoil := range map[string]func(*fixture){
		"encryption": func(r *fixture) { r.Update(table.NewSetPropertiesUpdate(iceberg.Properties{"encryption.key-id": "k"})) },
		"cannot be read": func(r *fixture) {
			r.foreign(change{operation: table.OpAppend, notes: map[string]string{stored.KeyOffsets: "{"}}, nil)
		},
		"stored in version 2": func(r *fixture) {
			r.foreign(change{operation: table.OpAppend, notes: map[string]string{stored.KeyOffsets: `{"v":2}`}}, nil)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newFixture(t, catalog.Definition{})
			batch := r.batch(0, 1)
			spoil(r)
			r.halts(r.committer().Append(t.Context(), batch), cause)
			r.halts(r.move(topic, 0), cause)
			require.Empty(t, r.IDs())
		})
	}
}

// PyIceberg's expiry clears the link that would show a rollback. The row counts still do.
func TestRollbackBehindAClearedParentLink(t *testing.T) {
	for _, rolledBack := range []bool{false, true} {
		r := newFixture(t, catalog.Definition{})
		first := r.append(0, 3)
		r.append(3, 6)
		if rolledBack {
			r.RollBack(first)
		}
		r.foreign(change{operation: table.OpAppend, add: r.files(100, 101)}, func(s *table.Snapshot) { s.ParentSnapshotID = nil })
		r.ExpireSnapshots()
		_, err := Recover(r.Meta())
		require.Equal(t, rolledBack, err != nil)
		if rolledBack {
			require.ErrorIs(t, err, ErrUnsettled)
		}
	}
}
