package stream

import (
	"context"
	"sync"
	"time"

	"ingest/checkpoint"
)

// publisher copies offsets to the consumer group off the commit path, always
// the newest. finish gives the last ones a moment to arrive.
func (s *session) publisher(ctx context.Context) (publish func(checkpoint.Offsets), finish func()) {
	ctx, cancel := context.WithCancel(ctx)
	newest := make(chan checkpoint.Offsets, 1)
	var running sync.WaitGroup
	running.Go(func() {
		for offsets := range newest {
			if err := s.consumer.Publish(ctx, offsets); err != nil {
				s.cfg.Log.Debug("cannot update the consumer group's offsets", "error", err)
			}
		}
	})
	publish = func(offsets checkpoint.Offsets) {
		select {
		case <-newest:
		default:
		}
		newest <- offsets
	}
	return publish, func() {
		close(newest)
		defer time.AfterFunc(2*time.Second, cancel).Stop()
		running.Wait()
		cancel()
	}
}
