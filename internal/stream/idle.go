package stream

import (
	"context"
	"errors"
	"time"

	"ingest/checkpoint"
	"ingest/internal/daemon/health"
	"ingest/internal/kafka/source"
)

// An idle table rests: it leaves its consumer group and closes its connections, so that hundreds of idle tables cost the
// brokers and this process little. By default, brokers delay the first member of an empty group by three seconds, so a
// table rests only if its checkpoint interval is at least restingInterval.
const restingInterval = 5 * time.Second

// errResting ends a session that has no work. The next one starts at once.
var errResting = errors.New("the table is idle")

func (p *parts) mayRest() bool {
	return !p.cfg.UntilCaughtUp && p.pace.interval() >= restingInterval
}

// rest blocks while there is nothing to read, for at most cfg.Recheck. It reports whether the table was idle.
func (p *Pipeline) rest(stop context.Context, logs []source.Log, offsets checkpoint.Offsets) bool {
	waiting, cancel := context.WithTimeout(stop, p.cfg.Recheck)
	defer cancel()
	p.pace.onChange(cancel)
	if !p.mayRest() || source.Lag(logs, offsets) > 0 {
		return false
	}
	p.progress.enter(health.Running, nil)
	p.cfg.Maintain(true) // outside the group, there is no committer to do the maintenance
	p.meter.SetResting(true)
	defer p.meter.SetResting(false)
	p.cfg.Kafka.AwaitRecords(waiting, p.cfg.Topics, offsets)
	return true
}

// idle reports that no member has advanced the table's offsets for more than an interval, and that nothing is buffered.
func (c *commitStage) idle() bool {
	return c.mayRest() && time.Since(c.moved) > c.pace.interval()+c.cfg.Recheck/2 && c.cfg.Memory.Used() == 0
}
