package kafkakey

import (
	"bytes"
	"context"
	stdjson "encoding/json"
	"errors"
	"unicode/utf8"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/registry"
	"ingest/internal/record/wire"
)

// Column is the name of the column that holds the whole key.
const Column = "_kafka_key"

// Apply is the stage that gives the rows their keys as text, and rejects a record whose key cannot be read.
func (f *Format) Apply(ctx context.Context, b *decode.Batch) error {
	k := f.NewReader(ctx)
	b.Keys = make([][]byte, len(b.Inputs))
	for i, in := range b.Pending() {
		var refusal *decode.Refusal
		if b.Keys[i], refusal = k.Text(in.Record); refusal == nil {
			continue
		} else if refusal.Reason != decode.WrongFormat && !errors.Is(refusal, wire.ErrKeyIndexes) { // those name the key themselves
			refusal = &decode.Refusal{Reason: refusal.Reason, Message: "in the key: " + refusal.Message}
		}
		in.Refuse(refusal)
	}
	return k.Outage
}

// Text returns what Column stores for r: the key as it is without a key_format, a string's content, and any other value
// as compact JSON.
func (k *Reader) Text(r *record.Record) ([]byte, *decode.Refusal) {
	switch {
	case k.Outage != nil:
		return nil, errOutage
	case k.open[k.name] != nil:
		_, text, err := k.render(k.name, r)
		return text, k.refusal(err)
	case k.name == config.Integer:
		return Integer(r.Key)
	case k.name != config.JSON:
		return r.Key, nil
	}
	text := r.Key
	if frame, ok := registry.Unframe(r, true); ok {
		text = frame.Payload
	}
	if len(text) == 0 {
		return nil, nil
	}
	var compact bytes.Buffer
	if !utf8.Valid(text) || stdjson.Compact(&compact, decode.TrimBOM(text)) != nil {
		return nil, notJSON(text)
	}
	text, refusal := k.unwrap(compact.Bytes())
	var s string
	switch {
	case refusal != nil || text[0] == 'n':
		return nil, refusal
	case text[0] == '"' && stdjson.Unmarshal(text, &s) == nil:
		return []byte(s), nil
	}
	return text, nil
}
