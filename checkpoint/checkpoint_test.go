package checkpoint

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

const golden = `{"v":1,"topics":{"clicks":{"id":"","gen":"77","next":[],"epoch":[]},"orders":{"id":"T","gen":"9f2c","next":[120,0,null,7],"epoch":[3,0,null,null]}}}`

func sample() Offsets {
	return Offsets{
		"orders": {ID: "T", Generation: "9f2c", Positions: map[int32]Position{0: {120, 3}, 1: {0, 0}, 3: {7, NoEpoch}}},
		"clicks": {Generation: "77", Positions: map[int32]Position{}},
	}
}

func span(partition int32, base, next int64) Range {
	return Range{Topic: "orders", TopicID: "T", Generation: "9f2c", Partition: partition, Base: base, End: Position{next, 4}}
}

func TestAdvance(t *testing.T) {
	before := sample()
	after, err := before.Advance([]Range{span(0, 120, 130), span(2, None, 5), span(0, 130, 131)})
	require.NoError(t, err)
	want := sample()
	want["orders"].Positions[0], want["orders"].Positions[2] = Position{131, 4}, Position{5, 4}
	require.Equal(t, want, after)
	require.Equal(t, sample(), before, "the receiver is shared")
}

func TestAdvanceRefusesWhatDoesNotFit(t *testing.T) {
	changed := func(change func(*Range)) []Range {
		r := span(0, 120, 130)
		change(&r)
		return []Range{r}
	}
	for name, ranges := range map[string][]Range{
		"overlap":               {span(0, 119, 130)},
		"gap":                   {span(0, 121, 130)},
		"repeat":                {span(0, 120, 130), span(0, 120, 130)},
		"out of order":          {span(0, 130, 140), span(0, 120, 130)},
		"empty":                 {span(0, 120, 120)},
		"backwards":             {span(0, 120, 100)},
		"none is not zero":      {span(1, None, 5)},
		"zero is not none":      {span(2, 0, 5)},
		"negative partition":    {span(-1, None, 5)},
		"one bad after a good":  {span(0, 120, 130), span(3, 6, 9)},
		"topic with no start":   changed(func(r *Range) { *r = Range{Topic: "new", Base: None, End: r.End} }),
		"re-created topic":      changed(func(r *Range) { r.TopicID = "U" }),
		"an earlier generation": changed(func(r *Range) { r.Generation = "0000" }),
	} {
		t.Run(name, func(t *testing.T) {
			before := sample()
			_, err := before.Advance(ranges)
			require.ErrorIs(t, err, ErrStale)
			require.Equal(t, sample(), before)
		})
	}
}

func TestMove(t *testing.T) {
	to := map[int32]Position{0: {50, NoEpoch}}
	for _, c := range []struct {
		oldID, newID string
		other        int64
	}{{"T", "T", 7}, {"", "T", 7}, {"T", "", 7}, {"T", "U", None}} {
		before := sample()
		before["orders"] = Topic{ID: c.oldID, Generation: "9f2c", Positions: before["orders"].Positions}
		after := before.Move("orders", c.newID, to)
		require.Equal(t, c.newID, after["orders"].ID)
		require.EqualValues(t, 50, after["orders"].Next(0))
		require.Equal(t, c.other, after["orders"].Next(3), "ID %q to %q", c.oldID, c.newID)
		require.Equal(t, before["clicks"], after["clicks"])
		require.EqualValues(t, 120, before["orders"].Next(0))
	}
	require.EqualValues(t, 50, Offsets(nil).Move("orders", "T", to)["orders"].Next(0))
}

func TestMoveToTheSamePlaceFencesOldRanges(t *testing.T) {
	_, err := sample().Move("orders", "T", nil).Advance([]Range{span(0, 120, 130)})
	require.ErrorIs(t, err, ErrStale)
}

func TestStoredForm(t *testing.T) {
	require.Equal(t, golden, sample().String())
	for text, want := range map[string]Offsets{
		golden: sample(),
		`{"v":1,"topics":{"orders":{"id":"<topic id>","gen":"9f2c","next":[120,98,null],"epoch":[3,3,null]}}}`: {
			"orders": {ID: "<topic id>", Generation: "9f2c", Positions: map[int32]Position{0: {120, 3}, 1: {98, 3}}},
		},
		`{"later":true, "v":1, "topics":{"a":{"next":[1]}}}`: {"a": {Positions: map[int32]Position{0: {1, NoEpoch}}}},
	} {
		got, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		want := Offsets{}
		for i := range random.IntN(4) {
			positions := map[int32]Position{}
			for range random.IntN(10) {
				positions[random.Int32N(40)] = Position{random.Int64() >> random.IntN(64), random.Int32N(5) - 1}
			}
			want = want.Move(fmt.Sprintf("t.%d<\"é", i), fmt.Sprint(random.Int()), positions)
		}
		got, err := Parse(want.String())
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestUnreadableOffsetsHalt(t *testing.T) {
	cases := map[string]string{
		`{"v":2,"topics":["another shape"]}`:      "upgrade ingest",
		`null`:                                    "roll the table back",
		`{"v":1}`:                                 "roll the table back",
		`{"topics":{}}`:                           "roll the table back",
		`{"v":1,"topics":{"a":null}}`:             "roll the table back",
		`{"v":1,"topics":{"a":{"id":"T"}}}`:       "roll the table back",
		`{"v":1,"topics":{"a":{"next":[-1]}}}`:    "roll the table back",
		`{"v":1,"topics":{"a":{"next":[1.5]}}}`:   "roll the table back",
		`{"v":1,"topics":{"a":{"next":["120"]}}}`: "roll the table back",
	}
	for cut := range len(golden) {
		cases[golden[:cut]] = "roll the table back"
	}
	for text, remedy := range cases {
		_, err := Parse(text)
		var halt *Halt
		require.ErrorAs(t, err, &halt, text)
		require.Contains(t, halt.Remedy, remedy, text)
	}
}
