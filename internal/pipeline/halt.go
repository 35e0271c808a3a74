package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/decode"
	"ingest/internal/retry"
	"ingest/internal/shell"
)

// obstacle returns the halt for the first of the job's records that the table must not pass, if there is one.
func (a *assembler) obstacle(ctx context.Context, j *job) (index int, halt *checkpoint.Halt, err error) {
	if index, err = a.unorderedTruncate(ctx, j); err != nil {
		return 0, nil, err
	}
	what := "is a truncate, which has no order with the records of the table's other Kafka partitions"
	remedy := "give the topic one partition and mirror it anew; or, to delete the older rows yourself by _source_timestamp once the table has caught up,"
	bad := j.result.Rejects
	if i := slices.IndexFunc(bad, func(r decode.Reject) bool { return r.Halts || a.cfg.OnError == config.Halt }); i >= 0 && (index < 0 || bad[i].Index < index) {
		index, what, remedy = bad[i].Index, fmt.Sprintf("is a bad record (%s): %s", bad[i].Reason, bad[i].Message), "set `on_error: dead_letter`, or"
		if bad[i].Halts {
			cause, todo, _ := strings.Cut(bad[i].Message, "; ")
			what, remedy = "cannot be applied: "+cause, todo+", then"
		}
	} else if index < 0 {
		return 0, nil, nil
	}
	r := j.chunk.Records[index]
	skip := fmt.Sprintf("skip it with `ingest offsets set --table %s --topic %s --partition %d --to %d --yes`", shell.Word(a.cfg.Name), r.Topic, r.Partition, r.Offset+1)
	return index, &checkpoint.Halt{
		Cause:  fmt.Sprintf("topic %q partition %d offset %d %s", r.Topic, r.Partition, r.Offset, what),
		Remedy: remedy + " " + skip,
	}, nil
}

// takeBefore commits all that precedes one of the job's records, so that the table stands right at it.
func (a *assembler) takeBefore(ctx context.Context, j *job, index int) error {
	whole := j.chunk
	defer func() { j.chunk = whole }() // all of it is still to be recycled
	j.chunk.Records, j.chunk.Ranges = whole.Records[:index], whole.RangesBefore(index)
	j.result.Release()
	a.decode(ctx, j, j.layout)
	if err := a.settleSchema(ctx, j); err != nil {
		return err
	}
	if err := a.accept(ctx, j); err != nil {
		return err
	}
	return a.seal(ctx)
}

// awaitRemedy waits until someone may have lifted a halt, and reports whether
// that came before stop. The next session judges whether they have.
//
// It does not simply retry: a log that was cut short would grow past the
// table's position again, and the loss would no longer show.
func (p *Pipeline) awaitRemedy(stop context.Context, halt error) bool {
	var before string
	if p.committer != nil {
		before = standing(p.committer.Metadata())
	}
	since := time.Now()
	for retry.Sleep(stop, min(p.cfg.Recheck, 3*time.Second)) {
		// What the catalog refused may pass after a change that we cannot see.
		if errors.Is(halt, catalog.ErrRefused) && time.Since(since) >= p.cfg.Recheck {
			return true
		}
		ctx, cancel := context.WithTimeout(stop, p.cfg.Checkpoint.Timeout)
		meta, err := p.table.Load(ctx)
		cancel()
		if err != nil || standing(meta) == before && !errors.Is(halt, catalog.ErrNoTable) {
			continue
		}
		// A table that took the old one's place counts once it was given a position.
		offsets, _ := committer.Recover(meta)
		if p.committer == nil || meta.TableUUID() == p.committer.Metadata().TableUUID() || len(offsets) > 0 {
			p.adopt(meta)
			return true
		}
	}
	return false
}

// standing sums up what a person can change to lift a halt: the table's
// offsets, or why they cannot be read, its schema and its partitioning.
func standing(meta table.Metadata) string {
	offsets, err := committer.Recover(meta)
	return fmt.Sprint(meta.TableUUID(), offsets, err, meta.CurrentSchema().ID, meta.DefaultPartitionSpec())
}
