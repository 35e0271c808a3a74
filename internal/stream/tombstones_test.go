package stream

import (
	"testing"
	"time"
)

// Without this, a short stop after a long idle time would look like a long stop.
func TestIdleTableKeepsNotingThatItIsCaughtUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.check(w.broker.DeleteTopic(topic))
	w.check(w.broker.CreateTopic(topic, 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "200"}))
	w.send(put(pump{ID: 1}))
	r := w.start(w.config("mode: upsert", "key: id"), "a")
	w.awaitNoLag()
	later := w.offsets()[topic].Tombstones.CaughtUp.Add(200 * time.Millisecond)
	w.eventually("the table has noted a later time", func() bool { return w.offsets()[topic].Tombstones.CaughtUp.After(later) })
	w.send(put(pump{ID: 2}))
	w.awaitNoLag()
	r.finish()
	w.assertPumps(pump{ID: 1}, pump{ID: 2})
}
