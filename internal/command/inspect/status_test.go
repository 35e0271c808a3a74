package inspect

import (
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
	"ingest/internal/table/deadletter"
)

// status takes the freshness, which follows the clock, out of the result. It must be the age of oldest.
func (f *fixture) status(oldest time.Time) Status {
	least := time.Since(oldest).Seconds()
	got := StatusOf(f.t.Context(), f.Services, f.only())
	require.True(f.t, least <= *got.Freshness && *got.Freshness <= time.Since(oldest).Seconds(), "the freshness is %g", *got.Freshness)
	got.Freshness = nil
	return got
}

func TestStatusBeforeAndAfterARun(t *testing.T) {
	f := newFixture(t)
	f.with("schema: {id: long}")
	f.send(0, `{"id":1}`, `{"id":2}`, `not JSON`)
	f.send(1, `{"id":3}`)
	require.Equal(t, Status{Table: name, Lag: new(int64(4))}, f.status(minute(0)))

	require.NoError(t, f.run())
	require.Equal(t, new(0.0), StatusOf(t.Context(), f.Services, f.only()).Freshness)
	f.send(1, `{"id":4}`, `{"id":5}`)
	meta, files, bytes := f.table.Meta(), f.table.Files(iceberg.ManifestContentData), int64(0)
	for _, file := range files {
		bytes += file.FileSizeBytes()
	}
	require.Equal(t, Status{
		Table: name, Exists: true, Lag: new(int64(2)), Watermark: new(minute(2)),
		Rows: new(int64(3)), Files: new(int64(len(files))), Bytes: &bytes, DeadLetters: new(int64(1)),
		Snapshots: len(meta.Snapshots()), LastCommit: new(time.UnixMilli(meta.CurrentSnapshot().TimestampMs).UTC()),
		Group: &Group{Name: "ingest.shop.orders", Members: []health.MemberReport{}},
	}, f.status(minute(4)))
}

func TestStatusDoesNotCountReplacedRows(t *testing.T) {
	f := newFixture(t)
	f.with("mode: upsert, key: id")
	for range 2 {
		f.send(0, `{"id":1}`, `{"id":2}`)
		require.NoError(t, f.run())
	}
	require.Equal(t, new(int64(2)), StatusOf(t.Context(), f.Services, f.only()).Rows)
}

func TestStatusTellsAHaltFromAnError(t *testing.T) {
	f := filled(t)
	f.lose()
	require.Equal(t, Problems{Halt: lossHalt}, f.status(minute(6)).Problems)

	f.cfg.Tables[0].Topics = []string{"missing"}
	got := StatusOf(t.Context(), f.Services, f.only())
	require.Equal(t, Problems{Error: `no such topic "missing": create it, or correct its name`}, got.Problems)
	require.Equal(t, []*int64{new(int64(4)), nil}, []*int64{got.Rows, got.Lag})
}

func TestLettersAreGroupedByCause(t *testing.T) {
	f := newFixture(t)
	require.Equal(t, Letters{Table: name, Causes: deadletter.Causes{}}, LettersOf(t.Context(), f.Catalog, name))

	f.with("schema: {id: long}")
	f.send(0, `{"id":1}`, `{"id":"two"}`, `{"id":`, `{"id":"four"}`)
	require.NoError(t, f.run())
	require.Equal(t, Letters{Table: name, Count: 3, Causes: deadletter.Causes{
		{
			Reason: "type_mismatch", Field: "id", Count: 2, First: minute(1), Last: minute(3),
			Example: deadletter.Example{Topic: "orders", Offset: 3, Error: `field "id": got "four", expected long`, Value: `{"id":"four"}`},
		},
		{
			Reason: "invalid_json", Count: 1, First: minute(2), Last: minute(2),
			Example: deadletter.Example{Topic: "orders", Offset: 2, Error: `the JSON ends too early, after {"id":`, Value: `{"id":`},
		},
	}}, LettersOf(t.Context(), f.Catalog, name))
}
