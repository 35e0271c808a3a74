package replay

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/committer"
	"ingest/internal/table/deadletter"
	"ingest/internal/testkit"
)

func TestReplayAddsEachLetterOnce(t *testing.T) {
	r := withLetters(t)
	before := r.head()
	require.EqualValues(t, 3, r.replay(strict).Failing.Count())
	require.Equal(t, before, r.head(), "a replay that adds nothing commits nothing")

	out := r.replay(lenient)
	require.EqualValues(t, 2, out.Replayed)
	require.Len(t, out.Failing, 1)
	require.Equal(t, []any{"type_mismatch", "id", int64(2)}, []any{out.Failing[0].Reason, out.Failing[0].Field, out.Failing[0].Example.Offset})
	r.holds(1, 0, 1, 2)

	r.send(good(3), fixable(4))
	r.ingest(strict)
	require.EqualValues(t, 1, r.replay(lenient).Replayed)
	require.Zero(t, r.replay(lenient).Replayed)
	r.holds(1, 0, 1, 2, 3, 4)
}

func TestReplayKeepsTheWholeRecordAndGrowsTheTable(t *testing.T) {
	r := newFixture(t)
	r.columns = "[key, headers, offset]"
	record := &kgo.Record{Key: []byte{}, Value: []byte(`{"id":1,"level":"high","colour":"red"}`), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("x")}, {Key: "b"}}}
	r.send(good(0))
	r.ingest(strict)
	r.broker.Produce(record)
	r.ingest(strict)
	r.replay(lenient)
	require.Contains(t, r.scan(name), `"_kafka_key":"","_kafka_headers":[{"key":"a","value":"eA=="},{"key":"b","value":null}],"_kafka_offset":1,"colour":"red"`)
}

func TestKilledReplay(t *testing.T) {
	for _, before := range []string{deadletter.ReceiptsName(name), name} {
		t.Run(before, func(t *testing.T) {
			r := withLetters(t)
			revive := r.killAt(before)
			_, err := r.tryReplay(lenient)
			require.ErrorIs(t, err, errKilled)
			r.holds(3, 0)
			revive()
			r.replay(lenient)
			r.holds(1, 0, 1, 2)
		})
	}
}

func TestRivalsDuringAReplay(t *testing.T) {
	for _, before := range []string{deadletter.ReceiptsName(name), name} {
		for title, c := range map[string]struct {
			rival    func(*fixture)
			replayed int64
			ids      []int
		}{
			"another replay": {func(r *fixture) { r.replay(lenient) }, 0, []int{0, 1, 2}},
			"a daemon":       {func(r *fixture) { r.send(good(3)); r.ingest(strict) }, 2, []int{0, 1, 2, 3}},
			"a rewind":       {func(r *fixture) { r.rewind(2) }, 1, []int{0, 1, 2}},
		} {
			t.Run(title+" before "+before, func(t *testing.T) {
				r := withLetters(t)
				r.once(before, func() error { c.rival(r); return nil })
				require.Equal(t, c.replayed, r.replay(lenient).Replayed)
				r.ingest(lenient)
				r.holds(1, c.ids...)
			})
		}
	}
}

func TestMarkSurvivesInThePropertyCopy(t *testing.T) {
	r := withLetters(t)
	r.replay(lenient)
	r.buryOurSnapshots()
	require.Zero(t, r.replay(lenient).Replayed)
	r.send(good(3))
	r.ingest(strict)
	r.holds(1, 0, 1, 2, 3)
}

func TestRollbackTakesTheReceiptsBack(t *testing.T) {
	r := withLetters(t)
	before := r.head()
	r.replay(lenient)
	r.catalog.Table(name).RollBack(before)
	r.holds(3, 0)
	// The copy must not bring the old mark back.
	r.send(good(3))
	r.ingest(strict)
	r.buryOurSnapshots()
	r.holds(3, 0, 3)
	r.replay(lenient)
	r.holds(1, 0, 1, 2, 3)
}

func TestLetterWhoseRecordIsReadAgainIsNotReplayed(t *testing.T) {
	for title, setBack := range map[string]func(r *fixture){
		"crash": func(r *fixture) {
			revive := r.killAt(name)
			require.Error(r, r.tryIngest(strict))
			revive()
		},
		"rollback": func(r *fixture) { before := r.head(); r.ingest(strict); r.catalog.Table(name).RollBack(before) },
		"rewind":   func(r *fixture) { r.ingest(strict); r.rewind(1) },
	} {
		t.Run(title, func(t *testing.T) {
			r := newFixture(t)
			r.send(good(0))
			r.ingest(strict)
			r.send(fixable(1), hopeless)
			setBack(r)
			require.EqualValues(t, 2, r.replay(lenient).Ahead)
			r.holds(2, 0)
			r.ingest(lenient)
			r.holds(1, 0, 1)
			require.Zero(t, r.replay(lenient).Replayed)
		})
	}
}

