package stream

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/record/decode"
	"ingest/internal/shell"
)

// firstHaltingRecord returns the index of the job's first record that must halt the table, and that halt. The halt is nil
// if there is no such record.
func (a *assembler) firstHaltingRecord(ctx context.Context, j *job) (index int, halt *checkpoint.Halt, err error) {
	if index, err = a.unorderedTruncate(ctx, j); err != nil {
		return 0, nil, err
	}
	what := "is a truncate, which has no order with the records of the table's other Kafka partitions"
	remedy := "give the topic one partition and mirror it anew; " +
		"or, to delete the older rows yourself by _source_timestamp once the table has caught up,"
	bad := j.result.Rejects
	halts := func(r decode.Reject) bool { return r.Halts || a.cfg.OnError == config.Halt }
	if i := slices.IndexFunc(bad, halts); i >= 0 && (index < 0 || bad[i].Index < index) {
		index, what = bad[i].Index, fmt.Sprintf("is a bad record (%s): %s", bad[i].Reason, bad[i].Message)
		remedy = "set `on_error: dead_letter`, or"
		if bad[i].Halts && bad[i].Stale {
			remedy = "going on would leave its row out of date, so correct the config or the table and restart ingest; " +
				"or accept that: set `on_error: dead_letter` and replay it later, or"
		} else if bad[i].Halts {
			cause, todo, _ := strings.Cut(bad[i].Message, "; ")
			what, remedy = "cannot be applied: "+cause, todo+", then"
		}
	} else if index < 0 {
		return 0, nil, nil
	}
	r := j.chunk.Records[index]
	skip := fmt.Sprintf("skip it with `ingest offsets set --table %s --topic %s --partition %d --to %d --yes`",
		shell.Word(a.cfg.Name), r.Topic, r.Partition, r.Offset+1)
	return index, &checkpoint.Halt{
		Cause:  fmt.Sprintf("topic %q partition %d offset %d %s", r.Topic, r.Partition, r.Offset, what),
		Remedy: remedy + " " + skip,
	}, nil
}

// takeBefore seals a batch with the job's records before index, so that the table's offset stops exactly at that record.
func (a *assembler) takeBefore(ctx context.Context, j *job, index int) error {
	whole := j.chunk
	defer func() { j.chunk = whole }() // the whole chunk must still be recycled
	j.chunk.Records, j.chunk.Ranges = whole.Records[:index], whole.RangesBefore(index)
	j.result.Release()
	a.decode(ctx, j, j.layout)
	if err := a.ensureSchema(ctx, j); err != nil {
		return err
	}
	if err := a.accept(ctx, j); err != nil {
		return err
	}
	return a.seal(ctx)
}

// unorderedTruncate returns the index of the job's first truncate if the table reads more than one Kafka partition, and
// otherwise -1. Kafka does not order the other partitions' records relative to the truncate, so it cannot be applied
// correctly.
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
