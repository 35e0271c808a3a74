package format

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/avro"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// debezium is what a Format needs to take rows out of change events.
type debezium struct {
	rows        *Format                          // reads the rows in the events' `after`
	deadLetters *Format                          // reads whole events, and applies `drop` to `before` and `after`
	jsonRows    memo[*json.Schema, *json.Schema] // by envelope
	avroRows    memo[avroRowType, *avro.Schema]
	sources     sourceTables
	lastSchemas sync.Map // by topic, the *json.Schema of its last row; nil if that had none
}

func newDebezium(f *Format) *debezium {
	d := &debezium{rows: &Format{cfg: f.cfg, filter: f.filter, keyText: f.keyText, values: &jsonValues{fromEvents: true}}}
	d.rows.cfg.Mode = config.Append
	if f.cfg.Format == config.Avro {
		resolve := func(r *record.Record) (decode.Writer, []byte, error) {
			return r.Context.(*event).after.writer, r.Value, nil
		}
		d.rows.values = typed{func(context.Context) decode.Resolver { return resolve }}
	} else {
		f.values.(*jsonValues).connect = &json.Unwrapper{} // the declared columns are not the envelope's
	}
	drop := []string{"source.query"} // the statement, with its values
	for _, path := range f.cfg.Drop {
		drop = append(drop, "before."+path, "after."+path)
	}
	d.deadLetters = &Format{cfg: f.cfg, filter: decode.NewFilter(nil, drop), values: f.values}
	return d
}

// rowsOf returns a record for the `after` of each event that puts a row, and the indexes of those events.
func rowsOf(events []event) (rows []*record.Record, indexes []int) {
	rows, indexes = make([]*record.Record, 0, len(events)), make([]int, 0, len(events))
	for i := range events {
		if events[i].puts() {
			rows, indexes = append(rows, &events[i].record), append(indexes, i)
		}
	}
	return rows, indexes
}

func noneRequired(string) bool { return false }

func keyless(r *record.Record) error {
	return &checkpoint.Halt{
		Cause: fmt.Sprintf("the change at %s has no key, so its source table has no primary key", position(r)),
		Remedy: "set `key` to columns that identify a row; or, to keep every change as a row of a new table, " +
			"give the topic an entry with `mode: append` and `where: {op: [r, c, u, d, t]}`",
	}
}

func position(r *record.Record) string {
	return fmt.Sprintf("topic %q partition %d offset %d", r.Topic, r.Partition, r.Offset)
}

// debeziumDecoder mirrors a source table.
type debeziumDecoder struct {
	format *Format
	key    *decode.Key
	rows   record.Decoder
}

// hasCustomKey reports whether the config sets `key`, which may differ from the source table's primary key.
func (d *debeziumDecoder) hasCustomKey() bool { return len(d.format.cfg.Key) > 0 }

func (d *debeziumDecoder) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	events, err := d.format.readEvents(ctx, records, d.key.Requires)
	if err == nil {
		err = d.format.sampleKeyEncoding(ctx, d.key, records)
	}
	if err != nil {
		return record.Changes{}, err
	}
	d.format.debezium.setTombstoneSchemas(records, events)
	d.format.debezium.sources.note(events)
	c := d.format.newChanges(ctx, d.key, records)
	for i, r := range records {
		e := &events[i]
		if e.op == opTruncate || e.op == opTombstone && !e.schemaKnown {
			if err := c.loadHistory(r.Topic); err != nil {
				return c.finish(err)
			}
			d.format.debezium.setTombstoneSchemas(records[i:i+1], events[i:i+1])
		}
		if err := d.prepare(c, e, r); err != nil {
			return c.finish(err)
		}
	}
	rows, _ := rowsOf(events)
	result, err := d.rows.Decode(ctx, rows)
	if err != nil || result.Needs != nil {
		c.deleted.Discard()
		return result, err
	}
	if err = d.buildOps(c, records, events, c.takeRows(result, len(records))); err == nil {
		err = d.redactDeadLetters(ctx, records, c.result.Rejects)
	}
	for _, reject := range c.result.Rejects {
		c.stale[reject.Index] = events[reject.Index].op != 0 && !reject.Halts // the source has made a change that the mirror lacks
	}
	if err == nil {
		err = c.markStale(ctx, records)
	}
	return c.finish(err)
}

