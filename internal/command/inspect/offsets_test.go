package inspect

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
	"ingest/internal/testkit"
)

func at(offset int64) *int64 { return &offset }

func (f *fixture) offsets() Offsets { return OffsetsOf(f.t.Context(), f.Services, f.only()) }

func (f *fixture) move(target Target, apply bool) (*Move, error) {
	return MoveTable(f.t.Context(), f.Services, f.only(), target, apply, testkit.Logger(f.t))
}

// openTransaction leaves a record in partition 1 that cannot be read.
func (f *fixture) openTransaction() {
	ctx, producer := f.t.Context(), f.broker.NewClient(kgo.TransactionalID("open"))
	require.NoError(f.t, producer.BeginTransaction())
	held := &kgo.Record{Topic: "orders", Partition: 1, Value: []byte(`{"id":100}`), Timestamp: minute(0)}
	require.NoError(f.t, producer.ProduceSync(ctx, held).FirstErr())
}

func TestOffsetsOfANewTableFollowItsStart(t *testing.T) {
	f := newFixture(t)
	f.send(0, `{}`, `{}`)
	for start, lag := range map[string]int64{"earliest": 2, "latest": 0} {
		f.with("start: " + start)
		require.Equal(t, Offsets{Table: name, Partitions: []Partition{
			{Topic: "orders", Stable: 2, End: 2, Lag: lag}, {Topic: "orders", Partition: 1},
		}}, f.offsets())
	}
	_, err := f.move(Target{Start: &config.Start{}}, true)
	require.EqualError(t, err, "table shop.orders does not exist yet: set `start` in the config to say where it begins")
}

func TestOffsetsShowALossAndAnOpenTransaction(t *testing.T) {
	f := filled(t)
	f.lose()
	f.openTransaction()
	require.Equal(t, Offsets{Table: name, Problems: Problems{Halt: lossHalt}, Partitions: []Partition{
		{Topic: "orders", Partition: 0, Next: at(3), Start: 5, Stable: 6, End: 6, Lag: 1},
		{Topic: "orders", Partition: 1, Next: at(1), Start: 0, Stable: 1, End: 2, Lag: 0},
	}}, f.offsets())
}

func TestAPlannedMoveChangesNothing(t *testing.T) {
	f := filled(t)
	f.send(0, `{"id":4}`, `{"id":5}`)
	var others kadm.Offsets
	others.AddOffset("orders", 0, 4, -1)
	require.NoError(t, f.broker.Admin.CommitAllOffsets(t.Context(), "other", others))
	before := f.table.SnapshotID()

	first, second := new(int32(0)), new(int32(1))
	for _, c := range []struct {
		target Target
		want   []Step
	}{
		{Target{Start: &config.Start{}}, []Step{{"orders", 0, at(3), 0, 0, 3}, {"orders", 1, at(1), 0, 0, 1}}},
		{Target{Start: &config.Start{Latest: true}}, []Step{{"orders", 0, at(3), 5, 2, 0}, {"orders", 1, at(1), 1, 0, 0}}},
		{Target{Start: &config.Start{Time: minute(2)}, Partition: first}, []Step{{"orders", 0, at(3), 2, 0, 1}}},
		{Target{Offset: at(0), Partition: second}, []Step{{"orders", 1, at(1), 0, 0, 1}}},
		{Target{Group: "other"}, []Step{{"orders", 0, at(3), 4, 1, 0}}},
		{Target{Rebuild: true}, []Step{{"orders", 0, at(3), 0, 0, 0}, {"orders", 1, at(1), 0, 0, 0}}},
		{Target{AcceptLoss: true}, []Step{}},
	} {
		m, err := f.move(c.target, false)
		require.NoError(t, err)
		require.Equal(t, c.want, m.Steps, "%+v", c.target)
		require.False(t, m.Applied)
	}

	for want, target := range map[string]Target{
		`table shop.orders does not read topic "other": it reads orders`:                       {Start: &config.Start{}, Topic: "other"},
		"an offset belongs to one partition: add --partition":                                  {Offset: at(1)},
		`topic "orders" partition 0 cannot be read from offset 6: choose one from 0 to 5`:      {Offset: at(6), Partition: first},
		`topic "orders" has no partition 2: it has 0 to 1`:                                     {Offset: at(0), Partition: new(int32(2))},
		"nothing to move: --to unread applies only after a fail-over to a mirror":              {Unread: true},
		"nothing to move: no partition of orders matches, or the group has no offsets in them": {Group: "other", Partition: second},
	} {
		_, err := f.move(target, true)
		require.EqualError(t, err, want)
	}
	require.Equal(t, before, f.table.SnapshotID())
}

func TestTheNextRunReadsFromWhereAMoveEnds(t *testing.T) {
	f := filled(t)
	require.True(t, testkit.Must(f.move(Target{Offset: at(2), Partition: new(int32(0))}, true)).Applied)
	require.NoError(t, f.run())
	require.Equal(t, []int64{0, 1, 2, 2, 3}, f.table.IDs())

	require.True(t, testkit.Must(f.move(Target{Rebuild: true}, true)).Applied)
	require.Empty(t, f.table.IDs())
	require.NoError(t, f.run())
	require.Equal(t, []int64{0, 1, 2, 3}, f.table.IDs())
}

func TestAcceptingALossLiftsTheHalt(t *testing.T) {
	f := filled(t)
	f.lose()
	_, err := f.move(Target{AcceptLoss: true, Partition: new(int32(1))}, true)
	require.EqualError(t, err, "the loss lies outside the chosen topic or partition: "+lost)

	m := testkit.Must(f.move(Target{AcceptLoss: true}, true))
	require.Equal(t, []any{[]Step{{"orders", 0, at(3), 5, 2, 0}}, lost, true}, []any{m.Steps, m.Lost, m.Applied})
	require.Zero(t, f.offsets().Problems)
	require.NoError(t, f.run())
	require.Equal(t, []int64{0, 1, 2, 3, 6}, f.table.IDs())
}
