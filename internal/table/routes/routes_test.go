package routes

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/table/mapping"
	"ingest/internal/table/sink"
	"ingest/internal/table/tablewriter"
	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
	"ingest/writer"
)

func entry() config.Table {
	cfg := config.Default().Defaults
	cfg.Name, cfg.RouteTemplate, cfg.Route, cfg.MaxTables = "events.ingest_routes", "events.{route}", "type", 2
	return cfg
}

// at returns offsets in partition 0 of the topic events with that ID.
func at(id string, next int64) checkpoint.Offsets {
	return checkpoint.Offsets{"events": {ID: id, Positions: map[int32]checkpoint.Position{0: {Next: next, Epoch: checkpoint.NoEpoch}}}}
}

func note(route string, first, next int64) Note {
	return Note{Route: route, Table: "events." + route, Topic: "events", TopicID: "one", First: first, Next: next}
}

func TestEffectivePosition(t *testing.T) {
	x := &Index{Offsets: at("one", 2000)}
	x.Add(note("a", 10, 20))
	x.Add(note("a", 1000, 1001))
	x.Add(note("a", 1003, 1005))
	for own, want := range map[int64]int64{0: 10, 15: 15, 20: 1000, 500: 1000, 1001: 1003, 1004: 1004, 1005: 2000, 3000: 3000} {
		assert.Equal(t, want, x.Effective("a", at("one", own))["events"].Next(0), "from %d", own)
		assert.Equal(t, want < 2000, x.Behind("a", at("one", own)), "from %d", own)
	}
	assert.Equal(t, at("one", 10), x.Effective("a", nil))
	assert.Equal(t, at("one", 2000), x.Effective("b", at("one", 5)))

	back := x.At(at("one", 15))
	assert.Equal(t, at("one", 15), back.Effective("a", at("one", 15)))
	assert.Equal(t, at("one", 20), back.Effective("a", at("one", 20)), "what the router has yet to read again proves nothing")
}

func TestATableFollowsItsRouterToANewTopicOnlyWithAllOfTheOld(t *testing.T) {
	x := &Index{Offsets: at("two", 7)}
	x.Add(note("a", 10, 20))
	assert.Equal(t, at("two", 7), x.Effective("a", at("one", 20)))
	assert.Equal(t, at("one", 19), x.Effective("a", at("one", 19)))
	assert.Equal(t, at("three", 5), x.Effective("a", at("three", 5)), "it may have left the router's topic first")
}

func TestNoRecordIsPassedOver(t *testing.T) {
	random := testkit.SteeredRand(1, nil)
	for range 50 {
		x, offset := &Index{}, int64(0)
		var offsets []int64
		for range 40 {
			offset += 1 + random.Int64N(1<<random.IntN(8))
			offsets = append(offsets, offset)
			require.Less(t, len(x.Add(note("a", offset, offset+1)).Idle), 9)
		}
		x.Offsets = at("one", offset+5)
		for own := range offset + 1 {
			i, _ := slices.BinarySearch(offsets, own)
			got := x.Effective("a", at("one", own))["events"].Next(0)
			require.True(t, own <= got && got <= offsets[i], "from %d to %d, past %d", own, got, offsets[i])
		}
	}
}

func TestAdmit(t *testing.T) {
	x := &Index{}
	reason := func(value string) string { _, reason, _ := x.Admit(entry(), value); return reason }
	x.Add(note("a", 0, 1))
	assert.Equal(t, []string{"", "", BadRoute, BadRoute}, []string{reason("a"), reason("b"), reason("A"), reason("")})
	_, _, taken := x.Admit(entry(), "A")
	assert.ErrorContains(t, taken, Property, "only the table's own route leads to it")
	x.Add(Note{Route: "b", Table: "events.b"})
	assert.Equal(t, []string{"", TooManyTables}, []string{reason("b"), reason("c")})
}

func TestNotesAreReadAsTheyWereWritten(t *testing.T) {
	ctx, cat, cfg := t.Context(), tabletest.New(t), Config(entry())
	missing, meta, err := Load(ctx, cat.Table(cfg.Name))
	require.NoError(t, err)
	require.True(t, meta == nil && len(missing.Values()) == 0)

	f := testkit.Must(mapping.NewFormat(cfg, nil))
	meta = testkit.Must(cat.Table(cfg.Name).Create(ctx, testkit.Must(mapping.Define(ctx, cfg, f, nil))))
	budget := writer.NewBudget(64 << 20)
	w := tablewriter.New(tablewriter.Config{
		Table: cfg, Open: func(name string) sink.Table { return cat.Table(name) }, Log: testkit.Logger(t),
		Memory: budget.Account(), IndexMemory: budget.Account(), StateDir: testkit.Dir(t),
	}, f, meta, tablewriter.Hooks{})
	defer w.Close()
	const far = 1<<62 + 1
	require.NoError(t, w.SetLayout(meta))
	require.NoError(t, w.Committer.Move(ctx, committer.Move{To: at("one", 0), Reason: "start"}))

	want := &Index{}
	var records []*record.Record
	for _, n := range []Note{note("a", 1, 2), note("__debezium_unavailable_value", 2, 3), note("a", far-1, far), {Route: "b", Created: true}} {
		records = append(records, &record.Record{Value: testkit.Must(json.Marshal(want.Add(n)))})
	}
	changes := testkit.Must(w.Layout().Decoder.Decode(ctx, records))
	require.Empty(t, changes.Rejects)
	batch := w.NewBatch()
	defer batch.Release()
	require.NoError(t, batch.Extend([]checkpoint.Range{{Topic: "events", TopicID: "one", End: at("one", far)["events"].Positions[0]}}))
	require.NoError(t, batch.Add(ctx, w.Layout(), changes))
	require.NoError(t, batch.Close(ctx))
	testkit.Must(w.Commit(ctx, []tablewriter.Sealed{batch.Sealed}, at("one", 0), false))

	got, _, err := Load(ctx, cat.Table(cfg.Name))
	require.NoError(t, err)
	assert.Equal(t, want.Values(), got.Values())
	for _, value := range want.Values() {
		assert.Equal(t, want.Notes(value), got.Notes(value))
	}
	assert.True(t, got.Created("b"))
	assert.Equal(t, int64(far), got.Offsets["events"].Next(0))

	_, _, err = Load(ctx, cat.Create("events.other", catalog.Definition{}))
	assert.ErrorContains(t, err, "has no column route")
}
