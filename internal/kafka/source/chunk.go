package source

import (
	"slices"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/pool"
	"ingest/internal/record"
)

// recordOverhead is what a fetched record takes beside its key and value.
const recordOverhead = int64(unsafe.Sizeof(kgo.Record{})) + 16

// chunkOverhead is the same for a record in a Chunk, which has a record.Record too.
const chunkOverhead = recordOverhead + int64(unsafe.Sizeof(record.Record{}))

// recordPool holds the structs that a Chunk's Records point to.
var recordPool pool.Slices[record.Record]

// Chunk is the unit of decoding: records in order, with the ranges that they
// complete. Ranges also cover markers and aborted records, which Records lacks.
type Chunk struct {
	Records []*record.Record
	Ranges  []checkpoint.Range
	// Bytes is the memory that Records hold.
	Bytes int64

	fetched []*kgo.Record // these own the bytes of Records
	structs []record.Record
}

func recordOf(r *kgo.Record) record.Record {
	// The two header types have the same fields, so the slice need not be copied.
	var _ = record.Header(kgo.RecordHeader{})
	headers := *(*[]record.Header)(unsafe.Pointer(&r.Headers))
	return record.Record{
		Key: r.Key, Value: r.Value, Headers: headers, Timestamp: r.Timestamp,
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Idempotent: r.ProducerID >= 0,
	}
}

// Recycle gives the records' memory back. Nothing may point into them after it.
func (c *Chunk) Recycle() {
	for _, r := range c.fetched {
		r.Recycle()
	}
	clear(c.structs)
	recordPool.Put(c.structs)
	c.Records, c.fetched, c.structs = nil, nil, nil
}

// RangeOf returns the range that holds the record at index i.
func (c *Chunk) RangeOf(i int) checkpoint.Range { return c.Ranges[c.rangeIndex(i)] }

// RangesBefore returns the ranges that end just before the record at index i.
func (c *Chunk) RangesBefore(i int) []checkpoint.Range {
	n := c.rangeIndex(i)
	ranges, cut := slices.Clone(c.Ranges[:n]), c.Ranges[n]
	cut.End = checkpoint.Position{Next: c.Records[i].Offset, Epoch: checkpoint.NoEpoch}
	if cut.End.Next > cut.Base {
		ranges = append(ranges, cut)
	}
	return ranges
}

func (c *Chunk) rangeIndex(i int) int {
	at := c.Records[i]
	return slices.IndexFunc(c.Ranges, func(r checkpoint.Range) bool {
		return r.Topic == at.Topic && r.Partition == at.Partition && at.Offset < r.End.Next
	})
}

// chunker cuts the records of one poll into chunks of about size bytes.
type chunker struct {
	size   int64
	open   Chunk
	chunks []Chunk
}

// add takes one partition's records, and moves its cursor past them.
func (c *chunker) add(cursor *checkpoint.Range, records []*kgo.Record) {
	for i, r := range records {
		cursor.End = checkpoint.Position{Next: r.Offset + 1, Epoch: max(r.LeaderEpoch, checkpoint.NoEpoch)}
		if r.Attrs.IsControl() {
			r.Recycle()
		} else {
			if c.open.fetched == nil {
				c.open.fetched = make([]*kgo.Record, 0, min(int64(len(records)-i), c.size/chunkOverhead))
			}
			c.open.fetched = append(c.open.fetched, r)
			c.open.Bytes += chunkOverhead + int64(len(r.Key)+len(r.Value))
			for _, h := range r.Headers {
				c.open.Bytes += int64(len(h.Key) + len(h.Value))
			}
		}
		if c.open.Bytes >= c.size {
			c.closeRange(cursor)
			c.cut()
		}
	}
	c.closeRange(cursor)
}

func (c *chunker) closeRange(cursor *checkpoint.Range) {
	if cursor.End.Next != cursor.Base {
		c.open.Ranges = append(c.open.Ranges, *cursor)
		cursor.Base = cursor.End.Next
	}
}

func (c *chunker) cut() {
	if len(c.open.Ranges) == 0 {
		return
	}
	n := len(c.open.fetched)
	c.open.Records, c.open.structs = make([]*record.Record, n), recordPool.Get(n)[:n]
	for i, r := range c.open.fetched {
		c.open.structs[i] = recordOf(r)
		c.open.Records[i] = &c.open.structs[i]
	}
	c.chunks = append(c.chunks, c.open)
	c.open = Chunk{}
}

// Payload returns the size of the records' keys, values and headers.
func (c *Chunk) Payload() int64 { return c.Bytes - chunkOverhead*int64(len(c.Records)) }
