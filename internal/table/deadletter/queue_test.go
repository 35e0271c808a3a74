package deadletter_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/internal/record"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/internal/testkit"
	"ingest/internal/testkit/committest"
	"ingest/internal/testkit/tabletest"
	"ingest/writer"
)

const (
	mainName    = "shop.orders"
	lettersName = "shop.orders_dlq"
)

// fixture is a catalog, and the queue of shop.orders in it.
type fixture struct {
	*testing.T
	catalog *tabletest.Catalog
	letters *tabletest.Table
	queue   *deadletter.Queue
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, catalog: tabletest.New(t)}
	f.letters, f.queue = f.catalog.Table(lettersName), f.newQueue()
	return f
}

// newQueue returns the queue of another process, or of this one after a restart.
func (f *fixture) newQueue() *deadletter.Queue {
	q := deadletter.NewQueue(mainName, func(name string) sink.Table { return f.catalog.Table(name) })
	q.Memory, q.Timeout = writer.NewBudget(64<<20).Account(), testkit.Patience
	f.Cleanup(func() { require.Zero(f, q.Memory.Used(), "memory is still counted") })
	return q
}

func recordAt(offset int64) *record.Record {
	return &record.Record{Topic: committest.Topic, Offset: offset, Timestamp: time.Unix(offset, 0).UTC(), Value: fmt.Append(nil, "bad ", offset)}
}

var notJSON = record.Reject{Reason: "invalid_json", Message: "not JSON"}

func letterOf(r *record.Record) deadletter.Letter {
	return deadletter.NewLetter(r, committest.TopicID, notJSON)
}

func lettersAt(offsets ...int64) (letters []deadletter.Letter) {
	for _, offset := range offsets {
		letters = append(letters, letterOf(recordAt(offset)))
	}
	return letters
}

func (f *fixture) store(letters ...deadletter.Letter) {
	f.Helper()
	require.NoError(f, f.queue.Commit(f.Context(), letters))
}

// holds demands that the dead-letter table has one row for each of these offsets, and no other.
func (f *fixture) holds(offsets ...int64) {
	f.Helper()
	var got []int64
	for _, row := range tabletest.Rows[struct {
		Offset int64 `json:"_kafka_offset"`
	}](f.letters) {
		got = append(got, row.Offset)
	}
	require.ElementsMatch(f, offsets, got)
}

func (f *fixture) halts(err error, cause string) {
	f.Helper()
	var halt *checkpoint.Halt
	require.ErrorAs(f, err, &halt)
	require.Contains(f, halt.Cause, cause)
}

func TestTheTableIsCreatedForTheFirstLetter(t *testing.T) {
	f := newFixture(t)
	f.store()
	require.False(t, f.letters.Exists())

	f.store(letterOf(&record.Record{
		Topic: "orders", Partition: 3, Offset: 7, Timestamp: time.UnixMilli(1500), Value: []byte{0xff},
		Headers: []record.Header{{Key: "a\xff", Value: []byte{}}, {Key: "b"}},
	}))
	row := tabletest.Rows[map[string]any](f.letters)[0]
	require.NotNil(t, row["_ingested_at"])
	delete(row, "_ingested_at")
	require.Equal(t, map[string]any{
		"_kafka_topic": "orders", "_kafka_topic_id": committest.TopicID, "_kafka_partition": 3.0, "_kafka_offset": 7.0,
		"_kafka_timestamp": "1970-01-01T00:00:01.5Z", "_kafka_key": nil,
		"_kafka_headers": []any{map[string]any{"key": "a\uFFFD", "value": ""}, map[string]any{"key": "b", "value": nil}},
		"value":          "/w==", "reason": "invalid_json", "error": "not JSON",
	}, row)
}

