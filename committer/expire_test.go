package committer

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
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

// paperTable is metadata alone. Snapshot n is made n minutes after start.
type paperTable struct {
	meta  table.Metadata
	start time.Time
}

func newPaperTable(ours int) *paperTable {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
	p := &paperTable{testkit.Must(table.NewMetadata(schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "paper", nil)), time.Now()}
	for range ours {
		p.grow(true)
	}
	return p
}

// update skips the builder's checks of times, by making each change the table's first.
func (p *paperTable) update(updates ...table.Update) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(testkit.Must(json.Marshal(p.meta)), &fields); err != nil {
		panic(err)
	}
	delete(fields, "snapshot-log")
	fields["last-updated-ms"] = json.RawMessage("1")
	p.meta = testkit.Must(table.UpdateTableMetadata(testkit.Must(table.ParseMetadataBytes(testkit.Must(json.Marshal(fields)))), updates, ""))
}

func (p *paperTable) minute(n int64) time.Time { return p.start.Add(time.Duration(n) * time.Minute) }

// stage adds a snapshot that is on no branch.
func (p *paperTable) stage(parent int64, summary iceberg.Properties) *table.Snapshot {
	id := p.meta.LastSequenceNumber() + 1
	s := &table.Snapshot{SnapshotID: id, SequenceNumber: id, TimestampMs: p.minute(id).UnixMilli(), ManifestList: "list", Summary: &table.Summary{Operation: table.OpAppend, Properties: summary}}
	if parent > 0 {
		s.ParentSnapshotID = &parent
	}
	p.update(table.NewAddSnapshotUpdate(s))
	return s
}

// grow adds a snapshot to main: ours, or another engine's.
func (p *paperTable) grow(ours bool) {
	summary := iceberg.Properties{}
	if ours {
		summary[stored.KeyOffsets] = checkpoint.Offsets{}.Move(topic, "ID", map[int32]checkpoint.Position{0: {Next: p.meta.LastSequenceNumber()}}).String()
	}
	s := p.stage(headID(p.meta), summary)
	p.update(setMain(s.SnapshotID), table.NewSetPropertiesUpdate(propertyCopy(s)))
}

func tagOn(id int64) table.Update {
	return table.NewSetSnapshotRefUpdate("audit", id, table.TagRef, 0, 0, 0)
}

func TestExpired(t *testing.T) {
	const minute = 60_000
	ref := func(name string, id int64, kind table.RefType, refAge, age int64, least int) func(*paperTable) {
		return func(p *paperTable) { p.update(table.NewSetSnapshotRefUpdate(name, id, kind, refAge, age, least)) }
	}
	with := func(key, value string, then func(*paperTable)) func(*paperTable) {
		return func(p *paperTable) { p.update(table.NewSetPropertiesUpdate(iceberg.Properties{key: value})); then(p) }
	}
	plain, one := func(*paperTable) {}, Retention{Snapshots: 1, Age: time.Second}
	// Each table starts with snapshots 1 to 6, and is judged at minute 10.
	for name, c := range map[string]struct {
		Retention
		edit func(*paperTable)
		want []int64
	}{
		"no limits":          {Retention{}, plain, nil},
		"by count":           {Retention{Snapshots: 4, Age: time.Hour}, plain, []int64{1, 2}},
		"by age":             {Retention{Snapshots: 5, Age: 6 * time.Minute}, plain, []int64{1, 2, 3}},
		"the head stays":     {one, plain, []int64{1, 2, 3, 4, 5}},
		"back to offsets":    {one, func(p *paperTable) { p.grow(false); p.grow(false) }, []int64{1, 2, 3, 4, 5}},
		"gc is off":          {one, with(table.GCEnabledKey, "False", plain), nil},
		"tag":                {one, ref("t", 3, table.TagRef, 7*minute, 0, 0), []int64{1, 2, 4, 5}},
		"old tag":            {one, ref("t", 3, table.TagRef, 6*minute, 0, 0), []int64{1, 2, 3, 4, 5}},
		"old by default":     {one, with(table.MaxRefAgeMsKey, "1", ref("t", 3, table.TagRef, 0, 0, 0)), []int64{1, 2, 3, 4, 5}},
		"branch's count":     {one, ref("b", 4, table.BranchRef, 0, 0, 2), []int64{1, 2, 5}},
		"branch's age":       {one, ref("b", 4, table.BranchRef, 0, 8*minute, 0), []int64{1, 5}},
		"branch's default":   {one, with(table.MinSnapshotsToKeepKey, "3", ref("b", 4, table.BranchRef, 0, 0, 0)), []int64{1}},
		"main's default":     {one, with(table.MinSnapshotsToKeepKey, "3", plain), []int64{1, 2, 3}},
		"main's count":       {one, ref("main", 6, table.BranchRef, 1, 0, 3), []int64{1, 2, 3}},
		"main's age":         {one, ref("main", 6, table.BranchRef, 0, 7*minute, 0), []int64{1, 2}},
		"rolled back by age": {Retention{Snapshots: 1, Age: 5 * time.Minute}, ref("main", 2, table.BranchRef, 0, 0, 0), []int64{1, 3, 4}},
		"staged by age":      {Retention{Snapshots: 1, Age: time.Hour}, func(p *paperTable) { p.stage(6, nil) }, []int64{1, 2, 3, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPaperTable(6)
			c.edit(p)
			require.Equal(t, c.want, c.Expired(p.meta, p.minute(10)))
		})
	}
}

