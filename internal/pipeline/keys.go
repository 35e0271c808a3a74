package pipeline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/decode"
	"ingest/internal/keys"
)

// newIndex returns the key index of a table that has keys, and otherwise nil.
func (p *Pipeline) newIndex() *keys.Index {
	if !p.cfg.Keyed() {
		return nil
	}
	rule := keys.LastWins
	if p.cfg.Mode == config.Dedup {
		rule = keys.FirstWins
	}
	return keys.New(keys.Config{
		Dir: keys.Dir(p.cfg.StateDir, p.cfg.Name), Table: p.table, Key: p.key, Rule: rule, FixedKeys: p.cfg.Mode != config.Debezium,
		Memory: p.cfg.IndexMemory, Timeout: p.cfg.Checkpoint.Timeout, Progress: p.indexReporter(), Log: p.cfg.Log,
	})
}

// key is a method of its own because the format is read after the index is made.
func (p *Pipeline) key(schema *iceberg.Schema) ([]int, error) { return p.format.Key(schema) }

// indexReporter shows the index's reading in Progress, and in the log if it is a rebuild or takes long.
func (p *Pipeline) indexReporter() func(keys.Progress) {
	const every = 5 * time.Second
	var next time.Time // of the next line in the log; zero between readings
	return func(at keys.Progress) {
		done, first := at.Done >= at.Rows, next.IsZero()
		p.progress.update(func(now *Progress) { now.Unindexed = at.Rows - at.Done })
		switch {
		case at.Rebuild != "" && done && at.Rows > 0:
			p.cfg.Log.Info("built the key index", "why", at.Rebuild, "rows", at.Rows)
		case at.Rebuild != "" && first && !done:
			p.cfg.Log.Info("building the key index from the table", "why", at.Rebuild, "files", at.Files, "rows", at.Rows)
		case !first && time.Now().After(next):
			p.cfg.Log.Info("indexing keys", "read", at.Done, "of", at.Rows)
			next = time.Now().Add(every)
		}
		if done {
			next = time.Time{}
		} else if first {
			next = time.Now().Add(every)
		}
	}
}

// syncIndex does any long reading before a session, whose first batch would otherwise wait and age.
func (p *Pipeline) syncIndex(stop context.Context) error {
	if p.index == nil {
		return nil
	}
	// A running table comes by here after each rest, mostly with nothing to read.
	if p.Progress().State != Running {
		p.progress.enter(Indexing, nil)
	}
	if err := p.index.Sync(stop, p.committer); err != nil {
		return fmt.Errorf("key index: %w", err)
	}
	return nil
}

func (p *Pipeline) closeIndex() {
	if p.index == nil {
		return
	}
	if err := p.index.Close(); err != nil {
		p.cfg.Log.Warn("cannot save the key index, so the next start takes longer", "error", err)
	}
}

// countKeys takes in what a commit did by key.
func (p *Pipeline) countKeys(c keys.Counts) {
	if c.Unfilled > 0 && p.Progress().Unfilled == 0 {
		p.cfg.Log.Warn("an update left out an unchanged value, and the table has no earlier row that is sure to have it, so it may be null or out of date; snapshot the source table again, or give it REPLICA IDENTITY FULL")
	}
	p.progress.update(func(now *Progress) {
		now.Duplicates, now.Unindexed = now.Duplicates+c.Duplicates, 0 // whatever an earlier attempt left unread
		now.Replaced, now.Deleted, now.Unfilled = now.Replaced+c.Replaced, now.Deleted+c.Deleted, now.Unfilled+c.Unfilled
	})
}

// unorderedTruncate returns the index of the job's first truncate if other Kafka partitions feed
// the table too, and otherwise -1. Their records have no order with it, so no result would be right.
func (a *assembler) unorderedTruncate(ctx context.Context, j *job) (int, error) {
	if !slices.Contains(j.result.Ops, decode.Truncate) {
		return -1, nil
	}
	ctx, cancel := context.WithTimeout(ctx, a.cfg.Checkpoint.Timeout)
	defer cancel()
	logs, err := a.cfg.Kafka.Logs(ctx, a.cfg.Topics)
	if err != nil || len(logs) == 1 && len(logs[0].Partitions) == 1 {
		return -1, err
	}
	for i := range j.chunk.Records {
		alone, err := j.layout.decoder.Decode(ctx, j.chunk.Records[i:i+1])
		truncates := slices.Contains(alone.Ops, decode.Truncate)
		alone.Release()
		if err != nil || truncates {
			return i, err
		}
	}
	return -1, fmt.Errorf("%w: a truncate was read, but not found again", checkpoint.ErrStale)
}
