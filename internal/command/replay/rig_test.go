package replay

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/iceberg/scan"
	"ingest/internal/kafka/source"
	"ingest/internal/stream"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/internal/table/tablewriter"
	"ingest/writer"
)

const (
	name = "plant.pumps"
	// Under strict, a record with a level in words is bad. Under lenient it is good.
	strict  = "schema: {id: long, level: long}"
	lenient = "drop: [level]"
)

var errKilled = errors.New("killed")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a broker and a catalog. Its table has no Kafka columns, so only receipts can prevent a double.
type rig struct {
	*testing.T
	dir      string
	producer *kgo.Client
	kafka    *source.Cluster
	catalog  *catalog.Catalog
	columns  string
	// beforeCommit runs before each commit to a table, and may fail it.
	beforeCommit func(table string) error
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	broker := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "pumps")))
	t.Cleanup(broker.Close)
	r := &rig{T: t, dir: t.TempDir(), columns: "[]"}
	r.producer = must(kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.DefaultProduceTopic("pumps")))
	t.Cleanup(r.producer.Close)
	r.kafka = must(source.Connect(config.Kafka{Brokers: broker.ListenAddrs(), Group: "ingest", SessionTimeout: 10 * time.Second}))
	t.Cleanup(r.kafka.Close)
	r.catalog = must(catalog.Open(t.Context(), catalog.Config{Warehouse: r.dir}))
	t.Cleanup(func() { _ = r.catalog.Close() })
	return r
}

func (r *rig) send(values ...string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, kgo.StringRecord(value))
	}
	require.NoError(r, r.producer.ProduceSync(r.Context(), records...).FirstErr())
}

// expire takes the records before an offset out of Kafka.
func (r *rig) expire(offset int64) {
	var before kadm.Offsets
	before.AddOffset("pumps", 0, offset, -1)
	must(kadm.NewClient(r.producer).DeleteRecords(r.Context(), before))
}

func good(id int) string    { return fmt.Sprintf(`{"id":%d,"level":1}`, id) }
func fixable(id int) string { return fmt.Sprintf(`{"id":%d,"level":"high"}`, id) }

const hopeless = `{"id":"none"}`

func (r *rig) settings(text string) config.Table {
	text = fmt.Sprintf("kafka: {brokers: [x]}\ntables: [{name: %s, topics: pumps, kafka_columns: %s, %s}]", name, r.columns, text)
	return must(config.Parse("", []byte(text), nil)).Tables[0]
}

type hooked struct {
	sink.Table
	before func() error
}

func (h hooked) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error) {
	if err := h.before(); err != nil {
		return nil, errors.Join(err, &checkpoint.Halt{}) // so that nothing tries again
	}
	return h.Table.Commit(ctx, reqs, updates)
}

func (r *rig) open(name string) sink.Table {
	return hooked{r.catalog.Table(name), func() error {
		if r.beforeCommit == nil {
			return nil
		}
		return r.beforeCommit(name)
	}}
}

// once runs something just before the next commit to a table.
func (r *rig) once(table string, do func() error) {
	r.beforeCommit = func(name string) error {
		if name != table {
			return nil
		}
		r.beforeCommit = nil
		return do()
	}
}

func (r *rig) log() *slog.Logger { return slog.New(slog.NewTextHandler(r.Output(), nil)) }

func (r *rig) tryIngest(settings string) error {
	return stream.New(stream.Config{Kafka: r.kafka, UntilCaughtUp: true, Config: tablewriter.Config{
		Table: r.settings(settings), Open: r.open, Memory: writer.NewBudget(64 << 20).Account(), Log: r.log(),
		StateDir: filepath.Join(r.dir, "state"), IndexMemory: writer.NewBudget(64 << 20).Account(),
	}}).Run(r.Context(), r.Context(), stream.Member{InstanceID: "a", Leave: true})
}

func (r *rig) ingest(settings string) { r.Helper(); require.NoError(r, r.tryIngest(settings)) }