func TestExpiryNeverChangesRecovery(t *testing.T) {
	unsettled, fromCopy := 0, 0
	for seed := range uint64(60) {
		random, p := rand.New(rand.NewPCG(seed, 0)), newPaperTable(1)
		for range 16 {
			snapshots := p.meta.Snapshots()
			some := snapshots[random.IntN(len(snapshots))].SnapshotID
			switch n := random.IntN(10); {
			case n < 6:
				p.grow(n < 2)
			case n == 6:
				p.update(setMain(some))
			case n == 7:
				p.update(tagOn(some))
			case some != headID(p.meta): // another engine's expiry
				p.update(table.NewRemoveSnapshotsUpdate([]int64{some}, false))
			}
			want, wantErr := Recover(p.meta)
			if wantErr != nil {
				unsettled++
			} else if _, found := ice.HeadOf(p.meta).Checkpoint(); !found {
				fromCopy++
			}
			after := *p
			r := Retention{Snapshots: random.IntN(3), Age: time.Duration(random.IntN(5)) * time.Minute}
			after.update(table.NewRemoveSnapshotsUpdate(r.Expired(p.meta, p.minute(p.meta.LastSequenceNumber())), false))
			got, err := Recover(after.meta)
			require.Equal(t, wantErr, err, "seed %d", seed)
			require.Equal(t, want, got, "seed %d", seed)
			if random.IntN(4) == 0 {
				*p = after
			}
		}
	}
	require.Positive(t, unsettled)
	require.Positive(t, fromCopy)
}

