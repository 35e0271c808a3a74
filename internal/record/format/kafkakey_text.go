package format

import (
	"bytes"
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
	"ingest/internal/record/registry"
)

// keyTexter returns the function that turns one batch's keys into text.
type keyTexter func(context.Context) func(*record.Record) ([]byte, error)

func newKeyTexter(cfg config.Table, client *registry.Client) (keyTexter, error) {
	switch cfg.KeyFormat {
	case config.JSON:
		keys := &jsonKeys{}
		return func(context.Context) func(*record.Record) ([]byte, error) { return keys.text }, nil
	case config.Integer:
		return func(context.Context) func(*record.Record) ([]byte, error) { return integerKey }, nil
	case config.Avro, config.Protobuf:
	default:
		return nil, nil
	}
	source, err := newSource(keyPart(cfg, cfg.KeyFormat), client)
	return func(ctx context.Context) func(*record.Record) ([]byte, error) {
		resolve := source(ctx)
		var renderer decode.Renderer
		return func(r *record.Record) ([]byte, error) {
			w, payload, err := resolve(r)
			if errors.Is(err, errTombstone) {
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			return renderer.Text(w, payload)
		}
	}, err
}

type jsonKeys struct{ connect json.Unwrapper }

// text returns a string's content, and any other JSON value compactly.
func (k *jsonKeys) text(r *record.Record) ([]byte, error) {
	text := r.Key
	if frame, ok := registry.Unframe(r, true); ok {
		text = frame.Payload
	}
	if len(text) == 0 {
		return nil, nil
	}
	var compact bytes.Buffer
	if !utf8.Valid(text) || stdjson.Compact(&compact, decode.TrimBOM(text)) != nil {
		return nil, decode.Refuse(decode.WrongFormat, "the key %s is not JSON; "+
			"set `key_format` to avro, protobuf or raw", decode.Excerpt(text))
	}
	text, err := k.unwrap(compact.Bytes())
	if err != nil {
		return nil, err
	}
	var s *string
	if text[0] != '"' && text[0] != 'n' || stdjson.Unmarshal(text, &s) != nil {
		return text, nil
	} else if s == nil {
		return nil, nil
	}
	return []byte(*s), nil
}

// unwrap takes compact JSON out of Kafka Connect's wrapper, if it is in one.
func (k *jsonKeys) unwrap(key []byte) ([]byte, error) {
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
	record, schema := k.connect.Unwrap(fmt.Appendf(nil, wrapper, description[:len(description)-1], payload))
	if schema == nil {
		return key, nil
	}
	record, refusal := schema.Plain(record)
	if refusal != nil {
		return nil, refusal
	}
	return record[len(`{"k":`) : len(record)-1], nil
}

func isKeyColumn(f iceberg.NestedField) bool { return strings.EqualFold(f.Name, "_kafka_key") }

// KafkaField is like decode.KafkaField, but makes _kafka_key a string if cfg has a key_format that decodes keys.
func KafkaField(cfg config.Table, name string) (iceberg.NestedField, bool) {
	field, ok := decode.KafkaField(name)
	if isKeyColumn(field) && cfg.KeyFormat != "" && cfg.KeyFormat != config.Raw {
		field.Type = iceberg.StringType{}
	}
	return field, ok
}

// withKeyText decodes copies of the records in which the keys are text.
type withKeyText struct {
	values record.Decoder
	keys   keyTexter
}

func (d withKeyText) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	read := d.keys(ctx)
	copies := make([]record.Record, len(records))
	good, indexes := make([]*record.Record, 0, len(records)), make([]int, 0, len(records))
	var rejects []record.Reject
	for i, r := range records {
		text, err := read(r)
		if refusal, ok := errors.AsType[*decode.Refusal](err); ok {
			message := refusal.Message
			if !strings.HasPrefix(message, "the key ") {
				message = "in the key: " + message
			}
			rejects = append(rejects, record.Reject{Index: i, Reason: refusal.Reason.String(), Message: message})
			continue
		} else if err != nil {
			return record.Changes{}, err
		}
		copies[i] = *r
		copies[i].Key = text
		good, indexes = append(good, &copies[i]), append(indexes, i)
	}
	result, err := d.values.Decode(ctx, good)
	if err != nil || result.Needs != nil {
		return result, err
	}
	for _, reject := range result.Rejects {
		reject.Index = indexes[reject.Index]
		rejects = append(rejects, reject)
	}
	slices.SortFunc(rejects, func(a, b record.Reject) int { return a.Index - b.Index })
	result.Rejects = rejects
	return result, nil
}
