package format

import (
	"bytes"
	"context"
	"slices"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/avro"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// Debezium's ExtractNewRecordState flattens a change event into a plain row, as mode upsert
// takes it. Such a row may still be marked as deleted, or have placeholders for unchanged values.

var (
	// envelopeMarkers are the fields of which a whole envelope has at least one.
	envelopeMarkers = []string{"before", "after", "database"}
	// eventMarkers adds those that mark a flattened row.
	eventMarkers = append([]string{"__deleted", "__op"}, envelopeMarkers...)
)

// eventSubstrings returns byte strings to search values for. A value with none of them is a plain row, and need not be
// parsed. In Avro and Protobuf, the eventMarkers are found in the schema instead.
func eventSubstrings(format string, u *decode.Unavailable) [][]byte {
	if format != config.JSON {
		return u.InBinary()
	}
	return append(u.InJSON(), []byte(`"__deleted"`), []byte(`"__op"`), []byte(`"before"`), []byte(`"after"`), []byte(`atabase"`))
}

// flattened is a batch in upsert mode, after its delete markers and placeholders have been read.
type flattened struct {
	// rows are the records to decode: placeholders are blank, and a record that gives no row is a tombstone.
	rows   []*record.Record
	events map[int]*event // of the records that are more than a plain row, by index
}

func (f *Format) readFlattened(ctx context.Context, records []*record.Record, required func(field string) bool) (flattened, error) {
	out := flattened{rows: records}
	if f.cfg.Mode != config.Upsert {
		return out, nil
	}
	reader := flatReader{Format: f, open: f.newOpener(ctx), required: required}
	for i, r := range records {
		e, err := reader.read(r)
		if err != nil && decode.Outage(err) != nil {
			return out, err
		} else if e == nil {
			continue
		}
		if out.events == nil {
			out.rows, out.events = slices.Clone(records), map[int]*event{}
		}
		out.rows[i], out.events[i] = &e.record, e
	}
	return out, nil
}

// flatReader reads the records of one batch.
type flatReader struct {
	*Format
	open      opener
	required  func(field string) bool
	renderer  decode.Renderer
	writer    decode.Writer // of the last record
	hasMarker bool          // writer's schema has one of the eventMarkers
}

// read returns nil for a plain row, and for a value that cannot be read: its decoder says why.
func (v *flatReader) read(r *record.Record) (*event, error) {
	var op byte
	for _, h := range r.Headers {
		op = markedOp(op, h.Key, h.Value)
	}
	if r.Value == nil || op == 0 && !v.mayBeEvent(r) {
		return nil, nil
	}
	value, err := v.open(r)
	if err != nil {
		return nil, err
	}
	text := value.payload
	if value.writer != nil {
		if text, err = v.renderer.Text(value.writer, text); err != nil {
			return nil, err
		}
	}
	var unavailable []string
	enveloped := false
	isObject := json.Members(text, func(name, member []byte) {
		op, enveloped = markedOp(op, string(name), member), enveloped || slices.Contains(envelopeMarkers, string(name))
		if json.IsUnavailable(v.unavailable, member) {
			unavailable = append(unavailable, string(name))
		}
	})
	if schema, ok := value.writer.(*avro.Schema); ok { // as JSON, an array of dates no longer shows the placeholder
		unavailable = unavailableIn(schema.Value(value.payload), v.unavailable)
	}
	var other string
	if enveloped {
		other = wholeEnvelope(text)
	}
	if !isObject || op == 0 && other == "" && len(unavailable) == 0 {
		return nil, nil
	}
	e := &event{op: op, before: value, after: value, unavailable: unavailable, record: *r}
	e.record.Value = nil
	switch {
	case other != "":
		const what = "the value is not a row, so mode upsert would lose its deletes: "
		e.refusal = &decode.Refusal{Reason: decode.WrongFormat, Message: what + other}
	case op == opTruncate:
		e.refusal = &decode.Refusal{Reason: decode.NoKey, Message: "it is a truncate, which mode upsert does not apply"}
	case op == 0:
		if e.op, e.refusal = opUpdate, v.testsUnavailable(e); e.refusal == nil {
			e.record.Value = replacePayload(r.Value, value.payload, v.blank(value, unavailable))
		}
	}
	return e, nil
}

// markedOp returns opDelete or opTruncate if a field or header is such a marker, as `__deleted: true` is. Otherwise it
// returns op.
func markedOp(op byte, name string, value []byte) byte {
	if name != "__op" && name != "__deleted" {
		return op
	}
	switch value = bytes.Trim(value, `"`); {
	case name == "__deleted" && bytes.EqualFold(value, []byte("true")):
		return opDelete
	case name == "__op" && len(value) == 1 && (value[0] == opDelete || value[0] == opTruncate):
		return value[0]
	}
	return op
}

func (v *flatReader) mayBeEvent(r *record.Record) bool {
	if v.cfg.Format != config.Raw && v.eventSigns.mayBeIn(r.Value) {
		return true
	}
	if !v.hasTypedValues() {
		return false
	}
	value, err := v.open(r)
	if err == nil && value.writer != v.writer {
		v.writer, v.hasMarker = value.writer, hasMarker(value.writer.Type())
	}
	return err != nil || v.hasMarker
}

func hasMarker(t *decode.Type) bool {
	return slices.ContainsFunc(t.Parts, func(p decode.Part) bool {
		return slices.Contains(eventMarkers, p.Name) || t.Kind == decode.OneOf && hasMarker(p.Type)
	})
}

// blank returns a row's payload with null, or an empty value, in place of the placeholders in those fields.
func (v *flatReader) blank(value row, fields []string) []byte {
	if value.writer == nil {
		payload, _ := blankJSON(value.payload, v.unavailable, v.required)
		return payload
	}
	if cutter, ok := value.writer.(decode.Cutter); ok {
		if fields = slices.DeleteFunc(slices.Clone(fields), v.required); len(fields) > 0 {
			if cut, ok := cutter.Cut([]byte{}, decode.NewFilter(nil, fields), value.payload); ok {
				return cut
			}
		}
	}
	return value.payload
}

// flatSample returns the records that a new table of mode upsert takes its columns from.
func (f *Format) flatSample(ctx context.Context, sample []*record.Record) ([]*record.Record, error) {
	flat, err := f.readFlattened(ctx, sample, noneRequired)
	if err != nil || flat.events == nil {
		return sample, err
	}
	if slices.ContainsFunc(flat.rows, func(r *record.Record) bool { return r.Value != nil }) {
		return flat.rows, nil
	}
	for i, r := range sample {
		if e := flat.events[i]; e != nil && e.refusal != nil && e.refusal.Reason == decode.WrongFormat {
			return nil, cannotCreate(r, e.refusal.Message)
		}
	}
	return sample, nil
}

// buildEventOps is buildOps for one event that produced no row. reject is the row decoder's reject of e.record.
func (d *keyedDecoder) buildEventOps(ctx context.Context, c *changes, i int, e *event, r *record.Record, reject *record.Reject) error {
	rejected := len(c.result.Rejects)
	switch {
	case e.refusal != nil:
		c.result.Rejects = append(c.result.Rejects, record.Reject{Index: i, Reason: e.refusal.Reason.String(), Message: e.refusal.Message})
	case e.op == opDelete:
		if err := d.markedDelete(c, i, e, r); err != nil {
			return err
		}
	default:
		c.result.Rejects = append(c.result.Rejects, *reject)
	}
	if len(c.result.Rejects) == rejected {
		return nil
	}
	reject = &c.result.Rejects[rejected]
	if c.stale[i] = true; !d.format.filter.Cuts() {
		return nil
	}
	// Redact the original record. Replaying the blanked copy would store blanks in place of the unchanged values.
	_, cut, err := d.format.newRecordFilter(ctx)(r)
	reject.Value, reject.Withheld = cut, err != nil || reject.Reason == decode.WrongFormat.String() // an envelope has its fields elsewhere
	if e.op == opDelete && (d.format.filter.Field("__deleted").Drops() || d.format.filter.Field("__op").Drops()) {
		reject.Value, reject.Withheld = nil, true // without its marker, it would be replayed as a row
	}
	return decode.Outage(err)
}

func (d *keyedDecoder) markedDelete(c *changes, i int, e *event, r *record.Record) error {
	values := c.newValues()
	err := c.fromRow(e.before, values)
	if err == nil {
		err = c.fromKafkaKey(r, values)
	}
	if key, _ := c.keys.read(r); err == nil && key.isObject() && c.lacksOldValues(e, r) {
		return c.noKey(i, errNoOldValues, "a delete does not say which row it is for", "give the source table REPLICA IDENTITY FULL")
	}
	if err == nil {
		err = c.delete(r, values)
	}
	if err == nil {
		return nil
	}
	return c.noKey(i, err, "a delete does not say which row it is for", "have the producer send the key in the value or the Kafka key")
}