// Each catalog and store operation fails in turn, before and after its effect. The process then either tries again, or
// dies there and is started anew.
func TestALetterIsStoredOnceThroughEachFault(t *testing.T) {
	for name, c := range map[string]struct {
		stored []int64
		covers []string
	}{
		"new table":      {nil, []string{"create", "put data", "put manifest", "put manifest-list", "commit"}},
		"some are there": {[]int64{2}, []string{"open data", "get manifest-list", "commit"}},
	} {
		t.Run(name, func(t *testing.T) {
			prepare := func(t *testing.T) *fixture {
				f := newFixture(t)
				f.store(lettersAt(c.stored...)...)
				f.catalog = tabletest.Open(t, f.catalog.Dir) // which has seen no operation yet
				f.queue = f.newQueue()
				return f
			}
			clean := prepare(t)
			clean.store(lettersAt(1, 2, 3)...)
			for _, pattern := range c.covers {
				require.NotEmpty(t, clean.catalog.Faults.Seen(pattern), pattern)
			}
			count := map[string]int{}
			for _, op := range clean.catalog.Faults.Seen("") {
				count[op.String()]++
				n := count[op.String()]
				for when, fault := range map[string]testkit.Fault{"before": testkit.FailBefore, "after": testkit.FailAfter} {
					t.Run(fmt.Sprint(op, " ", n, " ", when), func(t *testing.T) {
						f := prepare(t)
						f.catalog.Faults.Nth(n, op.String(), fault)
						if err := f.queue.Commit(t.Context(), lettersAt(1, 2, 3)); err != nil {
							require.ErrorIs(t, err, testkit.ErrInjected)
							f.store(lettersAt(1, 2, 3)...)
						}
						f.holds(1, 2, 3)
					})
					t.Run(fmt.Sprint(op, " ", n, " crash ", when), func(t *testing.T) {
						f := prepare(t)
						ctx, kill := context.WithCancel(t.Context())
						restart := f.catalog.Faults.Crash(n, op.String(), fault, kill)
						require.Error(t, f.queue.Commit(ctx, lettersAt(1, 2, 3)))
						restart()
						f.queue = f.newQueue()
						f.store(lettersAt(1, 2, 3, 4)...)
						f.holds(1, 2, 3, 4)
					})
				}
			}
		})
	}
}

func TestARivalStoresSomeOfTheLettersFirst(t *testing.T) {
	f := newFixture(t)
	f.store(lettersAt(1)...)
	f.catalog.Faults.Next("commit", testkit.Before(func() { require.NoError(t, f.newQueue().Commit(t.Context(), lettersAt(2, 3))) }))
	f.store(lettersAt(3, 4)...)
	f.holds(1, 2, 3, 4)
}

func TestACommitThatLandsLateIsRefused(t *testing.T) {
	f := newFixture(t)
	var land func() error
	ctx, kill := context.WithCancel(t.Context())
	f.catalog.Faults.Next("commit", func(_ context.Context, _ testkit.Op, call func() error) error {
		land = call
		kill()
		return testkit.ErrInjected
	})
	require.Error(t, f.queue.Commit(ctx, lettersAt(1)))
	f.store(lettersAt(1)...)
	require.Error(t, land())
	f.holds(1)
}

func TestOnlyTheSameRecordIsSkipped(t *testing.T) {
	f := newFixture(t)
	f.store(lettersAt(5, 9)...)
	f.store(lettersAt(2, 7, 9)...) // as when a new config rejects records that were good
	f.holds(2, 5, 7, 9)

	otherPartition, otherTopic := recordAt(5), recordAt(5)
	otherPartition.Partition, otherTopic.Topic = 1, "other"
	for range 2 {
		f.store(letterOf(otherPartition), letterOf(otherTopic), deadletter.NewLetter(recordAt(5), "made anew", notJSON))
		f.holds(2, 5, 5, 5, 5, 7, 9)
	}
}

func TestLettersThatARollbackRemovedAreStoredAgain(t *testing.T) {
	f := newFixture(t)
	f.store(lettersAt(1)...)
	first := f.letters.SnapshotID()
	f.store(lettersAt(2)...)
	f.letters.RollBack(first)
	f.store(lettersAt(1, 2)...)
	f.holds(1, 2)
}

func TestRisingOffsetsNeedNoReadOfTheRows(t *testing.T) {
	f := newFixture(t)
	for offset := range int64(3) {
		f.store(lettersAt(offset)...)
	}
	require.Empty(t, f.catalog.Faults.Seen("fs"))
	f.holds(0, 1, 2)
}

func TestATableOfThatNameMustHaveTheColumns(t *testing.T) {
	f := newFixture(t)
	f.catalog.Create(lettersName, catalog.Definition{})
	f.halts(f.queue.Commit(t.Context(), lettersAt(1)), "shop.orders_dlq is not a dead-letter table")
	_, err := f.queue.Pending(t.Context(), nil)
	f.halts(err, "shop.orders_dlq is not a dead-letter table")
}

func TestAUsersColumnStaysNull(t *testing.T) {
	f := newFixture(t)
	f.store(lettersAt(1)...)
	meta := f.letters.Meta()
	note := iceberg.NestedField{ID: meta.LastColumnID() + 1, Name: "note", Type: iceberg.StringType{}}
	testkit.Must(f.letters.Evolve(t.Context(), meta, iceberg.NewSchema(0, slices.Insert(meta.CurrentSchema().Fields(), 0, note)...)))
	f.store(lettersAt(2)...)
	f.holds(1, 2)
	require.Equal(t, []struct{ Note *string }{{}, {}}, tabletest.Rows[struct{ Note *string }](f.letters))
}
