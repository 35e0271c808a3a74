// Package committest fills a table as ingest would from a topic with one partition, but without a broker.
package committest

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
)

// The topic that a Table is fed from.
const (
	Topic   = "t"
	TopicID = "ID"
)

// Table is a table that has a position in Topic. No fault applies to the methods that this package adds.
type Table struct {
	*tabletest.Table
	t testing.TB
}

// Start gives a new table the position 0.
func Start(t testing.TB, table *tabletest.Table) *Table {
	started := &Table{table, t}
	started.Move(0)
	return started
}

// Committer returns a new Committer that no fault applies to.
func (t *Table) Committer() *committer.Committer {
	return committer.New(t.Meta(), committer.Config{Table: t.Table.Table})
}

// Offsets returns the committed offsets.
func (t *Table) Offsets() checkpoint.Offsets { return testkit.Must(committer.Recover(t.Meta())) }

// Next returns the offset that the table reads next.
func (t *Table) Next() int64 { return t.Offsets()[Topic].Next(0) }

// Move sets the position, as `ingest offsets set` does.
func (t *Table) Move(next int64) {
	t.t.Helper()
	from := t.Offsets()
	to := from.Move(Topic, TopicID, map[int32]checkpoint.Position{0: {Next: next, Epoch: checkpoint.NoEpoch}})
	require.NoError(t.t, t.Committer().Move(t.t.Context(), committer.Move{From: from, To: to}))
}

// Batch returns a batch of files that covers the offsets [from, to).
func (t *Table) Batch(from, to int64, files ...iceberg.DataFile) checkpoint.Batch {
	return checkpoint.Batch{Files: files, Ranges: []checkpoint.Range{{
		Topic: Topic, TopicID: TopicID, Generation: t.Offsets()[Topic].Generation, Base: from, End: checkpoint.Position{Next: to},
	}}}
}

// Append commits JSON objects in one snapshot, as the topic's next records.
func (t *Table) Append(rows ...string) {
	t.t.Helper()
	next := t.Next()
	require.NoError(t.t, t.Committer().Append(t.t.Context(), t.Batch(next, next+int64(len(rows)), t.WriteFiles(rows...)...)))
}
