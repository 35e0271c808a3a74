package verify

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/retry"
	"ingest/internal/table/mapping"
)

// recordReader makes a fact of each record in Kafka, decoded with the current config.
type recordReader struct {
	*audit
	// fixed decodes without schema evolution. It takes the records that have a field for which the table has no
	// column, because the column was dropped or never added.
	decoder, fixed record.Decoder
	eventTime      []int // the path to that column; nil for the Kafka timestamp
}

// readRecords reads the partitions in parallel. It sets each log's to field to the offset that it reached.
func (a *audit) readRecords(ctx context.Context) error {
	r, err := a.newRecordReader()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(a.workers())
	for _, l := range a.logs {
		group.Go(func() error {
			p := &partitionReader{recordReader: r, log: l, next: l.from, last: l.from - 1}
			defer func() { l.to = max(p.next, l.from) }()
			if err != nil {
				return err
			}
			return p.read(ctx)
		})
	}
	return group.Wait()
}

func (a *audit) newRecordReader() (r *recordReader, err error) {
	r = &recordReader{audit: a}
	cfg := a.Table
	for _, d := range []*record.Decoder{&r.decoder, &r.fixed} {
		if *d, err = mapping.DecoderFor(cfg, a.format, a.meta); err != nil {
			return nil, err
		}
		cfg.Evolve = false
	}
	if a.Watermark.OnLate == config.Drop {
		r.eventTime, err = mapping.EventTimePath(a.meta.CurrentSchema(), a.EventTime)
	}
	return r, err
}

// partitionReader reads one log.
type partitionReader struct {
	*recordReader
	log  *log
	next int64 // all records before it have their facts
	last int64 // the offset of the last of those

	chunk []*record.Record
	size  int
	facts []fact
}

// read reads the audited range. It retries through a change of leader, and skips ahead if retention deletes the next records.
func (p *partitionReader) read(ctx context.Context) error {
	const attempts = 10 // in about 10 s
	l, delay := p.log, retry.NewBackOff()
	for failures := 0; p.next < l.to; {
		began := p.next
		var localErr error // not Kafka's
		p.chunk, p.size = nil, 0
		err := p.Kafka.Read(ctx, l.topic, l.topicID, l.partition, p.next, l.to, func(r *record.Record) error {
			localErr = p.add(ctx, r)
			return localErr
		})
		if localErr != nil {
			return localErr
		} else if err == nil {
			return p.flush(ctx, l.to)
		}
		if batch, ok := errors.AsType[*source.BatchTooLarge](err); ok {
			if err := p.skipBatch(ctx, max(batch.From, p.next), min(batch.To, l.to)); err != nil {
				return err
			}
			continue
		}
		if errors.Is(err, source.ErrUnreadable) && p.followRetention(ctx) {
			continue
		}
		if failures++; p.next > began {
			failures = 0
			delay.Reset()
		}
		if failures == attempts || !retry.Sleep(ctx, delay.NextBackOff()) {
			return err
		}
	}
	return nil
}

// skipBatch continues after a record batch that is too large to read. Such a batch halts the table, so if the table is
// past it, a move must have skipped it.
func (p *partitionReader) skipBatch(ctx context.Context, from, to int64) error {
	if l := p.log; from < to && !l.skipped(from) {
		l.skips = append(l.skips, skip{from, to, "a batch that is too large to read"})
	}
	err := p.flush(ctx, to)
	p.last = to - 1
	return err
}

// followRetention restarts the partition's audit at the log start offset if Kafka has deleted the next record. The
// records read so far are discarded, since a key's history must have no hole.
func (p *partitionReader) followRetention(ctx context.Context) bool {
	l := p.log
	logs, err := p.Kafka.Logs(ctx, []string{l.topic})
	if err != nil || int(l.partition) >= len(logs[0].Partitions) || logs[0].Partitions[l.partition].Start <= p.next {
		return false
	}
	l.logStart = min(logs[0].Partitions[l.partition].Start, l.next)
	l.begin(l.logStart)
	p.advance(2 * (l.from - p.next))
	p.next, p.last, l.records = l.from, l.from-1, 0
	return true
}

func (p *partitionReader) add(ctx context.Context, r *record.Record) error {
	const chunkBytes, overhead = 512 << 10, 200
	// Debezium's tombstone may be understood only together with the delete before it.
	if p.size >= chunkBytes && (r.Value != nil || p.size >= 2*chunkBytes) {
		if err := p.flush(ctx, r.Offset); err != nil {
			return err
		}
	}
	p.chunk, p.size = append(p.chunk, r), p.size+overhead+len(r.Key)+len(r.Value)
	for _, h := range r.Headers {
		p.size += len(h.Key) + len(h.Value)
	}
	return nil
}

