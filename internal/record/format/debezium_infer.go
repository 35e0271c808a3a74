package format

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

func (f *Format) meetsDebezium(ctx context.Context, r *record.Record) (bool, error) {
	events, err := f.readEvents(ctx, []*record.Record{r}, noneRequired)
	if err != nil || !events[0].puts() {
		return true, err
	}
	return f.debezium.rows.Meets(ctx, &events[0].record)
}

func (f *Format) matchingDebezium(ctx context.Context, sample []*record.Record, first bool) (kept []*record.Record, err error) {
	events, err := f.readEvents(ctx, sample, noneRequired)
	if err != nil {
		return nil, err
	}
	rows, indexes := rowsOf(events)
	if first && len(rows) == 0 && slices.ContainsFunc(events, func(e event) bool { return e.refusal != nil }) {
		return sample, nil // Infer says what they are
	}
	if rows, err = f.debezium.rows.Matching(ctx, rows, first); err != nil {
		return nil, err
	}
	for _, i := range indexes {
		if len(kept) < len(rows) && rows[len(kept)] == &events[i].record {
			kept = append(kept, sample[i])
		}
	}
	return kept, nil
}

func (f *Format) inferDebezium(
	ctx context.Context, declared *iceberg.Schema, opts decode.Options, sample []*record.Record,
) (*iceberg.Schema, error) {
	events, err := f.readEvents(ctx, sample, noneRequired)
	if err != nil {
		return nil, err
	}
	rows, _ := rowsOf(events)
	if i := slices.IndexFunc(events, func(e event) bool { return e.refusal != nil }); i >= 0 && len(rows) == 0 {
		if events[i].refusal.Reason == decode.UnknownSchema {
			return nil, errors.New("the registry does not know the first records' schemas, so the table is not created: " +
				"check schema_registry.url")
		}
		return nil, f.unusableSample(ctx, sample[i], events[i].refusal)
	}
	names := f.cfg.Key
	if len(names) == 0 {
		if names, err = f.sourceKey(ctx, events, sample); err != nil {
			return nil, err
		}
	}
	schema, err := f.debezium.rows.inferRows(ctx, declared, opts, rows)
	if err != nil {
		return nil, err
	}
	return f.addIdentifierFields(ctx, schema, names, sample)
}

// sourceKey returns the fields of the first Kafka key that belongs to a row.
func (f *Format) sourceKey(ctx context.Context, events []event, sample []*record.Record) ([]string, error) {
	keys := f.newKafkaKeys(ctx)
	cause := "none of the first records has a row"
	for i, r := range sample {
		e := &events[i]
		if !e.puts() && e.op != opDelete && e.op != opTombstone {
			continue
		}
		switch key, err := keys.read(r); {
		case decode.Outage(err) != nil:
			return nil, err
		case err != nil:
			cause = "the Kafka keys cannot be read (" + err.Error() + ")"
		case key.isObject():
			return memberNames(key.text), nil
		case key.text != nil || key.raw != nil:
			cause = "the Kafka keys do not name their columns"
		case e.op != opTombstone:
			return nil, keyless(r)
		}
	}
	return nil, &checkpoint.Halt{Cause: "cannot tell the table's key: " + cause, Remedy: "set `key` to the columns that identify a row"}
}
