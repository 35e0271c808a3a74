package format

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"ingest/internal/record"
	"ingest/internal/record/avro"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// Debezium's operations, and one for the tombstone that follows a delete.
const (
	opRead      = 'r'
	opCreate    = 'c'
	opUpdate    = 'u'
	opDelete    = 'd'
	opTruncate  = 't'
	opMessage   = 'm'
	opTombstone = '0'
)

// event is a parsed Debezium change event.
type event struct {
	decode.Supplement
	op            byte
	before, after row
	source        sourceTable
	unavailable   []string        // fields of after that hold the placeholder for an unchanged value
	refusal       *decode.Refusal // if the record cannot be used
	schemaKnown   bool            // for a tombstone: before.schema is that of its topic's rows, or nil if they have none
	keyErr        error           // why a tombstone's key cannot be trusted
	record        record.Record   // with after as its value and the event as its Context
}

func (e *event) puts() bool {
	return e.refusal == nil && (e.op == opRead || e.op == opCreate || e.op == opUpdate)
}

// envelope holds an event's outer fields, whether they came as JSON or as Avro.
type envelope struct {
	op                 []byte
	hasRows, hasSource bool
	textRows           bool  // before or after is a string
	micros, millis     int64 // of the change in the source
	processed          int64 // when Debezium read it, in milliseconds
}

// eventReader parses the change events of one batch.
type eventReader struct {
	*debezium
	unavailable *decode.Unavailable
	open        opener
	probe       *decode.Probe
	// required reports whether a field's column cannot be null. Such a field keeps its placeholder.
	required func(field string) bool
}

func (f *Format) readEvents(ctx context.Context, records []*record.Record, required func(string) bool) ([]event, error) {
	reader := eventReader{f.debezium, f.unavailable, f.newOpener(ctx), decode.NewProbe(nil, nil), required}
	all := make([]event, len(records))
	for i, r := range records {
		e := &all[i]
		err := reader.read(e, r)
		refusal, refused := errors.AsType[*decode.Refusal](err)
		switch {
		case refused && refusal.Reason == decode.Tombstone:
			e.op = opTombstone
		case refused:
			e.refusal = refusal
		case err != nil:
			return nil, err
		case e.puts():
			e.Context, e.record = contextOf(r), *r
			e.record.Value, e.record.Context = e.after.payload, e
		}
	}
	return all, nil
}

func (v *eventReader) read(e *event, r *record.Record) error {
	if len(r.Value) > decode.MaxRecordSize {
		return decode.RefuseSize(r.Value)
	}
	value, err := v.open(r)
	if err != nil {
		return err
	}
	if value.writer != nil {
		return v.readAvro(e, value)
	}
	return v.readJSON(e, value)
}

func (v *eventReader) readJSON(e *event, value row) error {
	var env envelope
	var source []byte
	isObject := json.Members(value.payload, func(name, value []byte) {
		switch string(name) {
		case "op":
			if value[0] == '"' {
				env.op = value[1 : len(value)-1]
			}
		case "before", "after":
			row := &e.after
			if name[0] == 'b' {
				row = &e.before
			}
			if env.hasRows, env.textRows = true, env.textRows || value[0] == '"'; value[0] == '{' {
				row.payload = value
			}
		case "source":
			source, env.hasSource = value, value[0] == '{'
		case "ts_ms":
			env.processed = jsonInt(value)
		}
	})
	if !isObject {
		return json.Check(value.payload)
	}
	json.Members(source, func(name, value []byte) {
		switch string(name) {
		case "ts_ms":
			env.millis = jsonInt(value)
		case "ts_us":
			env.micros = jsonInt(value)
		default:
			if part := e.source.field(string(name)); part != nil && value[0] == '"' {
				*part = value[1 : len(value)-1]
			}
		}
	})
	if !e.setOpAndTime(env) {
		return notEnvelope(env, memberNames(value.payload))
	}
	if value.schema != nil {
		e.after.schema = v.jsonRows.get(value.schema, func() *json.Schema { return value.schema.Field("after") })
		e.before.schema = e.after.schema
	}
	if e.op == opCreate || e.op == opUpdate {
		e.after.payload, e.unavailable = blankJSON(e.after.payload, v.unavailable, v.required)
	}
	return nil
}

func jsonInt(value []byte) int64 {
	n, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil {
		return 0
	}
	return n
}

func memberNames(object []byte) (names []string) {
	json.Members(object, func(name, _ []byte) { names = append(names, string(name)) })
	return names
}

// blankJSON replaces placeholders with null, since they may not fit their columns' types, except in required fields.
// It also returns the names of all fields that had one.
func blankJSON(whole []byte, u *decode.Unavailable, required func(field string) bool) (out []byte, fields []string) {
	from := 0
	json.Members(whole, func(name, value []byte) {
		if !json.IsUnavailable(u, value) {
			return
		}
		if fields = append(fields, string(name)); !required(string(name)) {
			start := cap(whole) - cap(value)
			out, from = append(append(out, whole[from:start]...), "null"...), start+len(value)
		}
	})
	if out == nil {
		return whole, fields
	}
	return append(out, whole[from:]...), fields
}