// flush makes facts of the chunk, which has all records before end.
func (p *partitionReader) flush(ctx context.Context, end int64) error {
	if len(p.chunk) > 0 {
		result, err := p.decoder.Decode(ctx, p.chunk)
		needs := result.Needs
		if err == nil && needs != nil {
			result, err = p.fixed.Decode(ctx, p.chunk)
		}
		if err != nil {
			return err
		}
		defer result.Release()
		if err = p.makeFacts(result); err == nil && needs != nil && p.Deep {
			err = p.flagWider(ctx)
		}
		if err != nil {
			return err
		}
		if err := p.allFacts.add(p.facts...); err != nil {
			return err
		}
	}
	p.advance(2*(end-p.next) - int64(len(p.chunk)))
	p.log.records += int64(len(p.chunk))
	clear(p.chunk)
	p.chunk, p.size, p.next = p.chunk[:0], 0, end
	return nil
}

// flagWider flags the records that have a field for which the table has no column. Digests cannot show that, as they
// cover only the table's columns.
func (p *partitionReader) flagWider(ctx context.Context) error {
	for i := range p.chunk {
		f := &p.facts[i]
		if f.what != isPut {
			continue
		}
		result, err := p.decoder.Decode(ctx, p.chunk[i:i+1])
		if err != nil {
			return err
		}
		if result.Needs != nil {
			f.flags |= wider
			p.noteLacking(result.Needs.Fields(), "")
		}
		result.Release()
	}
	return nil
}

func (p *partitionReader) noteLacking(fields []iceberg.NestedField, prefix string) {
	const most = 10
	for _, f := range fields {
		if l, name := p.log, prefix+f.Name; f.ID <= p.meta.LastColumnID() {
			p.noteLacking(fieldsOf(f.Type), name+".")
		} else if len(l.lacking) < most && !slices.Contains(l.lacking, name) {
			l.lacking = append(l.lacking, name)
		}
	}
}

// makeFacts sets p.facts to a fact for each record of the chunk, followed by one for each key that an update has left.
func (p *partitionReader) makeFacts(result record.Changes) error {
	names, err := p.keysOf(p.meta.CurrentSchema(), result)
	if err != nil {
		return err
	}
	values := p.digest.of(result.Rows)
	p.facts = p.facts[:0]
	for _, r := range p.chunk {
		f := fact{what: isFiltered, log: p.log.id, offset: r.Offset, gap: r.Offset - p.last - 1, millis: r.Timestamp.UnixMilli()}
		p.facts, p.last, p.log.earliest = append(p.facts, f), r.Offset, min(p.log.earliest, f.millis)
	}
	for _, reject := range result.Rejects {
		f := &p.facts[reject.Index]
		if f.what = isRejected; reject.Reason == decode.UnknownSchema.String() {
			f.what = isUnknownSchema
		}
		if reject.Halts || p.OnError == config.Halt {
			f.flags |= halts
		}
	}
	for i, change := range result.All() {
		r, f := p.chunk[change.Source], &p.facts[change.Source]
		if f.what == isDelete { // the record changes its row's key
			old := *f
			old.what, old.flags, f.flags = isOldKey, 0, 0
			p.facts = append(p.facts, old)
			f = &p.facts[change.Source]
		}
		if f.what = factTypes[change.Op]; names != nil {
			f.key = keyOf(names[i])
		}
		if p.Watermark.OnLate == config.Drop {
			if event, ok := p.eventOf(r, f.what, result.Rows, change.Row); ok && p.log.mayBeLate(r.Offset, event) {
				f.flags |= late
			}
		}
		if f.what == isPut {
			if f.values = values(change.Row); change.Unchanged != nil {
				p.digest.markUnchanged(f.values, change.Unchanged.Fields)
			}
		} else if len(p.Where) > 0 && len(r.Value) > 0 {
			f.flags |= unmatched
		}
	}
	return nil
}

var factTypes = [...]factType{record.Put: isPut, record.Delete: isDelete, record.Truncate: isTruncate}

// eventOf returns a record's event time. It reports false if there is none; such a record is never late.
func (r *recordReader) eventOf(from *record.Record, is factType, batch arrow.RecordBatch, row int) (time.Time, bool) {
	if r.eventTime == nil {
		return from.Timestamp, from.Timestamp.UnixMilli() >= 0
	} else if is != isPut {
		return time.Time{}, false
	}
	column := batch.Column(r.eventTime[0])
	for _, i := range r.eventTime[1:] {
		if column.IsNull(row) {
			return time.Time{}, false
		}
		column = column.(*array.Struct).Field(i)
	}
	return timeAt(column, row)
}
