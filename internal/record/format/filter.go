package format

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// `where` and `drop` work on a record's bytes, before its decoder sees them. So
// a record that is left out cannot shape the table or fail for its types, and a
// dropped value cannot reach a column, a message or a dead letter.

// A recordFilter applies `where` and `drop` to the records of one batch. cut is the whole value without its dropped
// fields, or nil if it has none. Any error but a *Refusal is an outage.
type recordFilter func(*record.Record) (v decode.Verdict, cut []byte, err error)

func (f *Format) newRecordFilter(ctx context.Context) recordFilter {
	var text json.FilterScanner
	if j, ok := f.values.(*jsonValues); ok {
		return func(r *record.Record) (decode.Verdict, []byte, error) {
			payload, schema, err := j.open(ctx, r)
			if err != nil {
				return decode.Verdict{}, nil, err
			}
			cut, err := text.ScanDescribed(f.filter, schema, payload)
			return text.Verdict, replacePayload(r.Value, payload, cut), err
		}
	}
	resolve, probe := f.values.(typed).source(ctx), decode.NewProbe(f.filter, text.Test)
	return func(r *record.Record) (_ decode.Verdict, cut []byte, _ error) {
		text.Verdict = decode.Verdict{}
		if len(r.Value) > decode.MaxRecordSize {
			return text.Verdict, nil, decode.RefuseSize(r.Value)
		}
		w, payload, err := resolve(r)
		if err == nil {
			err = probe.Read(w, payload)
		}
		if err != nil || !f.filter.Cuts() {
			return text.Verdict, nil, err
		}
		cut, ok := w.(decode.Cutter).Cut(make([]byte, 0, len(payload)), f.filter, payload)
		if !ok {
			return text.Verdict, nil, decode.ErrUncut
		} else if bytes.Equal(cut, payload) {
			cut = nil
		}
		return text.Verdict, replacePayload(r.Value, payload, cut), nil
	}
}

// replacePayload returns value with cut in place of payload, which is a slice of it.
func replacePayload(value, payload, cut []byte) []byte {
	if cut == nil || len(payload) == len(value) {
		return cut
	}
	start := cap(value) - cap(payload)
	return slices.Concat(value[:start], cut, value[start+len(payload):])
}

// RowsHold reports whether the table's rows store the Kafka key of a record such as the rejected one, and which of its
// headers they store. Headers that only say how to read a record, such as schema IDs, count as stored.
func (f *Format) RowsHold(schema *iceberg.Schema, reject record.Reject) (key bool, header func(name string) bool) {
	has := func(column string) bool { _, ok := schema.FindFieldByNameCaseInsensitive(column); return ok }
	mirrorsKey := f.debezium != nil && len(f.cfg.Key) == 0 && !reject.Withheld
	return has("_kafka_key") || mirrorsKey, func(name string) bool {
		switch name {
		case "__value_schema_id", "__key_schema_id", "__op":
			return true
		case "__debezium.oldkey", "__debezium.newkey":
			return mirrorsKey || has("_kafka_headers")
		}
		return name == f.cfg.KeyHeader && name != "" || has("_kafka_headers")
	}
}

// keyErrorText returns err's message, or a neutral one under `drop`: the error may quote a Kafka key that repeats a
// dropped field.
func (f *Format) keyErrorText(err error) string {
	if f.filter.Cuts() {
		return "the cause is withheld, as it may quote a dropped field (`ingest check` without `drop` shows it)"
	}
	return err.Error()
}

type storedKey struct{}

// MarkStored says that a record comes from a dead letter, which may have lost the fields that `where` looks at.
func MarkStored(r *record.Record) {
	r.Context = context.WithValue(context.Background(), storedKey{}, true)
}

// filteredBatch is a batch after `where` and `drop`.
type filteredBatch struct {
	kept     []*record.Record
	indexes  []int // of those, in the batch
	filtered []int
	rejects  []record.Reject // of records that cannot be read, and so cannot be tested
}

