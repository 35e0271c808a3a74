package format

import (
	"context"

	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// row is a record's value without the registry's framing or Kafka Connect's wrapper.
type row struct {
	payload []byte
	schema  *json.Schema  // of JSON, if it has one
	writer  decode.Writer // nil for JSON
}

// An opener unwraps the values of one batch into rows. Any error but a *Refusal is an outage.
type opener func(*record.Record) (row, error)

func (f *Format) newOpener(ctx context.Context) opener {
	if j, ok := f.values.(*jsonValues); ok {
		return func(r *record.Record) (out row, err error) {
			if string(r.Value) != connectTombstone {
				out.payload, out.schema, err = j.open(ctx, r)
			}
			return out, err
		}
	}
	resolve := f.values.(typed).source(ctx)
	return func(r *record.Record) (out row, err error) {
		out.writer, out.payload, err = resolve(r)
		return out, err
	}
}
