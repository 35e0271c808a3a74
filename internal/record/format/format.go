// Package format picks the decoder for a table's records, and infers a new
// table's columns from a sample of them.
package format

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/registry"
)

// Format is how one table's records are encoded. It keeps their schemas, so it
// should outlive the decoders that it makes. It is safe for concurrent use.
type Format struct {
	// History is optional, and must be set before the first use. Without it, the encoding of keys and tombstones is
	// learnt only from the records being decoded.
	History History

	cfg     config.Table
	values  values
	filter  *decode.Filter          // nil without where and drop
	keyText keyTexter               // nil if keys stay bytes
	types   *registry.Cache[string] // each schema's format, by ID; nil without a registry

	// For a table with a key.
	keySources    map[string]decode.Source // by format
	jsonKeys      jsonKeys
	debezium      *debezium // nil in another mode
	evidence      topicEvidence
	historyLoaded historyLoaded
	unavailable   *decode.Unavailable
	eventSigns    *substringSet // substrings that suggest a record is more than a plain row
}

// values is the encoding of records' values.
type values interface {
	infer(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*record.Record) (*iceberg.Schema, error)
	decoder(schema *iceberg.Schema, opts decode.Options) (record.Decoder, error)
}

// New reads the files that cfg names. It does not contact the registry.
func New(cfg config.Table) (f *Format, err error) {
	f = &Format{cfg: cfg, filter: decode.NewFilter(cfg.Where, cfg.Drop)}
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
	if f.keyText, err = newKeyTexter(cfg, client); err != nil || !cfg.Keyed() {
		return f, err
	}
	f.unavailable = decode.NewUnavailable(cfg.UnavailableValue)
	f.eventSigns = newSubstringSet(eventSubstrings(cfg.Format, f.unavailable))
	if cfg.Mode == config.Debezium {
		f.debezium = newDebezium(f)
	}
	f.keySources, err = newKeySources(cfg, client)
	return f, err
}

func (f *Format) hasTypedValues() bool {
	return f.cfg.Format == config.Avro || f.cfg.Format == config.Protobuf
}

// NewDecoder returns a decoder, or an error if records cannot fill the table.
func (f *Format) NewDecoder(schema *iceberg.Schema, opts decode.Options) (record.Decoder, error) {
	opts.Filter = f.filter
	if f.cfg.Keyed() {
		return f.newKeyedDecoder(schema, opts)
	}
	rows, err := f.newRowDecoder(schema, opts)
	return appendDecoder{rows}, err
}

// newRowDecoder returns the decoder that makes a row of each record's value.
func (f *Format) newRowDecoder(schema *iceberg.Schema, opts decode.Options) (record.Decoder, error) {
	d, err := f.values.decoder(schema, opts)
	if err != nil {
		return nil, err
	}
	if f.filter == nil {
		d = explaining{d, f}
	}
	if f.keyText != nil && slices.ContainsFunc(schema.Fields(), isKeyColumn) {
		d = withKeyText{d, f.keyText}
	}
	if f.filter != nil {
		d = explaining{filteringDecoder{d, f}, f}
	}
	return d, nil
}

// typed implements values for the formats in which each record has a writer's schema.
type typed struct{ source decode.Source }

func (t typed) infer(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*record.Record) (*iceberg.Schema, error) {
	return decode.InferTyped(ctx, declared, opts, t.source, sample)
}

func (t typed) decoder(schema *iceberg.Schema, opts decode.Options) (record.Decoder, error) {
	return decode.NewTyped(schema, opts, t.source)
}

// newKeyedDecoder is NewDecoder for a table with a key.
func (f *Format) newKeyedDecoder(schema *iceberg.Schema, opts decode.Options) (_ record.Decoder, err error) {
	if opts.Key, err = f.Key(schema); err != nil {
		return nil, err
	}
	opts.KeyHeader, opts.Debezium = f.cfg.KeyHeader, f.cfg.Mode == config.Debezium
	key, err := decode.NewKey(schema, opts)
	if err != nil {
		return nil, err
	}
	if opts.Debezium {
		rows, err := f.debezium.rows.newRowDecoder(schema, opts)
		return explaining{&debeziumDecoder{format: f, key: key, rows: rows}, f}, err
	}
	rows, err := f.newRowDecoder(schema, opts)
	return &keyedDecoder{format: f, key: key, rows: rows}, err
}
