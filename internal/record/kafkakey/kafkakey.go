// Package kafkakey reads records' Kafka keys: as the values of key columns, and as the text of _kafka_key.
package kafkakey

import (
	"bytes"
	"context"
	"encoding/binary"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strconv"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
	"ingest/internal/record/registry"
	"ingest/internal/record/wire"
)

// Key is a record's key, read for the values of key columns. The zero value is no key.
type Key struct {
	Text []byte       // valid JSON; nil if the key is neither that nor text
	Raw  []byte       // the key, if nothing has said how it is encoded
	Type *decode.Type // if it has a schema
	// Written is the original JSON object, if applying its schema made Text differ from it.
	Written []byte
	Value   decode.Value // if it has a schema
}

// IsObject reports whether the key names its fields.
func (k Key) IsObject() bool { return len(k.Text) > 0 && k.Text[0] == '{' }

// IsNull reports whether there is no key.
func (k Key) IsNull() bool { return k.Text == nil && k.Raw == nil }

// Format is how one table's keys are encoded. It is safe for concurrent use.
type Format struct {
	name    string
	formats *registry.Cache[string] // nil without a registry
	sources map[string]wire.Source  // by format
	connect json.Unwrapper
}

// New reads the files that cfg names for keys.
func New(cfg config.Table, values *wire.Values) (_ *Format, err error) {
	f := &Format{name: cfg.KeyFormat, formats: values.Formats, sources: map[string]wire.Source{}}
	for _, format := range []string{config.Avro, config.Protobuf} {
		if format == f.name || f.formats != nil && f.name == config.Raw && cfg.Keyed() {
			if f.sources[format], err = values.KeySource(cfg, format); err != nil {
				return nil, err
			}
		}
	}
	return f, nil
}

// Reader reads the keys of one batch.
type Reader struct {
	// Outage is the first error that was not a key's fault. Keys that need the registry are refused from then on, and
	// nothing that follows from the batch's keys may be used.
	Outage error

	*Format
	ctx      context.Context
	open     map[string]wire.Opener // by format
	renderer decode.Renderer
}

// NewReader returns a Reader for one goroutine.
func (f *Format) NewReader(ctx context.Context) *Reader {
	k := &Reader{Format: f, ctx: ctx, open: map[string]wire.Opener{}}
	for format, source := range f.sources {
		k.open[format] = source(ctx)
	}
	return k
}

var errOutage = &decode.Refusal{Reason: decode.UnknownSchema, Message: "the registry does not answer"}

// refusal returns the refusal in err, and keeps any other error as the Outage.
func (k *Reader) refusal(err error) *decode.Refusal {
	if decode.Outage(err) != nil {
		k.Outage = err
		return errOutage
	}
	return decode.AsRefusal(err)
}

// Read parses r's Kafka key according to key_format or, without one, by what the key looks like.
func (k *Reader) Read(r *record.Record) (key Key, refusal *decode.Refusal) {
	format, data := k.name, r.Key
	switch {
	case k.Outage != nil:
		return key, errOutage
	case k.open[format] != nil:
		return k.typed(format, r)
	case len(data) == 0:
		return key, nil
	case format == config.Integer:
		key.Text, refusal = Integer(data)
		return key, refusal
	}
	frame, isFramed := registry.Unframe(r, true)
	if isFramed && k.formats != nil && format != config.JSON {
		var err error
		if format, err = k.formats.Get(k.ctx, frame.ID, r.Timestamp); err != nil {
			return Key{Raw: data}, k.refusal(err)
		} else if k.open[format] != nil {
			return k.typed(format, r)
		}
	}
	if isFramed && (format == config.JSON || wire.StartsLikeJSON(frame.Payload)) {
		format, data = config.JSON, frame.Payload
	}
	if key, ok, refusal := k.JSON(data, format == config.JSON); ok || refusal != nil {
		return key, refusal
	}
	switch {
	case format == config.JSON:
		return key, notJSON(data)
	case bytes.HasPrefix(data, []byte("Struct{")):
		return key, decode.Advise(decode.WrongFormat, "the key "+decode.Excerpt(data)+" is a struct printed as text",
			"set Kafka Connect's key.converter to one for JSON or Avro")
	case wire.IsText(data):
		key.Text = decode.AppendQuoted(nil, data)
	}
	key.Raw = data
	return key, nil
}

func notJSON(key []byte) *decode.Refusal {
	return decode.Advise(decode.WrongFormat, "the key "+decode.Excerpt(key)+" is not JSON", "set `key_format` to avro, protobuf or raw")
}

