package format

import (
	"bytes"
	"encoding/base64"
	stdjson "encoding/json"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// A delete must produce the same key values that the table stored for the row, even if Kafka Connect wrote the Kafka
// key with another converter than the value.

// setTombstoneSchemas tells each tombstone which schema its topic's rows have, if any. It uses the last row before the
// tombstone, or else any row of the topic that has been read.
func (d *debezium) setTombstoneSchemas(records []*record.Record, events []event) {
	last := map[string]*event{}
	for i, r := range records {
		if e := &events[i]; e.refusal == nil && (e.before.payload != nil || e.after.payload != nil) {
			last[r.Topic] = e
		} else if like := last[r.Topic]; e.op == opTombstone && like != nil {
			e.before.schema, e.schemaKnown = like.before.schema, true
		}
	}
	for topic, e := range last {
		d.lastSchemas.Store(topic, e.before.schema)
	}
	for i, r := range records {
		if e := &events[i]; e.op == opTombstone && !e.schemaKnown {
			schema, ok := d.lastSchemas.Load(r.Topic)
			e.before.schema, _ = schema.(*json.Schema)
			e.schemaKnown = ok
		}
	}
}

// isSchemaless reports whether an event's rows are known to have no schema.
func (c *changes) isSchemaless(e *event) bool {
	return !c.format.hasTypedValues() && e.before.schema == nil && (e.op != opTombstone || e.schemaKnown)
}

// pickKey sets e.Key to what a row would store for the Kafka key's values.
func (d *debeziumDecoder) pickKey(c *changes, e *event, key kafkaKey) error {
	if (e.op == opDelete || e.op == opTombstone) && e.before.schema != nil && key.typ == nil && key.isObject() {
		if plain, refusal := e.before.schema.Plain(key.text); refusal == nil {
			key.text = plain
		}
	}
	if key.written != nil {
		pickFields(d.key.Root, key.written, e.Key)
		for i, column := range d.key.Columns {
			isInteger := (column.Kind == decode.Int || column.Kind == decode.Long) &&
				e.Key[i] != nil && e.Key[i][0] != '"' && e.Key[i][0] != '{'
			if !isInteger && (column.Kind != decode.String || !c.isSchemaless(e)) {
				e.Key[i] = nil
			}
		}
	}
	err := c.pick(key, e.Key)
	if err == nil && e.op == opTombstone && key.isObject() && d.isAmbiguous(e, key) {
		e.keyErr = decode.Refuse(decode.NoKey, "its key may be a decimal's digits or its base64, and no row of the topic has shown which")
	}
	return err
}

// isAmbiguous reports whether a tombstone's key can be read as that of two rows.
func (d *debeziumDecoder) isAmbiguous(e *event, key kafkaKey) bool {
	typed := d.format.hasTypedValues()
	return slices.ContainsFunc(d.key.Columns, func(column *decode.Field) bool {
		value := e.Key[column.KeyIndex()]
		switch {
		case value == nil:
			return false
		case key.typ == nil:
			isNumeric := column.Kind == decode.Decimal || column.Kind == decode.Int || column.Kind == decode.Long
			return (typed || !e.schemaKnown) && isNumeric && isBase64(value)
		case typed || e.before.schema != nil || column.Kind != decode.String || e.schemaKnown && key.written != nil:
			return false
		}
		return slices.ContainsFunc(key.typ.Parts, func(p decode.Part) bool {
			_, isDecimal := p.Type.Primitive.(iceberg.DecimalType)
			return isDecimal && d.key.Column([]byte(p.Name)) == column
		})
	})
}

func isBase64(value []byte) bool {
	_, err := base64.StdEncoding.AppendDecode(nil, bytes.Trim(value, `"`))
	return value[0] == '"' && err == nil
}

func (d *debeziumDecoder) tombstone(c *changes, i int, events []event, records []*record.Record) error {
	e, r := &events[i], records[i]
	if d.hasCustomKey() && c.isIncomplete(e.Key) || len(r.Key) == 0 {
		c.result.Filtered = append(c.result.Filtered, i) // the event before it has deleted the row
		return nil
	}
	err := e.keyErr
	if err == nil {
		err = c.delete(r, e.Key)
	}
	if err == nil || decode.Outage(err) != nil {
		return err
	}
	if i > 0 && events[i-1].op == opDelete && records[i-1].Topic == r.Topic && bytes.Equal(records[i-1].Key, r.Key) {
		c.result.Filtered = append(c.result.Filtered, i)
		return nil
	}
	return c.noKey(i, err, "a tombstone does not say which row it is for",
		"give the connector's keys and values the same converter settings, or set its tombstones.on.delete=false")
}

func (d *debeziumDecoder) delete(c *changes, i int, e *event, r *record.Record) (err error) {
	// `before` is encoded like a row, but for a column outside the source's key it may hold only a zero value.
	values := e.Key
	if !d.hasCustomKey() || c.isIncomplete(values) {
		values, err = keyOf(c, e, e.before)
	}
	if err == nil && d.hasCustomKey() && c.isIncomplete(e.Key) && c.lacksOldValues(e, r) {
		err = errNoOldValues
	}
	if err == nil {
		err = c.delete(r, values)
	}
	if err == nil {
		return nil
	}
	return c.noKey(i, err, "a delete does not say which row it is for", "give the source table REPLICA IDENTITY FULL, or correct `key`")
}

var errNoOldValues = decode.Refuse(decode.NoKey,
	"`key` has columns outside the source's key, and the old row has only nulls, zeros and defaults there")

// lacksOldValues reports whether `before` lacks the real value of one of the table's key columns. Under Postgres's default
// replica identity, the columns outside the source's key hold only nulls, zeros, defaults and placeholders.
func (c *changes) lacksOldValues(e *event, r *record.Record) bool {
	key, _ := c.keys.read(r)
	if key.text == nil {
		return false
	}
	names, needed := memberNames(key.text), false
	var filled []string
	json.Members(c.text(e.before), func(name, value []byte) {
		if bytes.HasPrefix(name, []byte("__")) { // ExtractNewRecordState has added it
			return
		}
		if slices.Contains(names, string(name)) || !key.isObject() && bytes.Equal(bytes.Trim(value, `"`), bytes.Trim(key.text, `"`)) {
			return
		}
		column := c.key.Column(name)
		needed = needed || column != nil && column.Keyed()
		if !isZero(value) && !json.IsUnavailable(c.format.unavailable, value) {
			filled = append(filled, string(name))
		}
	})
	return needed && areDefaults(filled, e.before, r)
}

// areDefaults reports whether those fields of a row all hold the defaults given by the schema in Kafka Connect's
// wrapper.
func areDefaults(fields []string, old row, r *record.Record) bool {
	type described struct {
		Field   string
		Default stdjson.RawMessage
		Fields  []described
	}
	var wrapper struct{ Schema described }
	if len(fields) == 0 || old.schema == nil || stdjson.Unmarshal(r.Value, &wrapper) != nil {
		return len(fields) == 0
	}
	columns := wrapper.Schema.Fields
	if i := slices.IndexFunc(columns, func(d described) bool { return d.Field == "before" && d.Fields != nil }); i >= 0 {
		columns = columns[i].Fields
	}
	return !slices.ContainsFunc(fields, func(field string) bool {
		value := kafkaKey{text: old.payload}.member(func(name string) bool { return name == field })
		return !slices.ContainsFunc(columns, func(d described) bool { return d.Field == field && bytes.Equal(d.Default, value) })
	})
}

// isZero reports whether a JSON value is null, or what Debezium puts in its place for some type.
func isZero(value []byte) bool {
	zero := true
	if json.Members(value, func(_, member []byte) { zero = zero && isZero(member) }) {
		return zero
	}
	switch text := strings.TrimPrefix(strings.Trim(string(value), `"`), "1970-01-01"); text {
	case "null", "false", "AA==", "P0Y0M0DT0H0M0S":
		return true
	default:
		return strings.Trim(text, "0.:+-TZ []{}") == ""
	}
}

// routerField is what Debezium's ByLogicalTableRouter adds to the keys of the tables that it merges.
const routerField = "__dbz__physicalTableIdentifier"

func (d *debeziumDecoder) truncate(c *changes, i int, r *record.Record) {
	routed := d.key.Column([]byte(routerField)) != nil || bytes.Contains(r.Key, []byte(routerField))
	if !routed && !d.format.debezium.sources.note(nil) {
		c.result.Ops = append(c.result.Ops, record.Truncate)
		return
	}
	const cause, remedy = "it truncates just one of the source tables that share this table", "delete that table's rows yourself"
	c.result.Rejects = append(c.result.Rejects, record.Reject{
		Index: i, Reason: decode.NoKey.String(), Message: cause + "; " + remedy,
		Halts: true, Cause: "cannot be applied: " + cause, Remedy: remedy + ", then",
	})
}
