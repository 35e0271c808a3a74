package pipeline

import (
	"context"
	"errors"
	"fmt"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/deadletter"
	"ingest/internal/keys"
)

// append commits batches, whose own dead letters are stored already. After a
// crash, a rollback or a rewind, they may cover records that were dead letters
// before and are good now. Those get receipts, or a replay would double them.
func (s *session) append(ctx context.Context, batches []checkpoint.Batch, logs []*keys.Log, rejected []deadletter.Letter, skipped []deadletter.Skipped) (byKey keys.Counts, err error) {
	// Whoever had a partition before may have left letters beyond the table's offsets.
	if s.assigned.Swap(false) {
		// A table that keeps no dead letters may have no right to look for them.
		if s.ahead, err = s.letters.Ahead(ctx, s.offsets); err != nil && (s.cfg.OnError == config.DeadLetter || s.cfg.Watermark.OnLate == config.DeadLetter) {
			return byKey, fmt.Errorf("dead-letter table %s: %w", deadletter.TableName(s.cfg.Name), err)
		}
	}
	receipts := s.ahead.Taken(batches, rejected, skipped)
	switch {
	case len(receipts) == 0 && s.index == nil:
		return byKey, s.committer.Append(ctx, batches...)
	case len(receipts) == 0:
		return s.index.Append(ctx, s.committer, batches, logs)
	}
	for {
		replay := committer.Replay{Batches: batches}
		if replay.From, err = committer.Replayed(s.committer.Metadata()); err != nil {
			return byKey, err
		}
		if replay.To, err = s.letters.Settle(ctx, replay.From, receipts); err != nil {
			return byKey, err
		}
		if s.index == nil {
			err = s.committer.Replay(ctx, replay)
		} else {
			byKey, err = s.index.Replay(ctx, s.committer, replay, logs, nil)
		}
		// If only the mark has moved, the files are still good.
		if now, _ := committer.Replayed(s.committer.Metadata()); !errors.Is(err, checkpoint.ErrStale) || now == replay.From {
			return byKey, err
		}
	}
}
