package rewrite

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/apache/iceberg-go"

	"ingest/internal/parquet/rows"
)

// record is a packed row. Its key ends in its number, which keeps the sort
// stable and tells where the row came from.
type record struct{ key, row []byte }

func (r record) number() int64 { return int64(binary.BigEndian.Uint64(r.key[len(r.key)-8:])) }

// sort copies the rows to out in the configured order, and notes where each went.
func (r *Result) sort(ctx context.Context, schema *iceberg.Schema, inputs []Input, out *output) error {
	order, err := newOrder(r.cfg.Order, schema)
	if err != nil {
		return err
	}
	s := &sorter{cfg: &r.cfg, order: order, memory: gauge{account: r.cfg.Memory}}
	defer s.close()
	if err := r.read(ctx, schema, inputs, s.add); err != nil {
		return err
	}
	if r.positionMap, err = newPositionMap(&r.cfg, s.count); err != nil {
		return err
	}
	batch, err := rows.NewBatch(schema, r.cfg.Meta.Properties())
	if err != nil {
		return err
	}
	memory := gauge{account: r.cfg.Memory}
	defer memory.set(0)
	size, limit := 0, int(min(r.cfg.Memory.Share()/64, 1<<20))
	flush := func() error {
		_, held := batch.Size()
		memory.set(held)
		if err := out.write(ctx, batch); err != nil {
			return err
		}
		batch.Reset()
		size = 0
		return r.cfg.pace(ctx, 0)
	}
	// A null packs into a byte, but takes a value's room in a batch.
	least := 8 * schema.NumFields()
	err = s.drain(ctx, func(rec record) error {
		batch.Unpack(rec.row)
		if err := r.positionMap.add(rec.number()); err != nil {
			return err
		}
		if size += max(len(rec.row), least); size < limit {
			return nil
		}
		return flush()
	})
	if err == nil && batch.Len() > 0 {
		err = flush()
	}
	if err != nil {
		return err
	}
	s.close()
	return r.positionMap.finish()
}

// sorter holds records in memory, and beyond that as sorted runs on disk.
type sorter struct {
	cfg    *Config
	order  order
	memory gauge
	count  int64

	blocks  [][]byte
	size    int64 // of blocks
	slots   []slot
	scratch []byte
	longest int // of all records

	runs *runs // nil until some are spilled
}

// slot locates a record. It has no pointer for the collector to follow.
type slot struct {
	prefix              [2]uint64 // of the key, which mostly decides without a look at the block
	block, at, key, row uint32
}

func (s *sorter) record(e slot) record {
	data := s.blocks[e.block][e.at:]
	return record{data[:e.key], data[e.key:][:e.row]}
}

func (s *sorter) add(b *rows.Batch) (err error) {
	const blockSize = 64 << 10
	for i := range b.Len() {
		data, err := s.order.appendKey(s.scratch[:0], b, i)
		if err != nil {
			return err
		}
		data = binary.BigEndian.AppendUint64(data, uint64(s.count))
		key := len(data)
		var prefix [16]byte
		copy(prefix[:], data)
		data = b.Pack(data, i)
		s.scratch, s.count, s.longest = data, s.count+1, max(s.longest, len(data))

		last := len(s.blocks) - 1
		if last < 0 || len(s.blocks[last])+len(data) > cap(s.blocks[last]) {
			s.blocks = append(s.blocks, make([]byte, 0, max(blockSize, len(data))))
			last++
			s.size += int64(cap(s.blocks[last]))
		}
		s.slots = append(s.slots, slot{
			prefix: [2]uint64{binary.BigEndian.Uint64(prefix[:]), binary.BigEndian.Uint64(prefix[8:])},
			block:  uint32(last), at: uint32(len(s.blocks[last])), key: uint32(key), row: uint32(len(data) - key),
		})
		s.blocks[last] = append(s.blocks[last], data...)
	}
	s.memory.set(s.size + int64(cap(s.slots))*int64(unsafe.Sizeof(slot{})))
	if s.memory.bytes > s.cfg.Memory.Share()/2 {
		return s.spill()
	}
	return nil
}

// emitHeld passes on the records that are in memory, in order, and frees them.
func (s *sorter) emitHeld(emit func(record) error) error {
	slices.SortFunc(s.slots, func(a, b slot) int {
		if a.prefix != b.prefix {
			return cmp.Or(cmp.Compare(a.prefix[0], b.prefix[0]), cmp.Compare(a.prefix[1], b.prefix[1]))
		}
		return bytes.Compare(s.record(a).key, s.record(b).key)
	})
	for _, e := range s.slots {
		if err := emit(s.record(e)); err != nil {
			return err
		}
	}
	s.blocks, s.slots, s.size = nil, nil, 0
	s.memory.set(0)
	return nil
}

func (s *sorter) spill() (err error) {
	if s.runs == nil {
		if s.runs, err = newRuns(s.cfg.SpillDir); err != nil {
			return err
		}
	}
	return s.runs.write(s.emitHeld)
}

// drain passes on all records in order.
func (s *sorter) drain(ctx context.Context, emit func(record) error) error {
	room := s.cfg.Memory.Share() / 4
	if s.runs == nil && s.memory.bytes <= room {
		return s.emitHeld(emit)
	}
	if err := s.spill(); err != nil {
		return err
	}
	each := int64(runReaderSize + s.longest)
	fanIn := int(min(max(room/each, 2), maxFanIn))
	s.memory.set(int64(min(fanIn, len(s.runs.list))) * each)
	for len(s.runs.list) > fanIn {
		if err := s.mergePass(ctx, fanIn); err != nil {
			return err
		}
	}
	return merge(s.runs.list, emit)
}

// mergePass replaces the runs with fewer and longer ones.
func (s *sorter) mergePass(ctx context.Context, fanIn int) error {
	longer, err := newRuns(s.cfg.SpillDir)
	if err != nil {
		return err
	}
	shorter := s.runs
	defer shorter.close()
	s.runs = longer
	merged := 0
	for group := range slices.Chunk(shorter.list, fanIn) {
		err := longer.write(func(emit func(record) error) error {
			return merge(group, func(rec record) error {
				if merged++; merged%4096 == 0 {
					if err := s.cfg.pace(ctx, 0); err != nil {
						return err
					}
				}
				return emit(rec)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sorter) close() {
	if s.runs != nil {
		s.runs.close()
	}
	s.runs, s.blocks, s.slots = nil, nil, nil
	s.memory.set(0)
}
