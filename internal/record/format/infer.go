package format

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// Infer returns a new table's schema: the declared columns, then those found in the sample. The key's columns become
// required identifier fields. Any error but a *checkpoint.Halt is an outage.
func (f *Format) Infer(ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*record.Record) (*iceberg.Schema, error) {
	if f.debezium != nil {
		return f.inferDebezium(ctx, declared, opts, sample)
	}
	rows, err := f.flatSample(ctx, sample)
	if err != nil {
		return nil, err
	}
	schema, err := f.inferRows(ctx, declared, opts, rows)
	if err == nil && schema.NumFields() == 0 && len(f.cfg.KafkaColumns) == 0 {
		err = f.noneReadable(ctx, sample) // why the table would have no column
	}
	if err != nil || !f.cfg.Keyed() {
		return schema, err
	}
	schema, err = f.addIdentifierFields(ctx, schema, f.keyNames(), sample)
	if _, halts := errors.AsType[*checkpoint.Halt](err); halts && len(f.cfg.Key) > 0 {
		err = cmp.Or(f.noneReadable(ctx, sample), err)
	}
	return schema, err
}

func (f *Format) inferRows(
	ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*record.Record,
) (*iceberg.Schema, error) {
	opts.Filter = f.filter
	sample, err := f.inferable(ctx, sample)
	if err != nil {
		return nil, err
	}
	if t, ok := f.values.(typed); ok && (declared == nil || declared.NumFields() == 0) {
		if err := t.checkSchemasKnown(ctx, sample); err != nil {
			return nil, err
		}
	}
	return f.values.infer(ctx, declared, opts, sample)
}

// checkSchemasKnown fails if the registry knows none of the sample's schemas. A wrong registry is then more likely than a
// sample of only bad records.
func (t typed) checkSchemasKnown(ctx context.Context, sample []*record.Record) (unknown error) {
	resolve := t.source(ctx)
	for _, record := range sample {
		_, _, err := resolve(record)
		refusal, refused := errors.AsType[*decode.Refusal](err)
		if !refused {
			return err
		}
		if refusal.Reason == decode.UnknownSchema {
			unknown = errors.New("the registry knows none of the first records' schemas, so the table is not created: " +
				"check schema_registry.url, or declare a column under `schema` to go on")
		}
	}
	return unknown
}

// addIdentifierFields makes the named columns the key of an inferred schema. A column that no value had is added from the
// sample's Kafka keys, but only from keys that name their fields: a scalar key would match any mistyped name.
func (f *Format) addIdentifierFields(
	ctx context.Context, schema *iceberg.Schema, names []string, sample []*record.Record,
) (*iceberg.Schema, error) {
	if len(names) == 0 {
		return nil, &checkpoint.Halt{
			Cause:  "mode " + f.cfg.Mode + " needs a key for a new table",
			Remedy: "set `key` to the columns that identify a row",
		}
	}
	schema, _ = decode.Extend(schema, 0, ModeColumns(f.cfg))
	keys := f.newKafkaKeys(ctx)
	for _, name := range names {
		if column, err := decode.Fields(schema).FindKey(name); column != nil || err != nil {
			continue
		}
		for _, r := range sample {
			key, err := keys.read(r)
			if decode.Outage(err) != nil {
				return nil, err
			}
			if typ := key.columnType(name, decode.Fields(schema)); typ != nil {
				schema, _ = decode.Extend(schema, 0, []iceberg.NestedField{fieldAt(name, typ)})
				break
			}
		}
	}
	ids, err := findKey(schema, names)
	if err == nil {
		schema = decode.WithKey(schema, ids)
		_, err = f.Key(schema)
	}
	if err != nil {
		cause, remedy, _ := strings.Cut(err.Error(), "; ")
		return nil, &checkpoint.Halt{
			Cause:  "cannot create the table from its first records: " + cause,
			Remedy: cmp.Or(remedy, "correct the config"),
		}
	}
	return schema, nil
}

// noneReadable returns a halt if the sample has values and none is in the table's format.
func (f *Format) noneReadable(ctx context.Context, sample []*record.Record) (halt error) {
	if f.cfg.Format == config.Raw {
		return nil
	}
	open := f.newOpener(ctx)
	for _, r := range sample {
		value, err := open(r)
		refusal, _ := errors.AsType[*decode.Refusal](err)
		if err == nil && value.writer == nil {
			refusal = json.Check(value.payload)
		}
		if refusal == nil {
			return err
		} else if halt == nil && refusal.Reason != decode.Tombstone {
			halt = f.unusableSample(ctx, r, refusal)
		}
	}
	return halt
}

// unusableSample returns the halt for a new table whose first records are all refused, with r as the example.
func (f *Format) unusableSample(ctx context.Context, r *record.Record, refusal *decode.Refusal) error {
	if refusal.Reason == decode.NotDebezium {
		return cannotCreate(r, refusal.Message)
	}
	return cannotCreate(r, cmp.Or((&explaining{Format: f}).otherFormat(ctx, r), f.unreadable(0, refusal).Message))
}

// cannotCreate makes a halt of a message about r, which has its remedy after the first "; ".
func cannotCreate(r *record.Record, message string) error {
	cause, remedy, _ := strings.Cut(message, "; ")
	return &checkpoint.Halt{
		Cause:  fmt.Sprintf("cannot create the table from the first records of %q: %s", r.Topic, cause),
		Remedy: cmp.Or(remedy, "check `format` and `mode`"),
	}
}

// fieldAt returns a column for a dotted path. For a.b, it is a struct a with a field b of type typ.
func fieldAt(path string, typ iceberg.Type) iceberg.NestedField {
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		typ = &iceberg.StructType{FieldList: []iceberg.NestedField{fieldAt(rest, typ)}}
	}
	return iceberg.NestedField{Name: name, Type: typ}
}

// columnType returns the type for a key column that root lacks and that this key names, or nil.
func (k kafkaKey) columnType(path string, root *decode.Field) iceberg.Type {
	if !k.isObject() {
		return nil
	}
	first, rest, nested := strings.Cut(path, ".")
	if inner := k.field(func(name string) bool { return strings.EqualFold(name, first) }); nested && inner.isObject() {
		return inner.columnType(rest, &decode.Field{})
	}
	k = k.field(func(name string) bool { return namesColumn(name, path, root) })
	_, notLong := strconv.ParseInt(string(k.text), 10, 64)
	switch {
	case k.text == nil || k.isObject() || k.text[0] == '[':
		return nil
	case k.typ != nil && k.typ.Primitive == (iceberg.Int32Type{}):
		return iceberg.Int64Type{} // only a record's value can widen a column
	case k.typ != nil && k.typ.Primitive != nil && k.typ.Primitive != (iceberg.UnknownType{}):
		return k.typ.Primitive
	case k.text[0] == 't' || k.text[0] == 'f':
		return iceberg.BooleanType{}
	case notLong == nil:
		return iceberg.Int64Type{}
	}
	return iceberg.StringType{}
}

// field returns a member of an object as a key of its own.
func (k kafkaKey) field(accept func(name string) bool) kafkaKey {
	field := kafkaKey{text: k.member(accept)}
	if k.typ != nil {
		for _, part := range k.typ.Parts {
			if accept(part.Name) {
				field.typ = part.Type
			}
		}
	}
	return field
}
