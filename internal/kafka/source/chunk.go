package source

import (
	"iter"
	"slices"
	"time"

	"ingest/checkpoint"
	"ingest/internal/record"
)

// Chunk is the unit of decoding: one table's records in order, with the ranges that they complete. Ranges also cover
// markers, aborted records and the records that Owner.Select left out, all of which Records lacks. If it left out any, the
// range's EventTime is the Kafka timestamp of its last record.
type Chunk struct {
	Records []*record.Record
	Ranges  []checkpoint.Range
	// Bytes is the memory that Records hold.
	Bytes int64
	// Unselected counts the records that Owner.Select left out.
	Unselected int

	pieces []*piece // these own Records, but for copies
}

// Recycle gives the records' memory back. Nothing may point into them after it.
func (c *Chunk) Recycle() {
	for _, p := range c.pieces {
		p.release()
	}
	c.Records, c.pieces = nil, nil
}

// Memo returns what all the tables that read exactly these records share, or nil.
func (c *Chunk) Memo() *record.Memo {
	if len(c.pieces) == 1 && slices.Equal(c.pieces[0].records, c.Records) {
		return &c.pieces[0].memo
	}
	return nil
}

// Memos yields, in order, the memos of the fetched parts that the records were selected from.
func (c *Chunk) Memos() iter.Seq[*record.Memo] {
	return func(yield func(*record.Memo) bool) {
		for _, p := range c.pieces {
			if !yield(&p.memo) {
				return
			}
		}
	}
}

// RangeOf returns the range that holds the record at index i.
func (c *Chunk) RangeOf(i int) checkpoint.Range { return c.Ranges[c.rangeIndex(i)] }

// Cut removes the records before index i, with their ranges, and returns them as a chunk. Both must be recycled.
func (c *Chunk) Cut(i int) (head Chunk) {
	n := c.rangeIndex(i)
	head = Chunk{Records: c.Records[:i:i], Ranges: slices.Clone(c.Ranges[:n]), pieces: c.pieces}
	if part := c.Ranges[n]; c.Records[i].Offset > part.Base {
		part.End, part.EventTime = checkpoint.Position{Next: c.Records[i].Offset, Epoch: checkpoint.NoEpoch}, time.Time{}
		head.Ranges, c.Ranges[n].Base = append(head.Ranges, part), part.End.Next
	}
	for _, r := range head.Records {
		head.Bytes += sizeOf(r)
	}
	for _, p := range c.pieces {
		p.refs.Add(1)
	}
	c.Records, c.Ranges, c.Bytes = c.Records[i:], c.Ranges[n:], c.Bytes-head.Bytes
	return head
}

func (c *Chunk) rangeIndex(i int) int {
	at := c.Records[i]
	return slices.IndexFunc(c.Ranges, func(r checkpoint.Range) bool {
		return r.Topic == at.Topic && r.Partition == at.Partition && at.Offset < r.End.Next
	})
}

// Payload returns the size of the records' keys, values and headers.
func (c *Chunk) Payload() int64 { return c.Bytes - chunkOverhead*int64(len(c.Records)) }

// cursor is where a table reads one partition. Its Range is what has been read and is in no chunk yet.
type cursor struct {
	checkpoint.Range
	// backlog is the run.backlog of the last run, which was read at readAt.
	backlog time.Duration
	readAt  time.Time
}

func (c *cursor) next() int64 { return max(c.End.Next, 0) }

// closeRange adds what the cursor has read to the chunk.
func (c *Chunk) closeRange(at *cursor) {
	if at.End.Next != at.Base {
		c.Ranges = append(c.Ranges, at.Range)
		at.Base, at.EventTime = at.End.Next, time.Time{}
	}
}