// prepare reads an event's Kafka key, and refuses what cannot be applied.
func (d *debeziumDecoder) prepare(c *changes, e *event, r *record.Record) error {
	if e.refusal != nil || e.op == opTruncate || e.op == opMessage {
		return nil
	}
	e.Key = c.newValues()
	read := c.keys.read
	if mayBeMisread(r.Key) && isText(r.Key) { // Debezium's own keys are objects, and a binary one is refused
		read = c.readKey
	}
	key, err := read(r)
	if isDoubtfulKey(err) { // an event with a row has its key there
		e.keyErr, e.refusal = err, d.format.testsUnavailable(e)
		return nil
	}
	if err == nil && !d.hasCustomKey() {
		if err := d.checkSourceKey(e, r, key); err != nil {
			return err
		}
	}
	// A scalar Kafka key does not name its column, so it is usable only if the table's key is the source's.
	if err == nil && (key.isObject() || !d.hasCustomKey()) {
		err = d.pickKey(c, e, key)
	}
	if decode.Outage(err) != nil {
		return err
	}
	if err != nil && !d.hasCustomKey() {
		e.refusal = &decode.Refusal{Reason: decode.NoKey, Message: "the Kafka key cannot be read: " + d.format.keyErrorText(err)}
	}
	lacksBefore := e.op == opUpdate && e.before.payload == nil
	if d.format.cfg.HaltOnStaleRow && d.hasCustomKey() && lacksBefore && key.isObject() && c.isIncomplete(e.Key) {
		e.refusal = &decode.Refusal{Reason: decode.Missing, Message: "`key` has columns outside the source's key, " +
			"and the update does not say what they were before; give the source table REPLICA IDENTITY FULL"}
	}
	e.refusal = cmp.Or(d.format.testsUnavailable(e), e.refusal)
	return nil
}

// testsUnavailable refuses an event if `where` tests a field that holds Debezium's placeholder for an unchanged value.
func (f *Format) testsUnavailable(e *event) *decode.Refusal {
	for _, field := range e.unavailable {
		if f.filter.Field(field).Tests() {
			return &decode.Refusal{Reason: decode.Missing, Message: fmt.Sprintf(
				"`where` looks at field %q, which the source left out as unchanged; give the source table REPLICA IDENTITY FULL",
				decode.Excerpt([]byte(field)))}
		}
	}
	return nil
}

// checkSourceKey halts the table if a change has no Kafka key, or one whose fields are not exactly the table's key
// columns.
func (d *debeziumDecoder) checkSourceKey(e *event, r *record.Record, key kafkaKey) error {
	if key.text == nil && key.raw == nil && e.op != opTombstone {
		return keyless(r)
	} else if !key.isObject() {
		return nil
	}
	fields, known := 0, 0
	json.Members(key.text, func(name, _ []byte) {
		fields++
		if column := d.key.Column(name); column != nil && column.Keyed() {
			known++
		}
	})
	if known == fields && known == len(d.key.Columns) {
		return nil
	}
	var columns []string
	for _, column := range d.key.Columns {
		columns = append(columns, column.Path)
	}
	sourceKey := listed(memberNames(key.text))
	return &checkpoint.Halt{
		Cause: fmt.Sprintf("the source's key is %s at %s, but the table's is %s", sourceKey, position(r), listed(columns)),
		Remedy: "if the table's key still identifies a row, set `key` to it; " +
			"otherwise mirror a new snapshot of the source into a new table",
	}
}

