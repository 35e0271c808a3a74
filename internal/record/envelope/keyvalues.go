package envelope

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/kafkakey"
	"ingest/internal/record/wire"
)

// keyValues is what a Batch needs to find the keys of records. A key is held as a JSON value for each of its columns. The
// functions named from… fill those values that are still nil.
type keyValues struct {
	key      *decode.Key
	keys     *kafkakey.Reader // its Outage is the batch's
	renderer wire.Renderer
	reader   *decode.KeyReader      // made when it is needed
	evidence map[string]keyEvidence // by topic; see evidenceFor
	spare    [][]byte               // preallocated for newValues
}

// newValues returns a nil value for each key column.
func (k *keyValues) newValues() [][]byte {
	n := len(k.key.Columns)
	if len(k.spare) < n {
		k.spare = make([][]byte, 128*n)
	}
	values := k.spare[:n:n]
	k.spare = k.spare[n:]
	return values
}

// isIncomplete reports whether a key column has no value yet. Kafka columns do not count, as they come from the record.
func (k *keyValues) isIncomplete(values [][]byte) bool {
	return slices.ContainsFunc(k.key.InValues, func(f *decode.Field) bool { return values[f.KeyIndex()] == nil })
}

var errKeyOfElement = decode.Advise(decode.NoKey, "the Kafka key names a record, and `key` names an element of its list",
	"to replace and delete a record's rows together, set `key` to the record's own columns")

// fromKafkaKey reads r's Kafka key.
func (b *Batch) fromKafkaKey(r *record.Record, values [][]byte) *decode.Refusal {
	if !b.isIncomplete(values) {
		return nil
	} else if b.Origins != nil && !b.grouped && b.cfg.KeepsLast() {
		return errKeyOfElement
	}
	keyIsUUID := len(values) == 1 && b.key.Columns[0].Kind == decode.UUID
	if len(r.Key) == 16 && keyIsUUID && b.cfg.KeyFormat == config.Raw && !wire.IsText(r.Key) {
		return b.fromKey(kafkakey.Key{Raw: r.Key}, values) // even if it starts like a schema's ID
	}
	key, refusal := b.readKey(r)
	if refusal != nil && key.Raw != nil {
		return refusal.Or("if the key is a Long or Integer from Java, set `key_format: integer`")
	} else if refusal != nil {
		return refusal
	}
	return b.fromKey(key, values)
}

// fromKey takes what a parsed Kafka key has.
func (b *Batch) fromKey(key kafkakey.Key, values [][]byte) *decode.Refusal {
	if key.IsObject() {
		if refusal := b.fromTyped(key.Value, values); refusal != nil {
			return refusal
		}
	} else if b.cfg.KeepsFirst() && !key.IsNull() {
		// Such a key is often a user or device ID. Deduplicating by it would lose all but one of that user's records.
		return &decode.Refusal{Reason: decode.NoKey, Message: "it names no column, and mode dedup takes such a key only as `_kafka_key`"}
	}
	return key.Pick(b.key, values)
}

// fromTyped takes the values for which an Avro or Protobuf row stores something other than its JSON form would, such as
// bytes in a string column.
func (b *Batch) fromTyped(row decode.Value, values [][]byte) *decode.Refusal {
	if row.Writer() == nil || !b.Values.Typed() {
		return nil
	}
	if b.reader == nil {
		b.reader = b.key.NewReader()
	}
	return b.reader.Read(row.Writer(), row.Payload, values)
}

// fromRow takes what a row has, as far as it can be read.
func (b *Batch) fromRow(row decode.Value, values [][]byte) *decode.Refusal {
	if !b.isIncomplete(values) || row.Payload == nil {
		return nil
	}
	refusal := b.fromTyped(row, values)
	if refusal == nil {
		kafkakey.PickFields(b.key.Root, b.renderer.JSON(row), values)
	}
	return refusal
}

// appendKey appends a key, whose Kafka columns come from r.
func (b *Batch) appendKey(to *decode.Builder, r *record.Record, values [][]byte) (refusal *decode.Refusal) {
	isWholeKey := func(c *decode.Field) bool { return strings.EqualFold(c.Path, kafkakey.Column) }
	if b.cfg.KeyFormat != config.Raw && slices.ContainsFunc(b.key.Columns, isWholeKey) {
		withText := *r
		if withText.Key, refusal = b.keys.Text(r); refusal != nil {
			return refusal
		}
		r = &withText
	}
	return to.AppendKey(values, r)
}

// checkKey says why values are not a valid key, or returns nil.
func (b *Batch) checkKey(r *record.Record, values [][]byte) *decode.Refusal {
	scratch := b.key.NewBuilder()
	defer scratch.Discard()
	return b.appendKey(scratch, r, values)
}

// oneKey returns a key as a batch of one row, or nil if it is not valid.
func (b *Batch) oneKey(r *record.Record, values [][]byte) arrow.RecordBatch {
	one := b.key.NewBuilder()
	_ = b.appendKey(one, r, values) // then there is no row
	return one.Finish()
}