func (f *Format) applyFilter(ctx context.Context, records []*record.Record) (out filteredBatch, err error) {
	read := f.newRecordFilter(ctx)
	var copies []record.Record
	for i, r := range records {
		verdict, cut, err := read(r)
		refusal, refused := errors.AsType[*decode.Refusal](err)
		if err != nil && !refused {
			return out, err
		}
		if refused && refusal.Reason != decode.Tombstone {
			out.rejects = append(out.rejects, f.unreadable(i, refusal))
			continue
		}
		if !refused && r.Context != nil && r.Context.Value(storedKey{}) != nil {
			verdict = f.filter.TrustDropped(verdict, cut == nil)
		}
		if !f.filter.Keeps(verdict) {
			out.filtered = append(out.filtered, i)
			continue
		}
		if cut != nil {
			if copies == nil {
				copies = make([]record.Record, len(records))
			}
			copies[i] = *r
			copies[i].Value, r = cut, &copies[i]
		}
		out.kept, out.indexes = append(out.kept, r), append(out.indexes, i)
	}
	return out, nil
}

// unreadable rejects a record that cannot be parsed into fields. Under `drop`, its value is withheld.
func (f *Format) unreadable(i int, refusal *decode.Refusal) record.Reject {
	reject := record.Reject{Index: i, Reason: refusal.Reason.String(), Message: refusal.Message, Withheld: f.filter.Cuts()}
	switch refusal.Reason {
	case decode.WrongFormat, decode.UnknownSchema, decode.InvalidSchema, decode.Malformed, decode.Missing,
		decode.TooLarge, decode.TooDeep, decode.CannotDrop:
		// These messages quote nothing of the value.
	default:
		if reject.Withheld {
			reject.Message = fmt.Sprintf("the value cannot be read as a record in %s", formatNames[f.cfg.Format])
		}
	}
	return reject
}

// Meets reports that `where` does not leave the record out.
func (f *Format) Meets(ctx context.Context, r *record.Record) (bool, error) {
	if !f.filter.Tests() {
		return true, nil
	}
	if f.debezium != nil {
		return f.meetsDebezium(ctx, r)
	}
	s, err := f.applyFilter(ctx, []*record.Record{r})
	return len(s.filtered) == 0, err
}

// Matching returns the records of a sample that a table can be created from: those that meet `where` and are not just
// deletes. If this is the table's first sample and no record can be read, it returns them all, so that they become
// dead letters and are noticed.
func (f *Format) Matching(ctx context.Context, sample []*record.Record, first bool) ([]*record.Record, error) {
	switch f.cfg.Mode {
	case config.Debezium:
		return f.matchingDebezium(ctx, sample, first)
	case config.Upsert:
		sample = slices.DeleteFunc(slices.Clone(sample), func(r *record.Record) bool { return r.Value == nil || f.isConnectTombstone(r) })
	}
	if !f.filter.Tests() {
		return sample, nil
	}
	s, err := f.applyFilter(ctx, sample)
	if err != nil || first && len(s.rejects) == len(sample) {
		return sample, err
	}
	for i, index := range s.indexes {
		s.kept[i] = sample[index] // whole, so that it meets `where` again
	}
	return s.kept, nil
}

// inferable returns a sample as its decoder would see it.
func (f *Format) inferable(ctx context.Context, sample []*record.Record) ([]*record.Record, error) {
	if f.filter == nil {
		return sample, nil
	}
	s, err := f.applyFilter(ctx, sample)
	if len(s.rejects) == len(sample) {
		return sample, err // the format may have something to say about them
	}
	return s.kept, err
}

// filteringDecoder decodes what `where` and `drop` leave of the records.
type filteringDecoder struct {
	values record.Decoder
	format *Format
}

func (d filteringDecoder) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	s, err := d.format.applyFilter(ctx, records)
	if err != nil {
		return record.Changes{}, err
	}
	result, err := d.values.Decode(ctx, s.kept)
	if err != nil || result.Needs != nil {
		return result, err
	}
	for _, reject := range result.Rejects {
		kept := s.kept[reject.Index]
		if reject.Index = s.indexes[reject.Index]; kept != records[reject.Index] {
			reject.Value = kept.Value
		}
		s.rejects = append(s.rejects, reject)
	}
	slices.SortFunc(s.rejects, func(a, b record.Reject) int { return a.Index - b.Index })
	result.Rejects, result.Filtered = s.rejects, s.filtered
	return result, nil
}