// buildOps turns each event into operations or a reject, once the rows have been decoded.
func (d *debeziumDecoder) buildOps(c *changes, records []*record.Record, events []event, skipped skippedRecords) (err error) {
	decoded, rows := 0, 0
	for i, r := range records {
		switch e := &events[i]; {
		case e.refusal != nil:
			reject := record.Reject{Index: i, Reason: e.refusal.Reason.String(), Message: e.refusal.Message}
			if e.op == 0 && e.refusal.Reason != decode.NotDebezium {
				reject = d.format.unreadable(i, e.refusal)
			}
			c.result.Rejects = append(c.result.Rejects, reject)
		case e.op == opTruncate:
			d.truncate(c, i, r)
		case e.op == opMessage:
			c.result.Filtered = append(c.result.Filtered, i)
		case e.op == opTombstone:
			err = d.tombstone(c, i, events, records)
		case e.op == opDelete:
			err = d.delete(c, i, e, r)
		default:
			reject, filtered := skipped.of(decoded)
			if decoded++; reject != nil {
				message := reject.Message + remedyFor(e, reject)
				c.result.Rejects = append(c.result.Rejects, record.Reject{Index: i, Reason: reject.Reason, Message: message})
			} else if filtered {
				err = d.unmatched(c, i, e, r)
			} else {
				err = d.put(c, rows, e, r)
				rows++
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remedyFor returns a remedy to append to a rejected row's message, if there is one specific to Debezium.
func remedyFor(e *event, reject *record.Reject) string {
	switch {
	case reject.Reason == decode.NoKey.String():
		return "; correct `key`, or have the connector include that column"
	case reject.Reason == decode.Inexact.String():
		return "; Iceberg cannot change a column's scale: rename the column, " +
			"declare one of its old name and the source's type under `schema`, " +
			"and replay the dead letters, or mirror a new snapshot of the source into a new table"
	case reject.Reason == decode.Mismatch.String() && e.after.schema == nil && e.after.writer == nil:
		return "; without a schema, a decimal's scale and a time's unit are unknown: " +
			"set the connector's value.converter.schemas.enable=true, " +
			"or decimal.handling.mode=string and time.precision.mode=isostring"
	}
	return ""
}

// keyOf returns the values of a row's key columns. Those that the row lacks come from the Kafka key.
func keyOf(c *changes, e *event, row row) ([][]byte, error) {
	values := c.newValues()
	if err := c.fromRow(row, values); err != nil {
		return nil, err
	}
	for i, value := range values {
		if value == nil {
			values[i] = e.Key[i]
		}
	}
	return values, nil
}

// previousKey returns the row's old key if an update changed it, or nil. When the source's primary key changes, Debezium
// sends a delete and a create, but a change to a custom `key` arrives as a plain update.
func (d *debeziumDecoder) previousKey(c *changes, e *event) [][]byte {
	if !d.hasCustomKey() || e.op != opUpdate || e.before.payload == nil || !c.isIncomplete(e.Key) {
		return nil
	}
	now, _ := keyOf(c, e, e.after)
	if old, err := keyOf(c, e, e.before); err == nil && !c.isIncomplete(old) && !slices.EqualFunc(old, now, bytes.Equal) {
		return old
	}
	return nil
}

// unmatched deletes the key of a row that does not meet `where`.
func (d *debeziumDecoder) unmatched(c *changes, i int, e *event, r *record.Record) (err error) {
	values := d.previousKey(c, e)
	if values == nil {
		values, err = keyOf(c, e, e.after)
	}
	if err == nil {
		err = c.delete(r, values)
	}
	if err != nil {
		c.result.Filtered = append(c.result.Filtered, i)
	}
	return decode.Outage(err)
}

func (d *debeziumDecoder) put(c *changes, row int, e *event, r *record.Record) error {
	old := d.previousKey(c, e)
	if old != nil {
		if err := c.delete(r, old); err == nil {
			c.moves = append(c.moves, len(c.result.Ops)-1)
		} else if err := decode.Outage(err); err != nil { // a key that does not fit has no row
			return err
		}
	}
	c.result.Ops = append(c.result.Ops, record.Put)
	c.keepUnchanged(row, e, r, old)
	return nil
}

// keepUnchanged records the columns that the event left out as unchanged. They keep their values from the previous row
// with the same key or, if the key changed, from the row with the key old.
func (c *changes) keepUnchanged(row int, e *event, r *record.Record, old [][]byte) {
	unchanged := record.Unchanged{Row: row}
	for _, field := range e.unavailable {
		column := c.key.Column([]byte(field))
		if c.format.filter.Field(field).Drops() || column != nil && column.Keyed() {
			continue
		}
		if column != nil {
			unchanged.Fields = append(unchanged.Fields, column.ID())
		}
		if column == nil && c.format.cfg.Evolve || column != nil && c.format.debezium != nil && c.mayBeRenamed(e, column) {
			c.noteIgnored("the unchanged value of " + decode.Excerpt([]byte(field)) +
				", if the source has renamed that column: then snapshot its table again")
		}
	}
	if len(unchanged.Fields) == 0 {
		return
	}
	if old == nil {
		old = c.oldKey(e, r)
	}
	if old != nil {
		unchanged.OldKey = c.oneKey(r, old)
	}
	c.result.Unchanged = append(c.result.Unchanged, unchanged)
}

// mayBeRenamed reports whether added may be an older column that the source has renamed: it was added after the table
// was created, and the row lacks an older column. The previous row may then hold the value in that older column.
func (c *changes) mayBeRenamed(e *event, added *decode.Field) bool {
	columns := c.key.Root.Children
	isSourceTime := func(f *decode.Field) bool { return f.Path == config.SourceTimeColumn }
	if i := slices.IndexFunc(columns, isSourceTime); i >= 0 && added.ID() < columns[i].ID() {
		return false
	}
	has := map[*decode.Field]bool{}
	for _, name := range append(memberNames(c.text(e.after)), e.unavailable...) {
		has[c.key.Column([]byte(name))] = true
	}
	return slices.ContainsFunc(columns, func(f *decode.Field) bool {
		return !has[f] && f.ID() < added.ID() && !f.FromKafka() && !f.Keyed() &&
			f.Path != config.SourceTimeColumn && !c.format.filter.Field(f.Path).Drops()
	})
}

// oldKey reads the __debezium.oldkey header, which marks the create that follows the delete when a primary key
// changes. Kafka Connect writes it as JSON, whatever the format of keys.
func (c *changes) oldKey(e *event, r *record.Record) [][]byte {
	i := slices.IndexFunc(r.Headers, func(h record.Header) bool { return h.Key == "__debezium.oldkey" })
	if i < 0 {
		return nil
	}
	key, _, _ := c.keys.json(controlEscapes(r.Headers[i].Value), false)
	if !key.isObject() {
		return nil
	}
	old := row{payload: key.text}
	if key.typ == nil {
		old.schema = e.after.schema
	} else if key.written != nil && c.isSchemaless(e) {
		old.payload = key.written
	}
	values, _ := keyOf(c, e, old)
	return values
}

// controlEscapes escapes the control characters that Connect's default header converter leaves raw in JSON strings.
// The converter writes no white space between tokens, so every such character is inside a string.
func controlEscapes(text []byte) (out []byte) {
	for _, ch := range text {
		if ch < ' ' {
			out = fmt.Appendf(out, `\u%04x`, ch)
		} else {
			out = append(out, ch)
		}
	}
	return out
}

// redactDeadLetters removes the dropped fields from the rejected records. Where it cannot, it withholds the whole value.
func (d *debeziumDecoder) redactDeadLetters(ctx context.Context, records []*record.Record, rejects []record.Reject) error {
	if len(rejects) == 0 || !d.format.filter.Cuts() {
		return nil
	}
	redact := d.format.debezium.deadLetters.newRecordFilter(ctx)
	for i := range rejects {
		reject := &rejects[i]
		if reject.Reason == decode.NotDebezium.String() {
			reject.Withheld = true // its fields may be anywhere
			continue
		}
		_, cut, err := redact(records[reject.Index])
		refusal, refused := errors.AsType[*decode.Refusal](err)
		if err != nil && !refused {
			return err
		}
		reject.Value, reject.Withheld = cut, refused && refusal.Reason != decode.Tombstone
	}
	return nil
}
