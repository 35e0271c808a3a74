package format

import (
	"context"

	"ingest/internal/record"
	"ingest/internal/record/decode"
)

// markStale marks the rejects that may leave a row out of date, and makes every stale reject halt the table. It does
// nothing if `on_error` says to go on.
func (c *changes) markStale(ctx context.Context, records []*record.Record) (err error) {
	if !c.format.cfg.HaltOnStaleRow || len(c.result.Rejects) == 0 {
		return nil
	}
	open := c.format.newOpener(ctx)
	for i := range c.result.Rejects {
		reject := &c.result.Rejects[i]
		if reject.Halts {
			continue
		}
		if reject.Halts = c.stale[reject.Index]; !reject.Halts {
			if reject.Halts, err = c.namesRow(records[reject.Index], open); err != nil {
				return err
			}
		}
		if reject.Halts {
			reject.Cause = "is a bad record (" + reject.Reason + "): " + reject.Message
			reject.Remedy = "going on would leave its row out of date, so correct the config or the table and restart ingest; " +
				"or accept that: set `on_error: dead_letter` and replay it later, or"
		}
	}
	return nil
}

// namesRow reports whether a record has a Kafka key, or the table's key in its value.
func (c *changes) namesRow(r *record.Record, open opener) (bool, error) {
	if len(r.Key) > 0 {
		return true, nil
	}
	values := c.newValues()
	value, err := open(r)
	if err == nil {
		err = c.fromRow(value, values)
	}
	if err == nil {
		b := c.key.NewBuilder()
		defer b.Discard()
		err = c.appendKey(b, r, values)
	}
	return err == nil, decode.Outage(err)
}
