package format

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

// changes builds the puts and deletes that one batch of records makes in a keyed table.
type changes struct {
	format   *Format
	key      *decode.Key
	keys     *kafkaKeys
	keyText  func(*record.Record) ([]byte, error) // nil unless the key has _kafka_key as text
	renderer decode.Renderer
	reader   *decode.KeyReader // made when it is needed

	batch    []*record.Record
	evidence map[string]keyEvidence // by topic; see evidenceFor

	result  record.Changes
	moves   []int
	stale   map[int]bool
	deleted *decode.Builder
	spare   [][]byte // preallocated for newValues
}

func (f *Format) newChanges(ctx context.Context, key *decode.Key, batch []*record.Record) *changes {
	c := &changes{format: f, batch: batch, key: key, keys: f.newKafkaKeys(ctx), deleted: key.NewBuilder(), stale: map[int]bool{}}
	if f.keyText != nil && slices.ContainsFunc(key.Columns, func(c *decode.Field) bool { return strings.EqualFold(c.Path, "_kafka_key") }) {
		c.keyText = f.keyText(ctx)
	}
	return c
}

// finish returns the result. If err is set, it releases the result and returns err.
func (c *changes) finish(err error) (record.Changes, error) {
	c.result.Deleted = c.deleted.Finish()
	if err != nil {
		c.result.Release()
		return record.Changes{}, err
	}
	c.result.Sources = sourcesOf(c.result, len(c.batch), c.moves)
	if !slices.ContainsFunc(c.result.Ops, func(op record.Op) bool { return op != record.Put }) {
		c.result.Ops = nil
	}
	return c.result, nil
}

// newValues returns a slice with one nil entry for each key column, to be filled with JSON values.
func (c *changes) newValues() [][]byte {
	n := len(c.key.Columns)
	if len(c.spare) < n {
		c.spare = make([][]byte, 128*n)
	}
	values := c.spare[:n:n]
	c.spare = c.spare[n:]
	return values
}

// isIncomplete reports whether a key column has no value yet. Kafka columns do not count, as they come from the
// record.
func (c *changes) isIncomplete(values [][]byte) bool {
	return slices.ContainsFunc(c.key.Columns, func(f *decode.Field) bool { return values[f.KeyIndex()] == nil && !f.FromKafka() })
}

// fromKafkaKey fills the missing values from r's Kafka key. Any error but a *Refusal is an outage.
func (c *changes) fromKafkaKey(r *record.Record, values [][]byte) error {
	if !c.isIncomplete(values) {
		return nil
	}
	keyIsUUID := len(values) == 1 && c.key.Columns[0].Kind == decode.UUID
	if len(r.Key) == 16 && keyIsUUID && c.format.cfg.KeyFormat == config.Raw && !isText(r.Key) {
		return c.pick(kafkaKey{raw: r.Key}, values) // even if it starts like a schema's ID
	}
	key, err := c.readKey(r)
	if refusal, ok := errors.AsType[*decode.Refusal](err); ok && key.raw != nil {
		return decode.Refuse(refusal.Reason, "%s; if the key is a Long or Integer from Java, set `key_format: integer`", refusal.Message)
	} else if err != nil {
		return err
	}
	return c.pick(key, values)
}

// pick fills the missing values from a parsed Kafka key, as far as it has them.
func (c *changes) pick(key kafkaKey, values [][]byte) error {
	if c.format.cfg.Mode == config.Dedup && !key.isObject() && (key.text != nil || key.raw != nil) {
		// Such a key is often a user or device ID. Deduplicating by it would lose all but one of that user's records.
		return decode.Refuse(decode.NoKey, "it names no column, and mode dedup takes such a key only as `_kafka_key`")
	}
	if key.isObject() {
		if err := c.fromTyped(key.record, values); err != nil {
			return err
		}
	}
	return key.pick(c.key, values)
}

// fromTyped fills the missing values for which an Avro or Protobuf row stores something other than its JSON form
// would, such as bytes in a string column.
func (c *changes) fromTyped(row row, values [][]byte) error {
	if row.writer == nil || !c.format.hasTypedValues() {
		return nil
	}
	if c.reader == nil {
		c.reader = c.key.NewReader()
	}
	return c.reader.Read(row.writer, row.payload, values)
}

// fromRow fills the missing values from a row, as far as it can be read. The error is a *Refusal.
func (c *changes) fromRow(row row, values [][]byte) error {
	if !c.isIncomplete(values) || row.payload == nil {
		return nil
	}
	err := c.fromTyped(row, values)
	if err == nil {
		pickFields(c.key.Root, c.text(row), values)
	}
	return err
}