func (r *rig) tryReplay(settings string) (Outcome, error) {
	budget := writer.NewBudget(64 << 20)
	return Run(r.Context(), r.kafka, tablewriter.Config{
		Table: r.settings(settings), Open: r.open, Memory: budget.Account(), Log: r.log(),
		StateDir: filepath.Join(r.dir, "state"), IndexMemory: budget.Account(),
	})
}

func (r *rig) replay(settings string) Outcome {
	r.Helper()
	out, err := r.tryReplay(settings)
	require.NoError(r, err)
	return out
}

func (r *rig) meta(name string) table.Metadata { return must(r.catalog.Table(name).Load(r.Context())) }

func (r *rig) head() int64 { return r.meta(name).CurrentSnapshot().SnapshotID }

func (r *rig) scan(name string) string {
	var text bytes.Buffer
	meta := r.meta(name)
	require.NoError(r, scan.WriteJSON(&text, meta.CurrentSchema(), scan.Rows(r.Context(), meta, must(r.catalog.Table(name).FS(r.Context())), 0)))
	return text.String()
}

// holds demands exactly these rows, and so many letters without a receipt.
func (r *rig) holds(letters int64, ids ...int) {
	r.Helper()
	var got []int
	for line := range strings.Lines(r.scan(name)) {
		var row struct{ ID int }
		require.NoError(r, json.Unmarshal([]byte(line), &row))
		got = append(got, row.ID)
	}
	require.ElementsMatch(r, ids, got)
	require.Equal(r, letters, must(must(deadletter.NewQueue(name, r.open).Pending(r.Context(), r.meta(name))).Count(r.Context())))
}

func (r *rig) alter(updates ...table.Update) {
	must(r.catalog.Table(name).Commit(r.Context(), nil, updates))
}

func (r *rig) rollBack(id int64) {
	r.alter(table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0))
}

// buryOurSnapshots commits as another engine would, and expires all other snapshots.
func (r *rig) buryOurSnapshots() {
	meta := r.meta(name)
	var old []int64
	for _, s := range meta.Snapshots() {
		old = append(old, s.SnapshotID)
	}
	next := *meta.CurrentSnapshot()
	next.ParentSnapshotID, next.SnapshotID, next.SequenceNumber = new(next.SnapshotID), next.SnapshotID^1, meta.LastSequenceNumber()+1
	next.TimestampMs = max(time.Now().UnixMilli(), meta.LastUpdatedMillis())
	next.Summary = &table.Summary{Operation: table.OpReplace, Properties: map[string]string{"total-records": next.Summary.Properties["total-records"]}}
	r.alter(table.NewAddSnapshotUpdate(&next), table.NewSetSnapshotRefUpdate(table.MainBranch, next.SnapshotID, table.BranchRef, 0, 0, 0))
	r.alter(table.NewRemoveSnapshotsUpdate(old, false))
	require.Len(r, r.meta(name).Snapshots(), 1)
}

func (r *rig) rewind(to int64) {
	from := must(committer.Recover(r.meta(name)))
	moved := from.Move("pumps", from["pumps"].ID, map[int32]checkpoint.Position{0: {Next: to, Epoch: checkpoint.NoEpoch}})
	require.NoError(r, committer.New(r.meta(name), committer.Config{Table: r.catalog.Table(name)}).Move(r.Context(), committer.Move{From: from, To: moved}))
}

func (r *rig) dropTable(name string) {
	db := must(sql.Open("sqlite", filepath.Join(r.dir, "catalog.db")+"?_pragma=busy_timeout(60000)"))
	defer db.Close()
	must(db.Exec("DELETE FROM iceberg_tables WHERE table_namespace || '.' || table_name = ?", name))
}

// withLetters gives the table row 0, and letters for 1, a hopeless record and 2.
func withLetters(t *testing.T) *rig {
	r := newRig(t)
	r.send(good(0), fixable(1), hopeless, fixable(2))
	r.ingest(strict)
	r.holds(3, 0)
	return r
}
