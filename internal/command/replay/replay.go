// Package replay gives a table's dead letters another try under its present config.
//
// Each replayed dead letter gets a receipt, and the table stores a mark that says which receipts count (see package
// deadletter). The new rows and the new mark are one commit, which succeeds only if the mark has not moved since the
// dead letters were chosen. So a replay adds each dead letter at most once, even if it is killed or runs beside
// another replay or a daemon. In a table with keys, a dead letter must also be the latest change of its key: see
// order.go.
package replay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/keys"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/format"
	"ingest/internal/stream"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
	"ingest/writer"
)

const (
	chunkBytes      = 1 << 20 // of letters that are decoded at once
	receiptsPerStep = 100_000 // letters in one snapshot
)

const mayBeInTable = "it was replayed before a rollback, and without Kafka columns the table does not show whether its row is left; " +
	"if it is not, send the record again, and either way delete the letter from the dead-letter table"

// Config is one table's settings and the parts that a replay runs on.
type Config struct {
	config.Table
	// Kafka is read only for records that a dead letter does not store in full, and for the records after a dead
	// letter when its key's row does not show which of the two is newer.
	Kafka  *source.Cluster
	Open   func(name string) sink.Table
	Memory *writer.Account
	Log    *slog.Logger
	// StateDir and IndexMemory serve the index of a table with keys.
	StateDir    string
	IndexMemory *writer.Account
}

// Outcome is what a replay did with a table's letters.
type Outcome struct {
	Table    string `json:"table"`
	Replayed int64  `json:"replayed"`
	Filtered int64  `json:"filtered"`
	// Superseded counts dead letters whose keys later records have changed. Duplicates counts those whose keys a dedup
	// table already has.
	Superseded int64 `json:"superseded"`
	Duplicates int64 `json:"duplicates"`
	// Unfilled counts values that letters left unchanged, and that no earlier row had.
	Unfilled int64 `json:"unfilled_values"`
	// InTable counts letters whose records turned out to be rows already.
	InTable int64 `json:"already_in_table"`
	// Ahead counts letters whose records `ingest run` has yet to read again.
	Ahead int64 `json:"ahead"`
	// Failing are the dead letters that remain, grouped by what is wrong with them now.
	Failing deadletter.Causes `json:"failing"`
	Error   string            `json:"error,omitempty"`
}

func (o *Outcome) add(step Outcome) {
	o.Replayed += step.Replayed
	o.Filtered += step.Filtered
	o.Superseded += step.Superseded
	o.Duplicates += step.Duplicates
	o.Unfilled += step.Unfilled
	o.InTable += step.InTable
}

// Run replays all letters. After an error, the outcome counts what was committed.
func Run(ctx context.Context, cfg Config) (Outcome, error) {
	out := Outcome{Table: cfg.Name, Failing: deadletter.Causes{}}
	f, err := stream.NewFormat(cfg.Table)
	if err != nil {
		return out, err
	}
	f.History = stream.History(cfg.Kafka)
	queue := deadletter.NewQueue(cfg.Name, cfg.Open)
	queue.Memory, queue.Timeout, queue.FileGrace, queue.Log = cfg.Memory, cfg.Checkpoint.Timeout, cfg.Retention.FileGrace, cfg.Log
	var index *keys.Index
	if cfg.Keyed() {
		index = newIndex(cfg, f.Key)
		defer func() { _ = index.Close() }() // it is a cache
	}
	for {
		out.Ahead, out.Failing = 0, deadletter.Causes{}
		p := &pass{Config: cfg, format: f, queue: queue, table: cfg.Open(cfg.Name), out: &out, index: index, stuck: map[kafkaKey]int64{}}
		if err := p.run(ctx); !errors.Is(err, checkpoint.ErrStale) {
			return out, err
		}
		cfg.Log.Debug("the table changed under the replay; choosing its letters again", "table", cfg.Name)
	}
}

// pass is one attempt to replay the pending dead letters. Run starts another if the table changes in a way that
// conflicts with it.
type pass struct {
	Config
	format *format.Format
	queue  *deadletter.Queue
	table  sink.Table
	out    *Outcome
	index  *keys.Index        // nil without keys
	stuck  map[kafkaKey]int64 // by key, the lowest offset of a dead letter that is not replayed

	committer *committer.Committer
	offsets   checkpoint.Offsets
	mark      string
	meta      table.Metadata // whose schema the decoder has
	decoder   record.Decoder

	// The step that has yet to be committed.
	writer   *writer.Writer
	opened   time.Time // when the writer was opened
	receipts []deadletter.Receipt
	step     Outcome
}

