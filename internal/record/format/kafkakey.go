package format

import (
	"bytes"
	"context"
	"encoding/binary"
	stdjson "encoding/json"
	"errors"
	"strconv"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
	"ingest/internal/record/registry"
)

// kafkaKey is a record's key, read for the values of key columns. The zero value is no key.
type kafkaKey struct {
	text []byte       // valid JSON; nil if the key is neither that nor text
	raw  []byte       // the key, if nothing has said how it is encoded
	typ  *decode.Type // if it has a schema
	// written is the original JSON object, if applying its schema made text differ from it.
	written []byte
	record  row // of Avro or Protobuf
}

func (k kafkaKey) isObject() bool { return len(k.text) > 0 && k.text[0] == '{' }

// kafkaKeys reads the keys of one batch.
type kafkaKeys struct {
	format   *Format
	ctx      context.Context
	resolve  map[string]decode.Resolver // by format
	renderer decode.Renderer
}

func (f *Format) newKafkaKeys(ctx context.Context) *kafkaKeys {
	k := &kafkaKeys{format: f, ctx: ctx, resolve: map[string]decode.Resolver{}}
	for format, source := range f.keySources {
		k.resolve[format] = source(ctx)
	}
	return k
}

// newKeySources returns the sources of schemas that the keys of cfg's records may need.
func newKeySources(cfg config.Table, client *registry.Client) (map[string]decode.Source, error) {
	sources := map[string]decode.Source{}
	for _, format := range []string{config.Avro, config.Protobuf} {
		if format == cfg.KeyFormat || client != nil && cfg.KeyFormat == config.Raw {
			source, err := newSource(keyPart(cfg, format), client)
			if err != nil {
				return nil, err
			}
			sources[format] = source
		}
	}
	return sources, nil
}

// read parses r's Kafka key according to key_format or, without one, by what the key looks like. Any error but a
// *Refusal is an outage.
func (k *kafkaKeys) read(r *record.Record) (key kafkaKey, err error) {
	format, data := k.format.cfg.KeyFormat, r.Key
	switch {
	case format == config.Avro || format == config.Protobuf:
		return k.typed(format, r)
	case len(data) == 0:
		return key, nil
	case format == config.Integer:
		key.text, err = integerKey(r)
		return key, err
	}
	frame, isFramed := registry.Unframe(r, true)
	if isFramed && k.format.types != nil && format != config.JSON {
		if format, err = k.format.types.Get(k.ctx, frame.ID, r.Timestamp); err != nil {
			return kafkaKey{raw: data}, err
		} else if k.resolve[format] != nil {
			return k.typed(format, r)
		}
	}
	if isFramed && (format == config.JSON || startsLikeJSON(frame.Payload)) {
		format, data = config.JSON, frame.Payload
	}
	if key, ok, err := k.json(data, format == config.JSON); ok || err != nil {
		return key, err
	}
	switch {
	case format == config.JSON:
		return key, decode.Refuse(decode.WrongFormat, "the key %s is not JSON; set `key_format` to avro, protobuf or raw",
			decode.Excerpt(data))
	case bytes.HasPrefix(data, []byte("Struct{")):
		return key, decode.Refuse(decode.WrongFormat, "the key %s is a struct printed as text; "+
			"set Kafka Connect's key.converter to one for JSON or Avro", decode.Excerpt(data))
	case isText(data):
		key.text = decode.AppendQuoted(nil, data)
	}
	key.raw = data
	return key, nil
}

// json parses a JSON key, and reports whether data was one. A bare number counts only if the key is known to be JSON;
// otherwise it stays text, as 007 must.
func (k *kafkaKeys) json(data []byte, known bool) (key kafkaKey, ok bool, err error) {
	keys := &k.format.jsonKeys
	if payload, schema := keys.connect.Unwrap(data); schema != nil {
		text, refusal := schema.Plain(payload)
		if refusal != nil {
			return key, false, refusal
		} else if text[0] == '{' {
			key = kafkaKey{text: text, typ: schema.Type()}
			if !bytes.Equal(text, payload) {
				key.written = payload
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
		if text, err = keys.unwrap(compact.Bytes()); err != nil {
			return key, false, err
		}
	}
	if text[0] != 'n' {
		key.text = text
	}
	return key, true, nil
}

func (k *kafkaKeys) typed(format string, r *record.Record) (key kafkaKey, err error) {
	w, payload, err := k.resolve[format](r)
	if errors.Is(err, errTombstone) {
		return key, nil
	} else if err != nil {
		return key, err
	}
	if key.text, err = k.renderer.Text(w, payload); key.text == nil {
		return key, err
	}
	key.record = row{payload: payload, writer: w}
	if key.typ = w.Type(); key.typ.Kind == decode.Unknown { // the renderer gives a string without its quotes
		key.text = decode.AppendQuoted(nil, key.text)
	}
	return key, nil
}

// integerKey returns the digits of what Java's Short-, Integer- or LongSerializer wrote.
func integerKey(r *record.Record) ([]byte, error) {
	var n int64
	switch len(r.Key) {
	case 0:
		return nil, nil
	case 2:
		n = int64(int16(binary.BigEndian.Uint16(r.Key)))
	case 4:
		n = int64(int32(binary.BigEndian.Uint32(r.Key)))
	case 8:
		n = int64(binary.BigEndian.Uint64(r.Key))
	default:
		return nil, decode.Refuse(decode.WrongFormat, "the key has %d bytes, and a binary integer has 2, 4 or 8; "+
			"correct `key_format`", len(r.Key))
	}
	return strconv.AppendInt(nil, n, 10), nil
}
