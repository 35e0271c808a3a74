// Package format picks the decoder for a table's records, and infers a new
// table's columns from a sample of them.
package format

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/decode"
	"ingest/internal/registry"
)

// Format is how one table's records are encoded. It keeps their schemas, so it
// should outlive the decoders that it makes. It is safe for concurrent use.
type Format struct {
	cfg    config.Table
	values values
	sieve  *decode.Sieve           // nil without where and drop
	keys   keyReader               // nil if keys stay bytes
	types  *registry.Cache[string] // of schemas; nil without a registry

	// For a table with a key.
	keySources map[string]decode.Source // by format
	jsonKeys   jsonKeys
	debezium   *debezium // nil in another mode
}

// values is the encoding of records' values.
type values interface {
	infer(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*kgo.Record) (*iceberg.Schema, error)
	decoder(schema *iceberg.Schema, opts decode.Options) (decode.ContextDecoder, error)
}

// New reads the files that cfg names. It does not contact the registry.
func New(cfg config.Table) (f *Format, err error) {
	f = &Format{cfg: cfg, sieve: decode.NewSieve(cfg.Where, cfg.Drop)}
	var client *registry.Client
	if len(cfg.Registry.URLs) > 0 {
		if client, err = registry.New(cfg.Registry); err != nil {
			return nil, err
		}
		f.types = registry.NewCache(client, func(s *registry.Schema) (string, error) { return s.Type, nil })
	}
	switch cfg.Format {
	case config.Avro, config.Protobuf:
		source, err := newSource(part{format: cfg.Format, file: cfg.SchemaFile, message: cfg.Message}, client)
		if err != nil {
			return nil, err
		}
		f.values = typed{source}
	case config.Raw:
		f.values = newRaw(cfg.Keyed())
	default:
		f.values = newJSON(cfg, client)
	}
	if f.keys, err = newKeyReader(cfg, client); err != nil || !cfg.Keyed() {
		return f, err
	}
	if cfg.Mode == config.Debezium {
		f.debezium = newDebezium(f)
	}
	f.keySources, err = newKeySources(cfg, client)
	return f, err
}

// Infer gives the declared columns and after them those that the sample shows.
// A key's columns are required, and its identifier fields. Any error but a
// *checkpoint.Halt is an outage.
func (f *Format) Infer(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*kgo.Record) (*iceberg.Schema, error) {
	if f.debezium != nil {
		return f.inferDebezium(ctx, declared, opts, sample)
	}
	schema, err := f.inferRows(ctx, declared, opts, sample)
	if err != nil || !f.cfg.Keyed() {
		return schema, err
	}
	schema, err = f.identify(ctx, schema, f.keyNames(), sample)
	if _, halts := errors.AsType[*checkpoint.Halt](err); halts && len(f.cfg.Key) > 0 {
		err = cmp.Or(f.noneReadable(ctx, sample), err)
	}
	return schema, err
}

func (f *Format) hasTypedValues() bool {
	return f.cfg.Format == config.Avro || f.cfg.Format == config.Protobuf
}

func (f *Format) inferRows(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*kgo.Record) (*iceberg.Schema, error) {
	opts.Sieve = f.sieve
	sample, err := f.inferable(ctx, sample)
	if err != nil {
		return nil, err
	}
	if t, ok := f.values.(typed); ok && (declared == nil || declared.NumFields() == 0) {
		if err := t.recognizes(ctx, sample); err != nil {
			return nil, err
		}
	}
	return f.values.infer(ctx, declared, opts, sample)
}

// NewDecoder returns a decoder, or an error if records cannot fill the table.
func (f *Format) NewDecoder(schema *iceberg.Schema, opts decode.Options) (decode.ContextDecoder, error) {
	opts.Sieve = f.sieve
	if f.cfg.Keyed() {
		return f.newKeyedDecoder(schema, opts)
	}
	return f.newRowDecoder(schema, opts)
}

// newRowDecoder returns the decoder that makes a row of each record's value.
func (f *Format) newRowDecoder(schema *iceberg.Schema, opts decode.Options) (decode.ContextDecoder, error) {
	d, err := f.values.decoder(schema, opts)
	if err != nil {
		return nil, err
	}
	if f.sieve == nil {
		d = explaining{d, f}
	}
	if f.keys != nil && slices.ContainsFunc(schema.Fields(), isKeyColumn) {
		d = withKeys{d, f.keys}
	}
	if f.sieve != nil {
		d = explaining{sifting{d, f}, f}
	}
	return d, nil
}

// typed is the values that have a schema each.
type typed struct{ source decode.Source }

func (t typed) infer(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*kgo.Record) (*iceberg.Schema, error) {
	return decode.InferTyped(ctx, declared, opts, t.source, sample)
}

func (t typed) decoder(schema *iceberg.Schema, opts decode.Options) (decode.ContextDecoder, error) {
	return decode.NewTyped(schema, opts, t.source)
}

// recognizes fails if the sample has unknown schemas and no known one. Then the
// registry is likelier to be the wrong one than all records to be bad.
func (t typed) recognizes(ctx context.Context, sample []*kgo.Record) (unknown error) {
	resolve := t.source(ctx)
	for _, record := range sample {
		_, _, err := resolve(record)
		refusal, refused := errors.AsType[*decode.Refusal](err)
		if !refused {
			return err
		}
		if refusal.Reason == decode.UnknownSchema {
			unknown = errors.New("the registry knows none of the first records' schemas, so the table is not created: check schema_registry.url, or declare a column under `schema` to go on")
		}
	}
	return unknown
}