func (p *pass) run(ctx context.Context) error {
	defer p.abort()
	meta, err := p.table.Load(ctx)
	if errors.Is(err, catalog.ErrNoTable) {
		return nil
	} else if err != nil {
		return err
	}
	p.use(meta)
	if p.offsets, err = p.committer.Recover(ctx); err != nil {
		return err
	}
	p.mark, _ = committer.Replayed(meta) // its error is Recover's
	pending, err := p.queue.Pending(ctx, meta)
	if err != nil {
		return err
	}
	inTable, err := pending.InTable(ctx, p.table, p.offsets)
	if err != nil {
		return err
	}
	var chunk []deadletter.Letter
	size, most, try := int64(0), int64(chunkBytes), p.try
	if p.index != nil {
		most, try = keyedChunkBytes, p.tryKeyed
	}
	err = pending.Each(ctx, func(l deadletter.Letter) (err error) {
		switch {
		case l.Ahead(p.offsets):
			p.out.Ahead++
		case inTable(l):
			p.settle(l, deadletter.ReadAgain, &p.step.InTable)
		case p.index == nil && pending.MayBeInTable(l): // with keys, the key's row tells
			p.fail(l.Held("may_be_in_table", mayBeInTable))
		default:
			chunk, size = append(chunk, l), size+l.Size()
		}
		if size >= most {
			chunk, size, err = nil, 0, try(ctx, chunk)
		}
		if err == nil && p.due() {
			err = p.commit(ctx)
		}
		return err
	})
	if err == nil {
		err = try(ctx, chunk)
	}
	if err != nil {
		return err
	}
	return p.commit(ctx)
}

// use continues the pass from a new version of the table's metadata.
func (p *pass) use(meta table.Metadata) {
	p.meta, p.decoder = meta, nil
	p.committer = committer.New(meta, committer.Config{
		Table: sink.Existing(p.table), Timeout: p.Checkpoint.Timeout, FileGrace: p.Retention.FileGrace, Log: p.Log,
	})
}

// due reports whether to commit the step now: it is large, or its uncommitted files have used up an eighth of file_grace.
func (p *pass) due() bool {
	return len(p.receipts) >= receiptsPerStep ||
		p.writer != nil && (p.writer.Full() || p.Memory.Full() || time.Since(p.opened) > p.Retention.FileGrace/8)
}

func (p *pass) settle(l deadletter.Letter, outcome string, count *int64) {
	p.receipts = append(p.receipts, l.Receipt(outcome))
	*count++
}

// try decodes dead letters with the current config, and adds those that succeed to the step.
func (p *pass) try(ctx context.Context, letters []deadletter.Letter) error {
	letters, records, err := p.records(ctx, letters)
	if err != nil || len(letters) == 0 {
		return err
	}
	result, err := p.decode(ctx, records)
	if err != nil {
		return err
	}
	if result.Rows != nil {
		defer result.Rows.Release()
		if err := p.openWriter(); err != nil {
			return err
		}
		if err := p.writer.Write(ctx, result.Rows); err != nil {
			return err
		}
	}
	for i, l := range letters {
		if !p.setAside(l, records, i, &result) {
			p.settle(l, deadletter.Replayed, &p.step.Replayed)
		}
	}
	return nil
}

func (p *pass) openWriter() (err error) {
	if p.writer == nil {
		p.opened = time.Now()
		p.writer, err = sink.NewWriter(p.table, p.meta, writer.Config{Schema: p.meta.CurrentSchema(), Memory: p.Memory, Workers: 1})
	}
	return err
}

// setAside reports whether records[i] was filtered or rejected, and if so records that outcome for its dead letter. It
// consumes result.Rejects, so call it in order of i.
func (p *pass) setAside(l deadletter.Letter, records []*record.Record, i int, result *record.Changes) bool {
	if _, filtered := slices.BinarySearch(result.Filtered, i); filtered {
		p.settle(l, deadletter.Filtered, &p.step.Filtered)
		return true
	}
	if len(result.Rejects) == 0 || result.Rejects[0].Index != i {
		return false
	}
	p.fail(deadletter.NewLetter(records[i], l.TopicID(), result.Rejects[0]))
	result.Rejects = result.Rejects[1:]
	return true
}

func (p *pass) fail(l deadletter.Letter) {
	p.out.Failing.Add(l)
	p.noteStuck(l.Record())
}

