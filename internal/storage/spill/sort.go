// Package spill sorts more records than fit in memory.
package spill

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"unsafe"
)

// Account is the part of a *writer.Account that this package uses.
type Account interface {
	Add(bytes int64)
	Share() int64
}

// Gauge counts a changing number of bytes in an Account.
type Gauge struct {
	Account
	Bytes int64
}

// Set replaces the number of bytes that are counted.
func (g *Gauge) Set(bytes int64) {
	if bytes != g.Bytes {
		g.Add(bytes - g.Bytes)
		g.Bytes = bytes
	}
}

// Config configures a Sorter.
type Config struct {
	// Dirs are tried in order for each temporary file. An empty one is the system's temporary directory.
	Dirs []string
	// Remedy starts the message of an error in writing to them.
	Remedy string
	// The Sorter holds up to 1/Divisor of Memory's share, and writes the rest to disk.
	Memory  Account
	Divisor int64
	// Pace, if set, is called now and then during Drain. It may block. Its error ends the sort.
	Pace func(context.Context) error
}

// Sorter sorts records bytewise, so a record must start with its sort key. It is not safe for concurrent use, and is of no
// use after an error.
type Sorter struct {
	cfg     Config
	memory  Gauge
	longest int // of all records

	blocks     [][]byte // hold the records that are in memory
	spare      [][]byte // blocks of the last run, which are used again
	blockBytes int64    // of both
	slots      []slot
	runs       runs
}

// slot locates a record in the blocks. It has no pointer for the garbage collector to follow.
type slot struct {
	prefix            [2]uint64 // the record's first bytes, which decide most comparisons
	block, at, length uint32
}

// NewSorter returns an empty Sorter, which must be drained or closed.
func NewSorter(cfg Config) *Sorter { return &Sorter{cfg: cfg, memory: Gauge{Account: cfg.Memory}} }

// Add adds a copy of record.
func (s *Sorter) Add(record []byte) error {
	last := len(s.blocks) - 1
	if last < 0 || len(s.blocks[last])+len(record) > cap(s.blocks[last]) || len(s.slots) == cap(s.slots) {
		if err := s.grow(len(record)); err != nil {
			return err
		}
		last = len(s.blocks) - 1
	}
	var prefix [16]byte
	copy(prefix[:], record)
	s.slots = append(s.slots, slot{
		prefix: [2]uint64{binary.BigEndian.Uint64(prefix[:]), binary.BigEndian.Uint64(prefix[8:])},
		block:  uint32(last), at: uint32(len(s.blocks[last])), length: uint32(len(record)),
	})
	s.blocks[last], s.longest = append(s.blocks[last], record...), max(s.longest, len(record))
	return nil
}

// grow makes room for a record of that size. If memory is full, it first writes the held records to disk.
func (s *Sorter) grow(size int) error {
	limit := s.memory.Share() / s.cfg.Divisor
	tooLarge := s.memory.Bytes > limit+limit/8 // as when the share has shrunk
	if len(s.slots) > 0 && (tooLarge || s.memory.Bytes >= limit && len(s.spare) == 0) {
		if err := s.runs.write(&s.cfg, s.emitHeld); err != nil {
			return err
		}
		if s.blocks, s.spare, s.slots = nil, s.blocks, s.slots[:0]; tooLarge {
			s.free()
		}
	}
	var block []byte
	if len(s.spare) > 0 {
		block, s.spare[0], s.spare = s.spare[0][:0], nil, s.spare[1:]
	}
	if had := cap(block); had == 0 || had < size {
		block = make([]byte, 0, max(size, int(min(limit/16, 64<<10))))
		s.blockBytes += int64(cap(block) - had)
	}
	s.blocks, s.slots = append(s.blocks, block), slices.Grow(s.slots, 64)
	s.memory.Set(s.blockBytes + int64(cap(s.slots))*int64(unsafe.Sizeof(slot{})))
	return nil
}

func (s *Sorter) record(e slot) []byte { return s.blocks[e.block][e.at:][:e.length] }

// emitHeld emits the records that are in memory, in order.
func (s *Sorter) emitHeld(emit func([]byte) error) error {
	slices.SortFunc(s.slots, func(a, b slot) int {
		if a.prefix[0] != b.prefix[0] {
			return cmp.Compare(a.prefix[0], b.prefix[0])
		} else if a.prefix[1] != b.prefix[1] {
			return cmp.Compare(a.prefix[1], b.prefix[1])
		}
		return bytes.Compare(s.record(a), s.record(b))
	})
	for _, e := range s.slots {
		if err := emit(s.record(e)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sorter) free() {
	s.blocks, s.spare, s.blockBytes, s.slots = nil, nil, 0, nil
	s.memory.Set(0)
}

// Drain calls visit for all records in order, and closes the Sorter. A record is valid only during its call. Meanwhile the
// Sorter holds about room bytes at most.
func (s *Sorter) Drain(ctx context.Context, room int64, visit func(record []byte) error) error {
	defer s.Close()
	if s.runs.file == nil && s.memory.Bytes <= room {
		return s.emitHeld(s.paced(ctx, visit))
	}
	if err := s.runs.write(&s.cfg, s.emitHeld); err != nil {
		return err
	}
	s.free()
	const maxFanIn = 128
	each := int64(runReaderBytes + s.longest)
	fanIn := int(min(max(room/each, 2), maxFanIn))
	s.memory.Set(int64(min(fanIn, len(s.runs.list))) * each)
	for len(s.runs.list) > fanIn {
		if err := s.mergePass(ctx, fanIn); err != nil {
			return err
		}
	}
	return merge(s.runs.list, s.paced(ctx, visit))
}

// mergePass replaces the runs with fewer and longer ones.
func (s *Sorter) mergePass(ctx context.Context, fanIn int) error {
	shorter := s.runs
	defer shorter.close()
	s.runs = runs{}
	for group := range slices.Chunk(shorter.list, fanIn) {
		if err := s.runs.write(&s.cfg, func(emit func([]byte) error) error { return merge(group, s.paced(ctx, emit)) }); err != nil {
			return err
		}
	}
	return nil
}

// paced returns an emit that now and then checks for cancellation and calls Pace.
func (s *Sorter) paced(ctx context.Context, emit func([]byte) error) func([]byte) error {
	count := 0
	return func(record []byte) error {
		if count++; count%4096 == 0 {
			err := ctx.Err()
			if err == nil && s.cfg.Pace != nil {
				err = s.cfg.Pace(ctx)
			}
			if err != nil {
				return err
			}
		}
		return emit(record)
	}
}

// Close frees the Sorter's memory and files. It is safe to call more than once.
func (s *Sorter) Close() {
	s.runs.close()
	s.free()
}