// text returns a row as plain JSON, or nil if it cannot be read.
func (c *changes) text(row row) []byte {
	text := row.payload
	if row.writer != nil {
		text, _ = c.renderer.Text(row.writer, text)
	} else if row.schema != nil && text != nil {
		plain, refusal := row.schema.Plain(text)
		if text = plain; refusal != nil {
			return nil
		}
	}
	return text
}

// delete adds a Delete of the key in values, or returns why they are not a valid key.
func (c *changes) delete(r *record.Record, values [][]byte) error {
	err := c.appendKey(c.deleted, r, values)
	if err == nil {
		c.result.Ops = append(c.result.Ops, record.Delete)
	}
	return err
}

func (c *changes) appendKey(b *decode.Builder, r *record.Record, values [][]byte) (err error) {
	if c.keyText != nil {
		withText := *r
		if withText.Key, err = c.keyText(r); err != nil {
			return err
		}
		r = &withText
	}
	if refusal := b.AppendKey(values, r); refusal != nil {
		return refusal
	}
	return nil
}

// oneKey returns a key as a batch of one row, or nil if it is not valid.
func (c *changes) oneKey(r *record.Record, values [][]byte) arrow.RecordBatch {
	b := c.key.NewBuilder()
	_ = c.appendKey(b, r, values) // then there is no row
	return b.Finish()
}

// noKey rejects record i if err is a *Refusal of its key. It returns any other error, which is an outage.
func (c *changes) noKey(i int, err error, what, remedy string) error {
	refusal, ok := errors.AsType[*decode.Refusal](err)
	if !ok {
		return err
	}
	message := what + ": " + c.keyErrorText(refusal)
	if !strings.Contains(message, "; ") {
		message += "; " + remedy
	}
	c.result.Rejects = append(c.result.Rejects, record.Reject{Index: i, Reason: decode.NoKey.String(), Message: message})
	return nil
}

// noteIgnored counts a value that the table does not get.
func (c *changes) noteIgnored(what string) {
	if c.result.Unknown++; len(c.result.Ignored) < decode.MaxIgnored && !slices.Contains(c.result.Ignored, what) {
		c.result.Ignored = append(c.result.Ignored, what)
	}
}

// skippedRecords iterates, in order, over the records that a row decoder rejected or filtered out.
type skippedRecords struct {
	rejects  []record.Reject
	filtered []int
}

// takeRows starts c's result from the row decoder's, and returns the records that the decoder skipped.
func (c *changes) takeRows(result record.Changes, records int) skippedRecords {
	c.result = record.Changes{Rows: result.Rows, Ignored: result.Ignored, Unknown: result.Unknown}
	c.result.Ops = make([]record.Op, 0, records)
	return skippedRecords{result.Rejects, result.Filtered}
}

// of reports whether record i was rejected or filtered out. Call it for each of the decoder's records, in order.
func (v *skippedRecords) of(i int) (reject *record.Reject, filtered bool) {
	if len(v.rejects) > 0 && v.rejects[0].Index == i {
		reject, v.rejects = &v.rejects[0], v.rejects[1:]
	} else if filtered = len(v.filtered) > 0 && v.filtered[0] == i; filtered {
		v.filtered = v.filtered[1:]
	}
	return reject, filtered
}

// contextOf returns the parent for a Context that replaces the record's.
func contextOf(r *record.Record) context.Context { return cmp.Or(r.Context, context.Background()) }

// sourcesOf returns the record of each operation. moves has the index of each Delete that its record follows with a Put.
func sourcesOf(result record.Changes, records int, moves []int) []int {
	sources, skipped := make([]int, 0, records), skippedRecords{result.Rejects, result.Filtered}
	for i := range records {
		if reject, filtered := skipped.of(i); reject != nil || filtered {
			continue
		}
		if len(moves) > 0 && moves[0] == len(sources) {
			sources, moves = append(sources, i), moves[1:]
		}
		sources = append(sources, i)
	}
	return sources
}

// appendDecoder serves a table without a key.
type appendDecoder struct{ rows record.Decoder }

func (d appendDecoder) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	result, err := d.rows.Decode(ctx, records)
	if len(result.Rejects)+len(result.Filtered) > 0 {
		result.Sources = sourcesOf(result, len(records), nil)
	}
	return result, err
}
