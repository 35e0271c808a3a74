package format

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// keyedDecoder serves dedup and upsert. It decodes records as for an append,
// and looks at Kafka keys only for those that gave no row.
type keyedDecoder struct {
	format *Format
	key    *decode.Key
	rows   record.Decoder
	// keyOutsideValue is set once most values in a batch lacked their key. Later batches then skip the attempt without Kafka
	// keys.
	keyOutsideValue atomic.Bool
}

func (d *keyedDecoder) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	if slices.ContainsFunc(records, d.format.isConnectTombstone) {
		records = slices.Clone(records)
		for i, r := range records {
			if d.format.isConnectTombstone(r) {
				plain := *r
				plain.Value, records[i] = nil, &plain
			}
		}
	}
	flat, err := d.format.readFlattened(ctx, records, d.key.Requires)
	if err == nil {
		err = d.format.sampleKeyEncoding(ctx, d.key, records)
	}
	if err != nil {
		return record.Changes{}, err
	}
	result, err := d.decodeRows(ctx, flat.rows)
	if err != nil || result.Needs != nil || len(result.Rejects)+len(result.Filtered)+len(flat.events) == 0 {
		return result, err
	}
	c := d.format.newChanges(ctx, d.key, records)
	if err = d.buildOps(ctx, c, records, flat.events, c.takeRows(result, len(records))); err == nil {
		err = c.markStale(ctx, records)
	}
	return c.finish(err)
}

// decodeRows decodes the values alone, and again with the Kafka keys if a value lacks its key columns.
func (d *keyedDecoder) decodeRows(ctx context.Context, records []*record.Record) (record.Changes, error) {
	if !d.keyOutsideValue.Load() {
		result, err := d.rows.Decode(ctx, records)
		if err != nil || d.format.cfg.KeyHeader != "" {
			return result, err
		}
		lacking := 0
		for _, reject := range result.Rejects {
			if reject.Reason == decode.NoKey.String() && records[reject.Index].Key != nil {
				lacking++
			}
		}
		// If the schema must grow, it must also fit the records that lack their key, so decode those again too.
		if lacking == 0 && result.Needs == nil {
			return result, nil
		}
		result.Release()
		d.keyOutsideValue.Store(2*lacking > len(records))
	}
	supplied, err := d.withKafkaKeys(ctx, records)
	if err != nil {
		return record.Changes{}, err
	}
	return d.rows.Decode(ctx, supplied)
}

// connectTombstone is how early versions of Kafka Connect wrap a null value.
const connectTombstone = `{"schema":null,"payload":null}`

func (f *Format) isConnectTombstone(r *record.Record) bool {
	return string(r.Value) == connectTombstone && f.cfg.Format == config.JSON
}

// withKafkaKeys returns copies of the records that carry, in a decode.Supplement, the key columns from their Kafka keys.
func (d *keyedDecoder) withKafkaKeys(ctx context.Context, records []*record.Record) ([]*record.Record, error) {
	c := d.format.newChanges(ctx, d.key, records)
	defer c.deleted.Discard()
	copies, supplements := make([]record.Record, len(records)), make([]decode.Supplement, len(records))
	records = slices.Clone(records)
	for i, r := range records {
		if r.Value == nil {
			continue
		}
		supplements[i] = decode.Supplement{Context: contextOf(r), Key: c.newValues()}
		if err := decode.Outage(c.fromKafkaKey(r, supplements[i].Key)); err != nil {
			return nil, err
		}
		copies[i] = *r
		copies[i].Context, records[i] = &supplements[i], &copies[i]
	}
	return records, nil
}

// buildOps turns tombstones, marked rows and the records that `where` leaves out into deletes.
func (d *keyedDecoder) buildOps(
	ctx context.Context, c *changes, records []*record.Record, events map[int]*event, skipped skippedRecords,
) error {
	upsert, open := d.format.cfg.Mode == config.Upsert, d.format.newOpener(ctx)
	rows := 0
	for i, r := range records {
		var err error
		reject, filtered := skipped.of(i)
		switch e := events[i]; {
		case e != nil && (!e.puts() || reject != nil):
			err = d.buildEventOps(ctx, c, i, e, r, reject)
		case reject == nil && !filtered:
			if c.result.Ops = append(c.result.Ops, record.Put); e != nil {
				e.Key = c.newValues()
				c.keepUnchanged(rows, e, r, nil)
			}
			rows++
		case filtered && upsert:
			err = d.unmatched(c, i, r, open)
		case filtered:
			c.result.Filtered = append(c.result.Filtered, i)
		case reject.Reason == decode.Tombstone.String() && upsert:
			err = d.tombstone(c, i, r)
		case reject.Reason == decode.NoKey.String():
			err = d.explainNoKey(c, r, reject)
			c.result.Rejects = append(c.result.Rejects, *reject)
		default:
			c.result.Rejects = append(c.result.Rejects, *reject)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *keyedDecoder) tombstone(c *changes, i int, r *record.Record) error {
	values := c.newValues()
	err := c.fromKafkaKey(r, values)
	if err == nil {
		err = c.delete(r, values)
	}
	if err == nil {
		return nil
	}
	return c.noKey(i, err, "a tombstone's Kafka key does not say which row to delete",
		"have the producer put the key's columns there, or set `key_format`")
}

// unmatched deletes the key of a record that does not meet `where`. One without
// a key can have no row, and is just left out.
func (d *keyedDecoder) unmatched(c *changes, i int, r *record.Record, open opener) error {
	row, err := open(r)
	if decode.Outage(err) != nil {
		return err
	}
	if err != nil || row.writer == nil && json.Check(row.payload) != nil {
		return d.tombstone(c, i, r) // a tombstone is the only unreadable value that `where` filters out
	}
	values := c.newValues()
	if err = c.fromRow(row, values); err == nil {
		err = c.fromKafkaKey(r, values)
	}
	if err == nil {
		err = c.delete(r, values)
	}
	if err != nil {
		c.result.Filtered = append(c.result.Filtered, i)
	}
	return decode.Outage(err)
}

// explainNoKey adds to a reject why the Kafka key was of no help.
func (d *keyedDecoder) explainNoKey(c *changes, r *record.Record, reject *record.Reject) error {
	if header := d.format.cfg.KeyHeader; header != "" {
		reject.Message = fmt.Sprintf("the header %q, which is the key, is absent or empty; "+
			"have the producer send it, or correct `key`", header)
		return nil
	}
	values := c.newValues()
	err := c.fromKafkaKey(r, values)
	if err == nil && !c.isIncomplete(values) {
		b := d.key.NewBuilder()
		err = c.appendKey(b, r, values)
		b.Discard()
	}
	if err != nil {
		reject.Message += ", and the Kafka key does not give it: " + c.keyErrorText(err)
	}
	if c.stale[reject.Index] = isDoubtfulKey(err); !c.stale[reject.Index] {
		reject.Message += "; have the producer send it in the value or the Kafka key, or correct `key`"
	}
	return decode.Outage(err)
}
