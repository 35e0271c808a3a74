package replay

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/table/deadletter"
)

// A paused process stores a letter after another, with a newer config, has made the record a row.
func TestLateLetterIsNotReplayedWithoutKafkaColumns(t *testing.T) {
	for _, earlier := range []int64{0, 1} {
		for title, then := range map[string]func(*fixture){
			"at once":            func(*fixture) {},
			"after more records": func(r *fixture) { r.send(good(2)); r.ingest(strict) },
			"after more letters": func(r *fixture) { r.send(fixable(2)); r.ingest(strict) },
			"after a move":       func(r *fixture) { r.rewind(2 + earlier); r.send(good(2)); r.ingest(strict) },
		} {
			t.Run(fmt.Sprint(title, ", earlier letters ", earlier), func(t *testing.T) {
				r := newFixture(t)
				if r.send(good(0)); earlier > 0 {
					r.send(hopeless)
				}
				r.ingest(strict)
				r.send(fixable(1))
				r.once(deadletter.TableName(name), func() error { return r.tryIngest(lenient) })
				r.ingest(strict)
				then(r)
				r.replay(lenient)
				if title == "at once" {
					r.holds(earlier, 0, 1)
				} else {
					r.holds(earlier, 0, 1, 2)
				}
			})
		}
	}
}

// Both processes reject the record, and the paused one stores its letter first.
func TestLetterOfAProcessThatLostItsCommitIsReplayed(t *testing.T) {
	r := newFixture(t)
	r.send(good(0))
	r.ingest(strict)
	r.send(fixable(1))
	r.once(name, func() error { return r.tryIngest(strict) })
	r.ingest(strict)
	require.EqualValues(t, 1, r.replay(lenient).Replayed)
	r.holds(0, 0, 1)
}
