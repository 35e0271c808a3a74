package decode

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"ingest/internal/record"
)

// typedDecoder decodes records that have schemas of their own.
type typedDecoder struct {
	schema  *iceberg.Schema
	opts    Options
	source  Source
	readers sync.Pool
}

// NewTyped returns a decoder, or an error if records cannot fill the table.
func NewTyped(schema *iceberg.Schema, opts Options, source Source) (record.Decoder, error) {
	return newTyped(schema, opts, source)
}

func newTyped(schema *iceberg.Schema, opts Options, source Source) (*typedDecoder, error) {
	if schema == nil {
		schema = iceberg.NewSchema(0)
	}
	table, err := Compile(schema, opts)
	if err != nil {
		return nil, err
	}
	d := &typedDecoder{schema: schema, opts: opts, source: source}
	d.readers.New = func() any {
		return &typedReader{Row: Row{evolve: opts.Evolve}, rows: table.NewBuilder(), opts: opts, plans: map[Writer]*plan{}}
	}
	return d, nil
}

// Decode grows the schema for one record at a time, so that the outcome does
// not depend on where batches end.
func (d *typedDecoder) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	resolve, now := d.source(ctx), d
	for from := 0; ; {
		result, growth, at, err := now.rows(resolve, records[from:])
		switch {
		case err != nil, growth == nil && now == d:
			return result, err
		case growth != nil:
			schema := growth.Apply(now.schema, d.opts.LastColumnID)
			if now, _ = newTyped(schema, d.opts, d.source); now == nil {
				return record.Changes{Needs: schema}, nil // the caller's NewTyped reports it
			}
			from += at
			continue
		case result.Rows != nil:
			result.Rows.Release()
		}
		if from == 0 {
			return record.Changes{Needs: now.schema}, nil
		}
		from = 0 // a new column can change where an earlier field of another case lands
	}
}

// rows decodes records, unless the one at some index needs the schema to grow.
func (d *typedDecoder) rows(resolve Resolver, records []*record.Record) (result record.Changes, growth *Growth, at int, err error) {
	r := d.readers.Get().(*typedReader)
	defer d.readers.Put(r)
	defer r.shrink()
	r.rows.Start(records)
	var last *plan
	var listed []unnamed
	for i, in := range records {
		w, payload, err := resolveChecked(resolve, in)
		if err == nil {
			p := last
			if p == nil || p.writer != w {
				p = r.planFor(w)
			}
			if err = r.read(p, in, payload); err == nil {
				if p.growth != nil || r.growth != nil {
					r.rows.Discard()
					return record.Changes{}, r.needs(p), i, nil
				}
				if len(r.unnamed) > 0 {
					listed = r.reportUnnamed(&result, listed)
				}
				if result.Unknown += len(p.ignored); p != last {
					last, result.Ignored = p, addIgnored(result.Ignored, p.ignored)
				}
				continue
			}
		}
		refusal, ok := errors.AsType[*Refusal](err)
		if !ok {
			r.rows.Discard()
			return record.Changes{}, nil, 0, err
		}
		result.Rejects = append(result.Rejects, record.Reject{Index: i, Reason: refusal.Reason.String(), Message: refusal.Message})
	}
	result.Rows = r.rows.Finish()
	return result, nil, 0, nil
}

func resolveChecked(resolve Resolver, record *record.Record) (Writer, []byte, error) {
	if len(record.Value) > MaxRecordSize {
		return nil, nil, RefuseSize(record.Value)
	}
	return resolve(record)
}

func addIgnored(have, paths []string) []string {
	for _, path := range paths {
		if len(have) < MaxIgnored && !slices.Contains(have, path) {
			have = append(have, path)
		}
	}
	return have
}

// typedReader decodes one batch at a time, on one goroutine.
type typedReader struct {
	Row
	rows  *Builder
	opts  Options
	plans map[Writer]*plan
}

func (r *typedReader) planFor(w Writer) *plan {
	const most = 256
	p := r.plans[w]
	if p == nil {
		if len(r.plans) >= most {
			clear(r.plans)
		}
		p = newPlan(w, r.rows.Root, r.opts, timesSeen{})
		r.plans[w] = p
	}
	return p
}

// read appends the record's row, which is incomplete if the schema must grow.
func (r *typedReader) read(p *plan, record *record.Record, payload []byte) error {
	if p.refusal != nil {
		return p.refusal
	}
	r.root, r.dropped, r.rows.Record = r.rows.Root, nil, record
	row := r.root.n
	for {
		r.begin()
		p.writer.Read(&r.Row, p.root, payload)
		if !r.again || r.refusal != nil {
			break
		}
		r.root.Truncate(row)
	}
	if r.evolve && len(r.unnamed) > 0 {
		r.refuseUnnamed()
	}
	for _, c := range r.rows.Kafka {
		if f, value, reason := r.rows.Fill(c, record); reason != OK {
			r.failOrEvolve(f, reason, value)
		}
	}
	if r.refusal != nil {
		r.root.Truncate(row)
		return r.refusal
	}
	return nil
}

// needs returns the growth for the record that was just read.
func (r *typedReader) needs(p *plan) *Growth {
	if r.times.finer || r.times.far != nil {
		p = newPlan(p.writer, r.root, r.opts, r.times)
	}
	growth := NewGrowth(r.root.Field)
	for _, g := range []*Growth{p.growth, r.growth} {
		if g != nil {
			_ = growth.Merge(g) // newPlan has checked the limit
		}
	}
	return growth
}

// InferTyped returns the declared columns, unchanged, and after them those that
// the sample's schemas have besides. Unreadable records add nothing.
func InferTyped(ctx context.Context, declared *iceberg.Schema, opts Options, source Source, sample []*record.Record) (*iceberg.Schema, error) {
	if declared == nil {
		declared = iceberg.NewSchema(0)
	}
	// What records need of the declared columns is settled once the table exists.
	opts.Evolve, opts.Declared = true, declared.Fields()
	var writers []Writer
	resolve, slots, times := source(ctx), map[Writer]*Slot{}, timesSeen{far: map[*Type]bool{}}
	row := Row{evolve: true}
	for _, record := range sample {
		w, payload, err := resolveChecked(resolve, record)
		if _, refused := errors.AsType[*Refusal](err); refused {
			continue
		} else if err != nil {
			return nil, err
		}
		if slots[w] == nil {
			slots[w] = newBinder(opts).detached(w.Type(), toNothing)
		}
		row.begin()
		if w.Read(&row, slots[w], payload); row.Failed() {
			continue
		}
		times.finer = times.finer || row.times.finer
		if maps.Copy(times.far, row.times.far); !slices.Contains(writers, w) {
			writers = append(writers, w)
		}
	}
	schema := declared
	for _, w := range writers {
		root := Fields(schema)
		root.markDeclared(Fields(declared))
		if p := newPlan(w, newColumn(root), opts, times); p.growth != nil {
			schema = p.growth.Apply(schema, 0)
		}
	}
	return schema, nil
}
