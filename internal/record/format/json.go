package format

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
	"ingest/internal/record/registry"
)

// jsonValues is JSON in any mix of bare, registry-framed and wrapped by Kafka Connect.
type jsonValues struct {
	schemas    *registry.Cache[*json.Schema] // nil without a registry
	connect    *json.Unwrapper               // nil if the wrapper's two fields are declared as columns
	fromEvents bool                          // the values are rows from change events, and each record's Context is its event
}

func newJSON(cfg config.Table, client *registry.Client) values {
	j := &jsonValues{}
	declares := func(name string) bool {
		return slices.ContainsFunc(cfg.Schema, func(f iceberg.NestedField) bool { return strings.EqualFold(f.Name, name) })
	}
	if !declares("schema") || !declares("payload") {
		j.connect = &json.Unwrapper{}
	}
	if client != nil {
		j.schemas = registry.NewCache(client, compileJSONSchema)
	}
	return j
}

func compileJSONSchema(s *registry.Schema) (*json.Schema, error) {
	if s.Type != registry.JSON {
		name := strings.ToLower(s.Type)
		return nil, decode.Refuse(decode.WrongFormat, "the value's schema in the registry is not a JSON Schema; set `format: %s`", name)
	}
	references := map[string]string{}
	for _, r := range s.References {
		references[r.Name] = r.Text
	}
	return json.CompileSchema(s.Text, references)
}

// describe strips the registry's framing or Connect's wrapper from each value. It returns copies of those records with
// bare JSON, and each record's schema or refusal. If all were bare already, it returns the same records and nil.
func (j *jsonValues) describe(ctx context.Context, records []*record.Record) ([]*record.Record, []json.Description, error) {
	var descriptions []json.Description
	var copies []record.Record
	for i, r := range records {
		if v := r.Value; !j.fromEvents && len(r.Headers) == 0 && len(v) >= 8 && v[0] == '{' && v[1] == '"' &&
			string(v[2:8]) != "schema" && string(v[2:8]) != "payloa" {
			continue // nearly every record of a topic of bare JSON
		}
		value, schema, err := j.open(ctx, r)
		refusal, refused := errors.AsType[*decode.Refusal](err)
		switch {
		case err != nil && !refused:
			return nil, nil, err
		case err == nil && schema == nil && len(value) == len(r.Value):
			continue
		case schema != nil:
			value, refusal = schema.Plain(value)
		}
		if descriptions == nil {
			records, descriptions, copies = slices.Clone(records), make([]json.Description, len(records)), make([]record.Record, len(records))
		}
		copies[i] = *r
		copies[i].Value = value
		records[i], descriptions[i] = &copies[i], json.Description{Schema: schema, Refusal: refusal}
	}
	return records, descriptions, nil
}

// open returns the part of a value that is the record's JSON, and its schema if it has one.
func (j *jsonValues) open(ctx context.Context, r *record.Record) (value []byte, schema *json.Schema, err error) {
	if j.fromEvents {
		return r.Value, r.Context.(*event).after.schema, nil
	}
	// Binary data and UTF-16 can pass for a prefix, and those get a better message without it.
	if frame, ok := registry.Unframe(r, false); ok && startsLikeJSON(frame.Payload) {
		if j.schemas != nil {
			schema, err = j.schemas.Get(ctx, frame.ID, r.Timestamp)
		}
		return frame.Payload, schema, err
	}
	if j.connect != nil {
		if payload, schema := j.connect.Unwrap(r.Value); payload != nil {
			return payload, schema, nil
		}
	}
	return r.Value, nil, nil
}

func startsLikeJSON(b []byte) bool {
	b = bytes.TrimSpace(decode.TrimBOM(b))
	return len(b) > 1 && b[0] == '{' && strings.IndexByte("\"} \t\r\n", b[1]) >= 0 || string(b) == "null"
}

func (j *jsonValues) infer(
	ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*record.Record,
) (*iceberg.Schema, error) {
	sample, descriptions, err := j.describe(ctx, sample)
	if err != nil {
		return nil, err
	}
	return json.InferDescribed(declared, opts, sample, descriptions), nil
}

func (j *jsonValues) decoder(schema *iceberg.Schema, opts decode.Options) (record.Decoder, error) {
	d, err := json.NewDescribed(schema, opts)
	return jsonDecoder{j, d}, err
}

type jsonDecoder struct {
	values  *jsonValues
	decoder *json.DescribedDecoder
}

func (d jsonDecoder) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	records, descriptions, err := d.values.describe(ctx, records)
	switch {
	case err != nil:
		return record.Changes{}, err
	case descriptions == nil:
		return d.decoder.Decode(records), nil
	}
	return d.decoder.DecodeDescribed(records, descriptions), nil
}
