package json

import (
	"regexp"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"ingest/internal/record"
	"ingest/internal/record/decode"
)

// Description is a record's schema, or the reason why it cannot be read. Both are nil for bare JSON.
type Description struct {
	Schema  *Schema
	Refusal *decode.Refusal
}

// DescribedDecoder is a Decoder for batches in which some records have a
// schema. It is safe for concurrent use.
type DescribedDecoder struct {
	*Decoder

	mu      sync.Mutex
	covered map[*Schema]bool // the table has all of their columns
}

// NewDescribed returns a decoder, or an error if records cannot fill the table.
func NewDescribed(schema *iceberg.Schema, opts decode.Options) (*DescribedDecoder, error) {
	d, err := New(schema, opts)
	return &DescribedDecoder{Decoder: d, covered: map[*Schema]bool{}}, err
}

// DecodeDescribed is Decode for records whose values have been through Schema.Plain. It may modify the records that
// have a description, and those descriptions.
func (d *DescribedDecoder) DecodeDescribed(records []*record.Record, descriptions []Description) record.Changes {
	grown := d.Decoder
	if d.opts.Evolve {
		for _, s := range distinct(descriptions) {
			if !d.covers(s) {
				grown = grown.adopt(s, records, descriptions)
			}
		}
	}
	for i, description := range descriptions {
		if description.Refusal != nil {
			records[i] = &record.Record{} // an empty record is rejected, and gets the real reason below
		} else if s := description.Schema; s != nil {
			records[i].Value = grown.adapt(s, records[i].Value)
		}
	}
	result := grown.Decode(records)
	if grown != d.Decoder && result.Needs == nil {
		if result.Rows != nil {
			result.Rows.Release()
		}
		return record.Changes{Needs: grown.schema}
	}
	for i := range result.Rejects {
		if reject := &result.Rejects[i]; descriptions[reject.Index].Refusal != nil {
			refusal := descriptions[reject.Index].Refusal
			reject.Reason, reject.Message = refusal.Reason.String(), refusal.Message
		}
	}
	return result
}

func distinct(descriptions []Description) (schemas []*Schema) {
	for _, d := range descriptions {
		if d.Schema != nil && !slices.Contains(schemas, d.Schema) {
			schemas = append(schemas, d.Schema)
		}
	}
	return schemas
}

func (d *DescribedDecoder) covers(s *Schema) bool {
	const most = 256
	d.mu.Lock()
	defer d.mu.Unlock()
	covered, ok := d.covered[s]
	if !ok {
		if len(d.covered) >= most {
			clear(d.covered)
		}
		covered = decode.Describe(d.schema, d.opts, s.root.typ, nil) == d.schema
		d.covered[s] = covered
	}
	return covered
}

// adopt returns a decoder for the table extended with the columns of s, if a record of s fits it, and otherwise d. It
// refuses the records of s that come before the first that fits.
func (d *Decoder) adopt(s *Schema, records []*record.Record, descriptions []Description) *Decoder {
	schema := decode.Describe(d.schema, d.opts, s.root.typ, s.finerTimes(records, descriptions))
	next, err := New(schema, d.opts)
	if err != nil || schema == d.schema {
		return d
	}
	r := newReader(next.table, true)
	r.rows.Start(nil)
	defer r.rows.Discard()
	for i, description := range descriptions {
		if description.Schema != s || description.Refusal != nil {
			continue
		}
		adapted := *records[i]
		if adapted.Value = next.adapt(s, adapted.Value); r.carefully(&adapted) {
			return next
		}
		descriptions[i].Refusal = &decode.Refusal{Reason: r.reason, Message: r.message}
	}
	return d
}

// InferDescribed is Infer with the columns of the records' schemas first.
func InferDescribed(declared *iceberg.Schema, opts decode.Options, sample []*record.Record, descriptions []Description) *iceberg.Schema {
	if declared == nil {
		declared = iceberg.NewSchema(0)
	}
	opts.Evolve, opts.Declared = true, declared.Fields()
	for _, s := range distinct(descriptions) {
		declared = decode.Describe(declared, opts, s.root.typ, s.finerTimes(sample, descriptions))
	}
	var readable []*record.Record
	for i, record := range sample {
		if descriptions == nil || descriptions[i].Refusal == nil {
			readable = append(readable, record)
		}
	}
	return Infer(declared, readable)
}

var belowMicroseconds = regexp.MustCompile(`\.\d{7}`)

// finerTimes finds the timestamps that records of s write with more than six decimal places.
func (s *Schema) finerTimes(records []*record.Record, descriptions []Description) map[*decode.Type]bool {
	finer := map[*decode.Type]bool{}
	r := rewriter{visit: func(f *form, value []byte) {
		if f.typ.Primitive == (iceberg.TimestampTzType{}) && belowMicroseconds.Match(value) {
			finer[f.typ] = true
		}
	}}
	for i, record := range records {
		if descriptions[i].Schema != s || !s.hasTimes {
			continue
		}
		if b, ok := r.check(record.Value); ok {
			r.out = r.out[:0]
			r.rewrite(s.root, b, skipSpace(b, 0))
		}
	}
	return finer
}