// records returns the letters that have a record to try, and those records.
func (p *pass) records(ctx context.Context, letters []deadletter.Letter) (kept []deadletter.Letter, records []*record.Record, err error) {
	fetcher := p.Kafka.Fetcher()
	for _, l := range letters {
		record, err := p.record(ctx, fetcher, l)
		if errors.Is(err, source.ErrUnreadable) {
			p.fail(l.Stranded())
			continue
		} else if err != nil {
			return nil, nil, err
		}
		kept, records = append(kept, l), append(records, record)
	}
	return kept, records, nil
}

// record returns the record to decode for a dead letter, or source.ErrUnreadable. A receipt is permanent, so `where`
// may filter out only a complete record: a truncated dead letter may have lost the very field that matched.
func (p *pass) record(ctx context.Context, fetcher *source.Fetcher, l deadletter.Letter) (*record.Record, error) {
	stored := l.Record()
	if key, headers := l.Lacks(); key || headers {
		schema, _ := decode.Extend(p.meta.CurrentSchema(), p.meta.LastColumnID(), stream.AddedColumns(p.Table))
		_, keyColumn := schema.FindFieldByNameCaseInsensitive("_kafka_key")
		_, headersColumn := schema.FindFieldByNameCaseInsensitive("_kafka_headers")
		if key && (keyColumn || p.Keyed()) || headers && headersColumn {
			return fetcher.Record(ctx, stored.Topic, l.TopicID(), stored.Partition, stored.Offset)
		}
	}
	if l.Cut() {
		if meets, err := p.format.Meets(ctx, stored); meets || err != nil {
			return stored, err
		}
	} else if !l.Withheld() {
		return stored, nil
	}
	whole, unread := fetcher.Record(ctx, stored.Topic, l.TopicID(), stored.Partition, stored.Offset)
	if l.Cut() && errors.Is(unread, source.ErrUnreadable) {
		format.MarkStored(stored)
		if meets, err := p.format.Meets(ctx, stored); meets || err != nil {
			return stored, err
		}
	}
	return whole, unread
}

// decode decodes the records, after adding any columns that they or the config need.
func (p *pass) decode(ctx context.Context, records []*record.Record) (result record.Changes, err error) {
	for {
		if p.decoder == nil {
			if schema, changed := decode.Extend(p.meta.CurrentSchema(), p.meta.LastColumnID(), stream.AddedColumns(p.Table)); changed {
				result.Needs = schema
			} else if p.decoder, err = stream.NewDecoder(p.Table, p.format, schema,
				p.meta.Schemas(), p.meta.LastColumnID(), p.meta.Version()); err != nil {
				return result, err
			}
		}
		if p.decoder != nil {
			if result, err = p.decoder.Decode(ctx, records); err != nil || result.Needs == nil {
				return result, err
			}
		}
		if err := p.commit(ctx); err != nil { // a file has one schema
			return result, err
		}
		next, err := p.table.Evolve(ctx, p.meta, result.Needs)
		if errors.Is(err, table.ErrCommitFailed) {
			return result, fmt.Errorf("%w: %w", checkpoint.ErrStale, err)
		} else if err != nil {
			return result, fmt.Errorf("change the schema: %w", err)
		} else if next.CurrentSchema().ID == p.meta.CurrentSchema().ID {
			return result, errors.New("change the schema: the catalog did not apply it")
		}
		stream.LogColumns(p.Log, p.meta.CurrentSchema(), next.CurrentSchema())
		p.use(next)
	}
}

func (p *pass) commit(ctx context.Context) error { return p.commitWith(ctx, p.committer.Replay) }

// commitWith writes the step's data files and then its receipts. Neither counts until send commits both in one snapshot.
func (p *pass) commitWith(ctx context.Context, send func(context.Context, committer.Replay) error) (err error) {
	if len(p.receipts) == 0 {
		return nil
	}
	defer p.abort()
	replay := committer.Replay{From: p.mark, Behind: p.offsets}
	if p.writer != nil {
		replay.Written = p.opened
		if replay.Files, err = p.writer.Close(ctx); err != nil {
			return fmt.Errorf("write data files: %w", err)
		}
	}
	if replay.To, err = p.queue.Settle(ctx, p.mark, p.receipts); err != nil {
		return err
	}
	if err := send(ctx, replay); err != nil {
		return err
	}
	p.out.add(p.step)
	p.mark, p.receipts, p.step = replay.To, nil, Outcome{}
	return nil
}

func (p *pass) abort() {
	if p.writer != nil {
		p.writer.Abort()
		p.writer = nil
	}
}
