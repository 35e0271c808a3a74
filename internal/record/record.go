// Package record defines what goes into a decoder and what comes out of it. The decoders are in the packages below it.
package record

import (
	"bytes"
	"strings"
	"time"
)

// Record is one Kafka record. A nil Key or Value is Kafka's null.
type Record struct {
	Key, Value []byte
	Headers    []Header
	Timestamp  time.Time

	Topic     string
	Offset    int64
	Partition int32
	// Idempotent says that its producer had idempotence enabled.
	Idempotent bool
	// Redacted says that the record comes from a dead letter, whose value has lost the fields under `drop`.
	Redacted bool
}

// Header is one of a record's headers. Several may have the same Key.
type Header struct {
	Key   string
	Value []byte
}

// Clone copies a record, so that it does not keep its whole fetch alive.
func (r *Record) Clone() *Record {
	out := *r
	out.Key, out.Value, out.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), nil
	for _, h := range r.Headers {
		out.Headers = append(out.Headers, Header{strings.Clone(h.Key), bytes.Clone(h.Value)})
	}
	return &out
}
