package source

import (
	"context"
	"time"
)

// Decoding and writing have a fixed cost for each chunk, in time and in memory. With hundreds of tables that each get a trickle,
// that is most of the cost. So their records gather in their inboxes, and are polled together.
const (
	gatherFrom  = 32       // Consumers in a lane
	gatherBytes = 64 << 10 // enough for a chunk
)

// Gather waits until the deadline, or until there is a reason to poll sooner. It does not wait in a lane with few tables.
func (s *Consumer) Gather(ctx context.Context, deadline time.Time) {
	s.reader.mu.Lock()
	waits := s.lane != nil && len(s.lane.consumers) >= gatherFrom && s.gathered < gatherBytes && !s.hurried
	s.reader.mu.Unlock()
	if !waits {
		return
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-s.urgent:
	case <-s.failed.Done():
	case <-ctx.Done():
	}
}

// Hurry ends all gathering.
func (s *Consumer) Hurry() {
	s.reader.mu.Lock()
	defer s.reader.mu.Unlock()
	s.hurried = true
	notify(s.urgent)
}