// A paused process stores a letter after another, with a newer config, has made the record a row.
func TestLateLetterIsFoundInTheTable(t *testing.T) {
	r := newFixture(t)
	r.columns = "[topic, partition, offset, timestamp]"
	r.send(good(0), hopeless)
	r.ingest(strict)
	r.send(fixable(1))
	r.once(deadletter.TableName(name), func() error { return r.tryIngest(lenient) })
	r.ingest(strict)
	r.holds(2, 0, 1)
	require.EqualValues(t, 1, r.replay(lenient).InTable)
	r.holds(1, 0, 1)
}

func TestMarkStaysSmall(t *testing.T) {
	r := newFixture(t)
	var values []string
	for id := range 2000 {
		values = append(values, fixable(id), hopeless)
	}
	r.send(values...)
	r.ingest(strict)
	require.EqualValues(t, 2000, r.replay(lenient).Replayed)
	require.Less(t, len(testkit.Must(committer.Replayed(r.meta()))), 200)
}

func TestLostReceiptsStopTheReplay(t *testing.T) {
	r := withLetters(t)
	r.replay(lenient)
	r.dropTable(deadletter.ReceiptsName(name))
	_, err := r.tryReplay(lenient)
	require.ErrorContains(t, err, "has 0 of the 2 receipts")

	r.dropTable(deadletter.TableName(name))
	r.send(fixable(3))
	r.ingest(strict)
	r.replay(lenient)
	r.holds(0, 0, 1, 2, 3)
}

func TestWhereAppliesToAReplay(t *testing.T) {
	r := withLetters(t)
	out := r.replay(lenient + ", where: {id: 2}")
	require.Equal(t, []int64{1, 2}, []int64{out.Replayed, out.Filtered})
	r.holds(0, 0, 2)
}

func TestWithheldValuesComeFromKafka(t *testing.T) {
	r := newFixture(t)
	r.send(good(0))
	r.ingest(strict)
	r.send(`{"id":1,"pin":"SECRET"}`, `{"id":2,"pin":"SECRET"}`)
	r.ingest("format: avro, schema_file: testdata/pump.avsc, drop: [pin]")
	require.Regexp(t, `^(.*"value":null.*withheld.*\n){2}$`, r.scan(deadletter.TableName(name)))

	r.expire(2)
	failing := r.replay("drop: [pin]").Failing
	require.EqualValues(t, 1, failing.Count())
	require.Equal(t, "not_in_kafka", failing[0].Reason)
	r.holds(1, 0, 2)
	require.NotContains(t, r.scan(name), "SECRET")
}

func TestCutLetterIsNotLeftOutForWhatItLost(t *testing.T) {
	for title, c := range map[string]struct {
		rules             string
		expired           bool
		filtered, pending int64
		ids               []int
	}{
		"more is dropped":          {"where: {tier: gold}, drop: [tier, phone, level]", false, 0, 0, []int{0, 1}},
		"more is dropped, expired": {"where: {tier: gold}, drop: [tier, phone, level]", true, 0, 0, []int{0, 1}},
		"less is dropped":          {"where: {tier: gold}, drop: [level]", false, 0, 0, []int{0, 1}},
		"less is dropped, expired": {"where: {tier: gold}, drop: [level]", true, 0, 1, []int{0}},
		"the whole record fails":   {"where: {tier: silver}, drop: [tier, level]", false, 1, 0, []int{0}},
	} {
		t.Run(title, func(t *testing.T) {
			r := newFixture(t)
			r.send(`{"id":0,"tier":"gold","level":1}`, `{"id":1,"tier":"gold","phone":"5","level":"high"}`)
			r.ingest(strict + ", where: {tier: gold}, drop: [tier]")
			if c.expired {
				r.expire(2)
			}
			out := r.replay(c.rules)
			require.Equal(t, c.filtered, out.Filtered)
			r.holds(c.pending, c.ids...)
			if c.pending > 0 {
				require.Contains(t, out.Failing[0].Example.Error, "replay without `where`")
			}
		})
	}
}

func TestSkippedRecordKeepsItsLetter(t *testing.T) {
	r := withLetters(t)
	r.rewind(1)
	r.ingest(strict + ", on_error: skip")
	r.holds(3, 0)
	r.replay(lenient)
	r.holds(1, 0, 1, 2)
}
