package stream

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"ingest/checkpoint"
)

// publisher starts a goroutine that copies committed offsets to the consumer group, so that commits do not wait for
// that. publish replaces any offsets that are still queued. finish waits briefly for the last ones to be sent.
func (s *Stream) publisher(ctx context.Context, log *slog.Logger) (publish func(checkpoint.Offsets), finish func()) {
	ctx, cancel := context.WithCancel(ctx)
	newest := make(chan checkpoint.Offsets, 1)
	var running sync.WaitGroup
	running.Go(func() {
		for offsets := range newest {
			if err := s.consumer.Publish(ctx, offsets); err != nil {
				log.Debug("cannot update the consumer group's offsets", "error", err)
			}
		}
	})
	publish = func(offsets checkpoint.Offsets) { replace(newest, offsets) }
	return publish, func() {
		close(newest)
		defer time.AfterFunc(2*time.Second, cancel).Stop()
		running.Wait()
		cancel()
	}
}
