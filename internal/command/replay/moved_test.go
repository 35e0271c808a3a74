package replay

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/command/inspect"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/deadletter"
)

// forwardMoves pass over the records before offset 3.
func forwardMoves() map[string]func(*rig) {
	set := func(r *rig, target inspect.Target) {
		_, err := inspect.MoveTable(r.Context(), &daemon.Services{Kafka: r.kafka, Catalog: r.catalog}, r.settings(strict), target, true, r.log())
		require.NoError(r, err)
	}
	return map[string]func(*rig){
		"to latest":    func(r *rig) { set(r, inspect.Target{Start: &config.Start{Latest: true}}) },
		"replay first": func(r *rig) { r.replay(lenient); set(r, inspect.Target{Offset: new(int64(3))}) },
		"accept loss":  func(r *rig) { r.expire(3); set(r, inspect.Target{AcceptLoss: true}) },
		"continue":     func(r *rig) { r.expire(3); r.ingest(strict + ", on_data_loss: continue") },
	}
}

// Record 1 is a row and has a late letter. Of record 2, which the move passes over, only a letter is left.
func TestForwardMoveTellsLateLettersFromThoseOfSkippedRecords(t *testing.T) {
	for title, move := range forwardMoves() {
		for _, more := range []bool{false, true} {
			t.Run(title, func(t *testing.T) {
				r := newRig(t)
				r.send(good(0))
				r.ingest(strict)
				r.send(fixable(1))
				r.once(deadletter.TableName(name), func() error { return r.tryIngest(lenient) })
				r.ingest(strict)
				r.send(fixable(2))
				r.beforeCommit = func(table string) error { return map[string]error{name: errKilled}[table] }
				require.Error(t, r.tryIngest(strict))
				r.beforeCommit = nil
				move(r)
				want := []int{0, 1, 2}
				if more {
					r.send(good(3))
					r.ingest(strict)
					want = append(want, 3)
				}
				r.replay(lenient)
				r.holds(0, want...)
			})
		}
	}
}

func TestLetterThatIsStoredAfterAForwardMoveIsLate(t *testing.T) {
	r := newRig(t)
	r.send(good(0))
	r.ingest(strict)
	r.send(fixable(1))
	r.once(deadletter.TableName(name), func() error {
		r.ingest(lenient)
		r.send(good(2))
		forwardMoves()["to latest"](r)
		return nil
	})
	r.ingest(strict)
	r.replay(lenient)
	r.holds(0, 0, 1)
}