func TestExpireTouchesOnlyMetadata(t *testing.T) {
	r := newFixture(t, catalog.Definition{Properties: map[string]string{table.MetadataPreviousVersionsMaxKey: "3"}})
	first := r.append(0, 1)
	r.Update(
		table.NewSetStatisticsUpdate(table.StatisticsFile{SnapshotID: first, StatisticsPath: "s", BlobMetadata: []table.BlobMetadata{}}),
		table.NewSetPartitionStatisticsUpdate(table.PartitionStatisticsFile{SnapshotID: first, StatisticsPath: "p"}),
		table.NewSetSnapshotRefUpdate("brief", first, table.TagRef, 1, 0, 0))
	c, list := r.strict(), r.Meta().CurrentSnapshot().ManifestList
	for i := range int64(3) {
		r.append(i+1, i+2)
	}
	require.Equal(t, 3, testkit.Must(c.Expire(t.Context(), Retention{Snapshots: 2})))
	meta := r.Meta()
	require.Len(t, meta.Snapshots(), 2)
	require.Len(t, slices.Collect(meta.SnapshotLogs()), 2)
	require.Len(t, slices.Collect(meta.PreviousFiles()), 3)
	require.Len(t, maps.Collect(meta.Refs()), 1)
	require.Empty(t, slices.Collect(meta.Statistics()))
	require.Empty(t, slices.Collect(meta.PartitionStatistics()))
	testkit.Must(r.Table.Table.Get(t.Context(), list))
	r.exact(4)

	require.Zero(t, testkit.Must(c.Expire(t.Context(), Retention{Snapshots: 2})))
	require.Same(t, meta, r.Meta(), "nothing expired, yet there was a commit")
}

func TestExpireRaces(t *testing.T) {
	before := func(event func(*fixture, int64)) func(*fixture, int64) testkit.Fault {
		return func(r *fixture, old int64) testkit.Fault { return testkit.Before(func() { event(r, old) }) }
	}
	for name, c := range map[string]struct {
		fault   func(r *fixture, old int64) testkit.Fault
		expired int
		kept    bool
	}{
		"tag": {before(func(r *fixture, old int64) { r.Update(tagOn(old)) }), 1, true},
		"branch": {before(func(r *fixture, old int64) {
			r.Update(table.NewSetSnapshotRefUpdate("b", old, table.BranchRef, 0, 0, 0))
		}), 0, true},
		"rollback": {before(func(r *fixture, old int64) { r.RollBack(old) }), 1, true},
		"gc off": {before(func(r *fixture, _ int64) {
			r.Update(table.NewSetPropertiesUpdate(iceberg.Properties{table.GCEnabledKey: "false"}))
		}), 0, true},
		"an append is no conflict": {before(func(r *fixture, _ int64) { r.append(2, 3) }), 2, false},
		"lost race":                {func(*fixture, int64) testkit.Fault { return testkit.Fail(table.ErrCommitFailed) }, 2, false},
		"hidden success":           {func(*fixture, int64) testkit.Fault { return testkit.FailAfter }, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, catalog.Definition{})
			old := r.append(0, 1)
			r.append(1, 2)
			racing := r.intercept("commit", c.fault(r, old))
			require.Equal(t, c.expired, testkit.Must(racing.Expire(t.Context(), Retention{Snapshots: 1})))
			require.Equal(t, c.kept, r.Meta().SnapshotByID(old) != nil)
		})
	}
}

func TestExpireReportsAnOutage(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	r.append(0, 1)
	for _, op := range []string{"load", "commit"} {
		_, err := r.intercept(op, testkit.FailBefore).Expire(t.Context(), Retention{Snapshots: 1})
		require.ErrorIs(t, err, testkit.ErrInjected)
	}
}

// overTheWire keeps the requirements as a REST server would get them.
type overTheWire struct {
	Table
	sent *[]byte
}

func (o overTheWire) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error) {
	*o.sent = testkit.Must(json.Marshal(reqs))
	return o.Table.Commit(ctx, reqs, updates)
}

func TestExpireAssertsEveryRefToAServer(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	tagged := r.append(0, 1)
	r.Update(tagOn(tagged))
	head := r.append(1, 2)
	var sent []byte
	testkit.Must(r.through(overTheWire{r.Table.Table, &sent}).Expire(t.Context(), Retention{Snapshots: 1}))
	var got table.Requirements
	require.NoError(t, json.Unmarshal(sent, &got))
	require.ElementsMatch(t, []table.Requirement{
		table.AssertTableUUID(r.Meta().TableUUID()), table.AssertRefSnapshotID("audit", &tagged), table.AssertRefSnapshotID(table.MainBranch, &head),
	}, got, string(sent))
}