// unavailableIn names the fields of an Avro record that have a placeholder.
func unavailableIn(record avro.Value, u *decode.Unavailable) (fields []string) {
	record.Fields(func(name string, field avro.Value) {
		if field.IsUnavailable(u) {
			fields = append(fields, name)
		}
	})
	return fields
}

func (v *eventReader) readAvro(e *event, value row) error {
	if err := v.probe.Read(value.writer, value.payload); err != nil {
		return err
	}
	whole := value.writer.(*avro.Schema).Value(value.payload)
	if whole.IsNull() {
		return errTombstone
	}
	var env envelope
	var before, after, source avro.Value
	whole.Fields(func(name string, field avro.Value) {
		switch name {
		case "op":
			env.op = field.Text()
		case "before":
			before, env.hasRows = field, true
		case "after":
			after, env.hasRows = field, true
		case "source":
			source, env.hasSource = field, field.IsRecord()
		case "ts_ms":
			env.processed = field.Int()
		}
	})
	source.Fields(func(name string, field avro.Value) {
		switch name {
		case "ts_ms":
			env.millis = field.Int()
		case "ts_us":
			env.micros = field.Int()
		default:
			if part := e.source.field(name); part != nil {
				*part = field.Text()
			}
		}
	})
	env.textRows = before.Text() != nil || after.Text() != nil
	e.before, e.after = v.avroRow(before, nil), v.avroRow(after, nil)
	if !e.setOpAndTime(env) {
		var names []string
		whole.Fields(func(name string, _ avro.Value) { names = append(names, name) })
		return notEnvelope(env, names)
	}
	if e.op != opCreate && e.op != opUpdate {
		return nil
	}
	e.unavailable = unavailableIn(after, v.unavailable)
	// Avro has no null for a field that is not optional, so these are left out.
	blank := slices.DeleteFunc(slices.Clone(e.unavailable), v.required)
	if len(blank) > 0 && len(blank) < len(after.Type().Parts) {
		e.after = v.avroRow(after, blank)
	}
	return nil
}

// avroRowType is a record without some of its fields.
type avroRowType struct {
	record  *decode.Type
	without string
}

func (v *eventReader) avroRow(value avro.Value, without []string) row {
	if !value.IsRecord() {
		return row{}
	}
	typ := avroRowType{value.Type(), strings.Join(without, "\x00")}
	return row{payload: value.Payload(without), writer: v.avroRows.get(typ, func() *avro.Schema { return value.Schema(without) })}
}

// setOpAndTime sets the event's operation and source time. It reports false if env is not a valid Debezium envelope.
func (e *event) setOpAndTime(env envelope) bool {
	if len(env.op) != 1 || env.textRows {
		return false
	}
	switch env.op[0] {
	case opRead, opCreate, opUpdate:
		if e.after.payload == nil {
			return false
		}
	case opDelete, opTruncate, opMessage:
		if !env.hasRows && !env.hasSource {
			return false
		}
	default:
		return false
	}
	switch e.op = env.op[0]; {
	case env.micros != 0:
		e.SourceTime = time.UnixMicro(env.micros)
	case env.millis != 0:
		e.SourceTime = time.UnixMilli(env.millis)
	case env.processed != 0: // some snapshots have no time in the source
		e.SourceTime = time.UnixMilli(env.processed)
	}
	return true
}

// notEnvelope returns the refusal of a record that is not a change event, and guesses from its fields what it is
// instead, such as a heartbeat. The message quotes no value.
func notEnvelope(env envelope, fields []string) error {
	has := func(name string) bool { return slices.Contains(fields, name) }
	const leaveOut = "; leave its topic out of `topics` or `topic_pattern`, or give it an entry with `mode: append`"
	var what string
	switch {
	case env.op != nil && env.textRows:
		what = "its rows are JSON text, as from the MongoDB connector; " + mongoRemedy
	case env.op != nil && env.hasRows:
		what = "its `op` is none of r, c, u, d, t and m, or it lacks the row in `after`; have the connector send its events unchanged"
	case otherTool(fields) != "":
		what = otherTool(fields)
	case has("ddl") || has("tableChanges"):
		what = "it is a schema change" + leaveOut
	case has("ts_ms") && len(fields) == 1:
		what = "it is a heartbeat" + leaveOut
	case has("status") && has("event_count"):
		what = "it marks a transaction's boundary" + leaveOut
	case has("specversion"):
		what = "it is a CloudEvent; set the connector's value.converter to one for JSON or Avro"
	default:
		what = "it has no `op` with `before` and `after`, as when ExtractNewRecordState has flattened it; remove that transform, " +
			"or give it delete.tombstone.handling.mode=rewrite and set `mode: upsert` and `key`"
	}
	return decode.Refuse(decode.NotDebezium, "the value is not a Debezium change event: %s", what)
}