// JSON parses a JSON key, and reports whether data was one. A bare number counts only if the key is known to be JSON;
// otherwise it stays text, as 007 must.
func (f *Format) JSON(data []byte, known bool) (key Key, ok bool, refusal *decode.Refusal) {
	if payload, schema := f.connect.Unwrap(data); schema != nil {
		text, refusal := schema.Plain(payload)
		if refusal != nil {
			return key, false, refusal
		} else if text[0] == '{' {
			key = Key{Text: text, Type: schema.Type(), Value: decode.Value{Payload: payload, Schema: schema}}
			if !bytes.Equal(text, payload) {
				key.Written = payload
			}
		}
		return key, true, nil
	}
	text := bytes.TrimSpace(decode.TrimBOM(data))
	members, wrapping := 0, 0
	isObject := json.Members(text, func(name, _ []byte) {
		if members++; string(name) == "schema" || string(name) == "payload" {
			wrapping++
		}
	})
	if !isObject && (!known && !bytes.HasPrefix(text, []byte(`"`)) && string(text) != "null" || !stdjson.Valid(text)) {
		return key, false, nil
	}
	if members == 2 && wrapping == 2 {
		var compact bytes.Buffer
		_ = stdjson.Compact(&compact, text) // it is valid
		if text, refusal = f.unwrap(compact.Bytes()); refusal != nil {
			return key, false, refusal
		}
	}
	if text[0] != 'n' {
		key.Text = text
	}
	return key, true, nil
}

// unwrap takes compact JSON out of Kafka Connect's wrapper, if it is in one.
func (f *Format) unwrap(key []byte) ([]byte, *decode.Refusal) {
	var parts map[string]stdjson.RawMessage
	mayBeWrapped := bytes.HasPrefix(key, []byte(`{"schema":`)) || bytes.HasPrefix(key, []byte(`{"payload":`))
	if !mayBeWrapped || stdjson.Unmarshal(key, &parts) != nil {
		return key, nil
	}
	description, payload := []byte(parts["schema"]), []byte(parts["payload"])
	switch {
	case len(parts) != 2 || description == nil || payload == nil:
		return key, nil
	case string(description) == "null":
		return payload, nil
	case description[0] != '{':
		return key, nil
	}
	// The Unwrapper takes only structs and a key may be anything, so it becomes the field of one.
	const wrapper = `{"schema":{"type":"struct","fields":[%s,"field":"k"}]},"payload":{"k":%s}}`
	object, schema := f.connect.Unwrap(fmt.Appendf(nil, wrapper, description[:len(description)-1], payload))
	if schema == nil {
		return key, nil
	}
	object, refusal := schema.Plain(object)
	if refusal != nil {
		return nil, refusal
	}
	return object[len(`{"k":`) : len(object)-1], nil
}

func (k *Reader) typed(format string, r *record.Record) (Key, *decode.Refusal) {
	value, text, err := k.render(format, r)
	if text == nil {
		return Key{}, k.refusal(err)
	}
	if value.Schema.Type().Kind == decode.Unknown { // the renderer gives a string without its quotes
		text = decode.AppendQuoted(nil, text)
	}
	return Key{Text: text, Type: value.Schema.Type(), Value: value}, nil
}

// render returns an Avro or Protobuf key, and its text as a string column would hold it. That is nil for a null key.
func (k *Reader) render(format string, r *record.Record) (value decode.Value, text []byte, err error) {
	if err = k.open[format](r, &value); err == nil {
		text, err = k.renderer.Text(value.Writer(), value.Payload)
	} else if errors.Is(err, wire.ErrTombstone) {
		err = nil
	}
	return value, text, err
}

// Integer returns the digits of what Java's Short-, Integer- or LongSerializer wrote.
func Integer(key []byte) ([]byte, *decode.Refusal) {
	var n int64
	switch len(key) {
	case 0:
		return nil, nil
	case 2:
		n = int64(int16(binary.BigEndian.Uint16(key)))
	case 4:
		n = int64(int32(binary.BigEndian.Uint32(key)))
	case 8:
		n = int64(binary.BigEndian.Uint64(key))
	default:
		cause := fmt.Sprintf("the key has %d bytes, and a binary integer has 2, 4 or 8", len(key))
		return nil, decode.Advise(decode.WrongFormat, cause, "correct `key_format`")
	}
	return strconv.AppendInt(nil, n, 10), nil
}
