package format

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// `where` and `drop` work on a record's bytes, before its decoder sees them. So
// a record that is left out cannot shape the table or fail for its types, and a
// dropped value cannot reach a column, a message or a dead letter.

// A sifter reads the records of one batch. cut is the whole value without its
// dropped fields, or nil if it has none. Any error but a *Refusal is an outage.
type sifter func(*kgo.Record) (v decode.Verdict, cut []byte, err error)

func (f *Format) newSifter(ctx context.Context) sifter {
	var text json.Sifter
	if j, ok := f.values.(*jsonValues); ok {
		return func(r *kgo.Record) (decode.Verdict, []byte, error) {
			payload, schema, err := j.open(ctx, r)
			if err != nil {
				return decode.Verdict{}, nil, err
			}
			cut, err := text.SiftDescribed(f.filter, schema, payload)
			return text.Verdict, replacing(r.Value, payload, cut), err
		}
	}
	resolve, probe := f.values.(typed).source(ctx), decode.NewProbe(f.filter, text.Test)
	return func(r *kgo.Record) (_ decode.Verdict, cut []byte, _ error) {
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
		return text.Verdict, replacing(r.Value, payload, cut), nil
	}
}

// replacing returns value with cut in place of payload, which is a slice of it.
func replacing(value, payload, cut []byte) []byte {
	if cut == nil || len(payload) == len(value) {
		return cut
	}
	start := cap(value) - cap(payload)
	return slices.Concat(value[:start], cut, value[start+len(payload):])
}

// RowsHold says whether the rows of a table hold the Kafka key of a record such as the rejected one,
// and which of its headers. Those that only say how to read a record count too.
func (f *Format) RowsHold(schema *iceberg.Schema, reject decode.Reject) (key bool, header func(name string) bool) {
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

// aboutKey words an error that may quote a Kafka key, which in turn may repeat a dropped field.
func (f *Format) aboutKey(err error) string {
	if f.filter.Cuts() {
		return "the cause is withheld, as it may quote a dropped field (`ingest check` without `drop` shows it)"
	}
	return err.Error()
}

type storedKey struct{}

// MarkStored says that a record comes from a dead letter, which may have lost the fields that `where` looks at.
func MarkStored(r *kgo.Record) {
	r.Context = context.WithValue(context.Background(), storedKey{}, true)
}

// sifted is a batch after `where` and `drop`.
type sifted struct {
	kept     []*kgo.Record
	indexes  []int // of those, in the batch
	filtered []int
	rejects  []decode.Reject // of records that cannot be read, and so not judged
}

func (f *Format) sift(ctx context.Context, records []*kgo.Record) (out sifted, err error) {
	read := f.newSifter(ctx)
	var copies []kgo.Record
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
				copies = make([]kgo.Record, len(records))
			}
			copies[i] = *r
			copies[i].Value, r = cut, &copies[i]
		}
		out.kept, out.indexes = append(out.kept, r), append(out.indexes, i)
	}
	return out, nil
}

// unreadable rejects a record in which no field can be told from another.
func (f *Format) unreadable(i int, refusal *decode.Refusal) decode.Reject {
	reject := decode.Reject{Index: i, Reason: refusal.Reason.String(), Message: refusal.Message, Withheld: f.filter.Cuts()}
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
func (f *Format) Meets(ctx context.Context, r *kgo.Record) (bool, error) {
	if !f.filter.Tests() {
		return true, nil
	}
	if f.debezium != nil {
		return f.meetsDebezium(ctx, r)
	}
	s, err := f.sift(ctx, []*kgo.Record{r})
	return len(s.filtered) == 0, err
}

// Matching returns the records of a sample that a table can be made from: those
// that meet `where`, and do not just delete. If the sample is a table's first and none of it can even be
// read, it returns all, so that they become dead letters and do not go unnoticed.
func (f *Format) Matching(ctx context.Context, sample []*kgo.Record, first bool) ([]*kgo.Record, error) {
	switch f.cfg.Mode {
	case config.Debezium:
		return f.matchingDebezium(ctx, sample, first)
	case config.Upsert:
		sample = slices.DeleteFunc(slices.Clone(sample), func(r *kgo.Record) bool { return r.Value == nil || f.isConnectTombstone(r) })
	}
	if !f.filter.Tests() {
		return sample, nil
	}
	s, err := f.sift(ctx, sample)
	if err != nil || first && len(s.rejects) == len(sample) {
		return sample, err
	}
	for i, index := range s.indexes {
		s.kept[i] = sample[index] // whole, so that it meets `where` again
	}
	return s.kept, nil
}

// inferable returns a sample as its decoder would see it.
func (f *Format) inferable(ctx context.Context, sample []*kgo.Record) ([]*kgo.Record, error) {
	if f.filter == nil {
		return sample, nil
	}
	s, err := f.sift(ctx, sample)
	if len(s.rejects) == len(sample) {
		return sample, err // the format may have something to say about them
	}
	return s.kept, err
}

// sifting decodes what `where` and `drop` leave of the records.
type sifting struct {
	values decode.ContextDecoder
	format *Format
}

func (d sifting) Decode(ctx context.Context, records []*kgo.Record) (decode.Result, error) {
	s, err := d.format.sift(ctx, records)
	if err != nil {
		return decode.Result{}, err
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
	slices.SortFunc(s.rejects, func(a, b decode.Reject) int { return a.Index - b.Index })
	result.Rejects, result.Filtered = s.rejects, s.filtered
	return result, nil
}
