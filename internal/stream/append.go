package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/daemon/metrics"
	"ingest/internal/group"
	"ingest/internal/keys"
	"ingest/internal/table/deadletter"
)

// commitItems commits batches from any members as one snapshot, on a table whose current position is offsets. It returns
// the time at which their dead letters were stored. recheckLetters says that dead letters which this member does not know
// of may have been stored since its last commit.
func (s *session) commitItems(
	ctx context.Context, items []*group.Item[*batch], offsets checkpoint.Offsets, recheckLetters bool,
) (lettersStoredAt time.Time, err error) {
	defer s.meter.End(s.meter.Begin(metrics.Committing))
	var batches []checkpoint.Batch
	var letters []deadletter.Letter
	var skipped []deadletter.Skipped
	var logs []*keys.Log
	for _, item := range items {
		b := item.Body
		batches = append(batches, checkpoint.Batch{Ranges: slices.Clone(item.Ranges), Files: b.Files, Written: item.Written})
		letters, skipped, logs = append(letters, b.Letters...), append(skipped, b.Skips), append(logs, b.Keys)
		recheckLetters = recheckLetters || b.Assigned
	}
	// Dead letters go first: once the offsets have moved, nobody reads those records again.
	if err := s.letters.Commit(ctx, letters); err != nil {
		return lettersStoredAt, err
	}
	lettersStoredAt = time.Now()
	if track := deadletter.Tracks(s.committer.Metadata(), offsets); recheckLetters || track && len(letters) > 0 {
		s.ahead, err = s.letters.Ahead(ctx, offsets, track)
		// A table that does not use dead letters may lack permission to read the dead-letter table.
		if err != nil && (len(letters) > 0 || s.cfg.OnError == config.DeadLetter || s.cfg.Watermark.OnLate == config.DeadLetter) {
			return lettersStoredAt, fmt.Errorf("dead-letter table %s: %w", deadletter.TableName(s.cfg.Name), err)
		}
	}
	for _, b := range batches {
		for i := range b.Ranges {
			b.Ranges[i].Letters = s.ahead.Newest
		}
	}
	byKey, err := s.append(ctx, batches, logs, s.ahead.Taken(offsets, batches, letters, skipped))
	if err == nil {
		s.countCommit(batches, len(letters), byKey)
	}
	return lettersStoredAt, err
}

// append commits batches whose dead letters are already stored.
//
// After a crash, a rollback or a rewind, a record that was once a dead letter may be read again and succeed. Such records
// get receipts in the same commit; otherwise `dlq replay` would add them a second time.
func (s *session) append(
	ctx context.Context, batches []checkpoint.Batch, logs []*keys.Log, receipts []deadletter.Receipt,
) (byKey keys.Counts, err error) {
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
		// If the commit was stale because the table's receipt mark moved, the files are still valid, so retry.
		if now, _ := committer.Replayed(s.committer.Metadata()); !errors.Is(err, checkpoint.ErrStale) || now == replay.From {
			return byKey, err
		}
	}
}

// countCommit adds a commit to Progress. Only the member that commits counts it, so the members' counts add up to the table's.
func (p *Pipeline) countCommit(batches []checkpoint.Batch, letters int, byKey keys.Counts) {
	if byKey.Unfilled > 0 && p.Progress().Unfilled == 0 {
		p.cfg.Log.Warn("an update left out an unchanged value, and the table has no earlier row that is sure to have it, " +
			"so it may be null or out of date; snapshot the source table again, or give it REPLICA IDENTITY FULL")
	}
	rows, files, bytes := -byKey.Duplicates, int64(0), int64(0)
	for _, b := range batches {
		for _, file := range b.Files {
			rows, files, bytes = rows+file.Count(), files+1, bytes+file.FileSizeBytes()
		}
	}
	p.progress.update(func(now *Progress) {
		now.Rows, now.Files, now.Bytes = now.Rows+rows, now.Files+files, now.Bytes+bytes
		now.DeadLetters, now.Snapshots = now.DeadLetters+int64(letters), now.Snapshots+1
		now.Duplicates, now.Unindexed = now.Duplicates+byKey.Duplicates, 0 // clear what a failed attempt left in Unindexed
		now.Replaced, now.Deleted, now.Unfilled = now.Replaced+byKey.Replaced, now.Deleted+byKey.Deleted, now.Unfilled+byKey.Unfilled
	})
	p.cfg.Log.Debug("committed", "batches", len(batches), "rows", rows, "files", files, "dead_letters", letters)
}

// countOwn adds to Progress what one of this member's batches skipped, filtered or ignored, once it is committed.
func (p *Pipeline) countOwn(b *batch, sent bool) {
	p.checkpoints++
	p.progress.update(func(now *Progress) {
		now.Skipped, now.Filtered, now.Unknown = now.Skipped+b.skipped, now.Filtered+b.filtered, now.Unknown+b.unknown
		now.Sent = now.Sent || sent
	})
}
