package committer

import (
	"context"
	"fmt"
	"log/slog"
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
	"ingest/internal/testkit/tabletest"
)

const topic = "orders"

// fixture is a table with a position. Each row's id is its record's offset.
type fixture struct {
	testing.TB
	*tabletest.Table
	dir string
}

func eachVersion(t *testing.T, test func(*fixture)) {
	tabletest.EachVersion(t, func(t *testing.T, version int) { test(newFixture(t, catalog.Definition{FormatVersion: version})) })
}

// newFixture creates the table, and starts it at offset 0.
func newFixture(t testing.TB, def catalog.Definition) *fixture {
	cat := tabletest.New(t)
	r := &fixture{t, cat.Create("shop.orders", def), cat.Dir}
	require.NoError(t, r.move(topic, 0))
	return r
}

func (r *fixture) offsets() checkpoint.Offsets { return testkit.Must(Recover(r.Meta())) }
func (r *fixture) committer() *Committer       { return r.through(r.Table.Table) }

func (r *fixture) through(t Table) *Committer {
	return New(r.Meta(), Config{Table: t})
}

// strict returns a Committer that must never have a reason to warn.
func (r *fixture) strict() *Committer {
	return New(r.Meta(), Config{Table: r.Table.Table, Log: slog.New(slog.NewTextHandler(r, nil))})
}

func (r *fixture) Write(line []byte) (int, error) {
	r.Fatalf("unexpected log: %s", line)
	return len(line), nil
}

func (r *fixture) move(name string, next int64) error {
	from, _ := Recover(r.Meta())
	to := from.Move(name, "ID", map[int32]checkpoint.Position{0: {Next: next, Epoch: checkpoint.NoEpoch}})
	return r.committer().Move(r.Context(), Move{From: from, To: to, Reason: "by hand"})
}

// files stores the rows [from, to), each with the further JSON members given.
func (r *fixture) files(from, to int64, members ...string) []iceberg.DataFile {
	return r.WriteFiles(tabletest.IDRows(from, to, members...)...)
}

func (r *fixture) batchOf(from, to int64, files []iceberg.DataFile) checkpoint.Batch {
	return checkpoint.Batch{Files: files, Ranges: []checkpoint.Range{{
		Topic: topic, TopicID: "ID", Generation: r.offsets()[topic].Generation, Base: from, End: checkpoint.Position{Next: to},
	}}}
}

func (r *fixture) batch(from, to int64, members ...string) checkpoint.Batch {
	return r.batchOf(from, to, r.files(from, to, members...))
}

// append commits the records [from, to) and returns the snapshot's ID.
func (r *fixture) append(from, to int64, members ...string) int64 {
	r.Helper()
	c := r.strict()
	require.NoError(r, c.Append(r.Context(), r.batch(from, to, members...)))
	return headID(c.Metadata())
}

// apply commits any change, carrying the offsets on.
func (r *fixture) apply(next change) error {
	c := r.strict()
	return c.send(r.Context(), c.snapshotTransaction(newDraft(c.head), func(_ context.Context, head ice.Head) (_ change, err error) {
		next.state, err = recoverState(head)
		return next, err
	}))
}

func headID(meta table.Metadata) int64 { return ice.HeadOf(meta).ID() }

func setMain(id int64) table.Update {
	return table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0)
}

// foreign commits a change as an engine would that knows nothing of offsets.
func (r *fixture) foreign(next change, edit func(*table.Snapshot)) {
	r.Helper()
	snapshot := testkit.Must(writeSnapshot(r.Context(), &r.strict().manifests, newDraft(ice.HeadOf(r.Meta())), next))
	delete(snapshot.Summary.Properties, stored.KeyCommitID)
	if edit != nil {
		edit(snapshot)
	}
	r.Update(table.NewAddSnapshotUpdate(snapshot), setMain(snapshot.SnapshotID))
}

// compact has another engine rewrite the table, which holds the rows [0, rows).
func (r *fixture) compact(rows int64) {
	var old []iceberg.DataFile
	for _, entry := range r.entries() {
		old = append(old, entry.DataFile())
	}
	r.foreign(change{operation: table.OpReplace, add: r.files(0, rows), remove: old}, nil)
}

func (r *fixture) manifests() []iceberg.ManifestFile {
	return testkit.Must(r.Meta().CurrentSnapshot().Manifests(testkit.Must(r.Table.Table.FS(r.Context()))))
}

// entries returns the live entries by path.
func (r *fixture) entries() map[string]iceberg.ManifestEntry {
	r.Helper()
	out := map[string]iceberg.ManifestEntry{}
	for _, m := range r.manifests() {
		for entry, err := range m.Entries(testkit.Must(r.Table.Table.FS(r.Context())), true) {
			require.NoError(r, err)
			require.Nil(r, out[entry.DataFile().FilePath()], "a file is live twice")
			require.GreaterOrEqual(r, entry.SequenceNum(), m.MinSequenceNum())
			out[entry.DataFile().FilePath()] = entry
		}
	}
	return out
}

// exact demands one row for each offset below next, and the position next.
func (r *fixture) exact(next int64) {
	r.Helper()
	want := make([]int64, next)
	for i := range want {
		want[i] = int64(i)
	}
	require.Equal(r, want, r.IDs())
	require.Equal(r, next, r.offsets()[topic].Next(0))
	require.Equal(r, fmt.Sprint(next), ice.Summary(r.Meta().CurrentSnapshot())["total-records"])
}

func (r *fixture) halts(err error, cause string) {
	r.Helper()
	var halt *checkpoint.Halt
	require.ErrorAs(r, err, &halt)
	require.Contains(r, halt.Cause, cause)
}

// intercept returns a Committer whose next operations that match pattern go to faults, one each.
func (r *fixture) intercept(pattern string, faults ...testkit.Fault) *Committer {
	r.Faults.Next(pattern, faults...)
	return New(r.Meta(), Config{Timeout: time.Minute, Table: r.Table})
}
