package stream

import (
	"context"
	"errors"
	"time"

	"ingest/checkpoint"
	"ingest/internal/kafka/source"
)

// An idle table rests outside its consumer group, with no connection of its
// own, so that hundreds of them cost the brokers and this process little.
// Brokers hold up the first member of an empty group for three seconds by
// default, so only a table whose interval covers that can afford to.
const restingInterval = 5 * time.Second

// errResting ends a session that has no work. The next one starts at once.
var errResting = errors.New("the table is idle")

func (p *Pipeline) mayRest() bool {
	return !p.cfg.UntilCaughtUp && p.pace.interval() >= restingInterval
}

// rest waits while there is nothing to read, but no longer than until the table
// is due for another look. It reports whether the table is idle.
func (p *Pipeline) rest(stop context.Context, logs []source.Log, offsets checkpoint.Offsets) bool {
	waiting, cancel := context.WithTimeout(stop, p.cfg.Recheck)
	defer cancel()
	p.pace.onChange(cancel)
	if !p.mayRest() || source.Lag(logs, offsets) > 0 {
		return false
	}
	p.progress.enter(Running, nil)
	p.cfg.Maintain(true) // outside the group, nobody has the role
	p.meter.SetResting(true)
	defer p.meter.SetResting(false)
	p.cfg.Kafka.AwaitRecords(waiting, p.cfg.Topics, offsets)
	return true
}

// idle reports that no member has moved the table for more than an interval, and that nothing is buffered.
func (s *session) idle() bool {
	return s.mayRest() && time.Since(s.moved) > s.pace.interval()+s.cfg.Recheck/2 && s.cfg.Memory.Used() == 0
}
