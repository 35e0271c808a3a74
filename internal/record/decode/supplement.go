package decode

import (
	"context"
	"time"

	"ingest/internal/record"
)

// Supplement is what a row takes from outside its record's value. It is the
// record's Context, or embedded in it, and so follows each copy of the record.
type Supplement struct {
	context.Context
	// Key has a JSON value, or nil, for each of Options.Key. It serves where the record's value has none.
	Key        [][]byte
	SourceTime time.Time
}

func (s *Supplement) supplement() *Supplement { return s }

var noSupplement Supplement

func supplementOf(r *record.Record) *Supplement {
	if s, ok := r.Context.(interface{ supplement() *Supplement }); ok {
		return s.supplement()
	}
	return &noSupplement
}

// link lets the key's columns in c reach the record that b is reading.
func (c *Column) link(b *Builder) {
	if c.keyed {
		c.builder = b
		for _, child := range c.Columns {
			child.link(b)
		}
	}
}

// appendSupplement appends the supplement's value to a key column, or to those in a struct.
func (c *Column) appendSupplement() Reason {
	if c.Kind == Struct {
		for _, child := range c.Columns {
			if child.Pad(c.n); child.Expected() {
				if reason := child.Absent(); reason != OK {
					return reason
				}
			}
		}
		c.Close()
		return OK
	}
	if c.kafka == notKafka {
		if key := supplementOf(c.builder.Record).Key; key != nil && c.scalar(key[c.keyIndex]) == OK {
			return OK
		}
	}
	return NoKey
}
