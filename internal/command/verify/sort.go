package verify

import (
	"context"
	"encoding/binary"
	"sync"

	"ingest/internal/storage/spill"
)

// An order appends the bytes that facts are sorted by first, always the same number of them. Facts that agree in those are
// sorted by partition, offset, table, index, type and timestamp.
type order func(dst []byte, f fact) []byte

func byOffset(dst []byte, _ fact) []byte { return dst }
func byKind(dst []byte, f fact) []byte   { return append(dst, byte(f.kind)) }

func byKey(dst []byte, f fact) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, f.key.Hi), f.key.Lo)
}

// sorter sorts facts. Several goroutines may add to it. After an error, every call returns that.
type sorter struct {
	order order
	room  int64

	mu      sync.Mutex
	records *spill.Sorter // guarded by mu, as are the rest
	record  []byte
	err     error
}

// newSorter returns a sorter that takes 1/divisor of the audit's memory.
func newSorter(cfg Config, divisor int64, by order) *sorter {
	return &sorter{order: by, room: cfg.Memory.Share() / divisor, records: spill.NewSorter(spill.Config{
		Dirs:   []string{cfg.SpillDir, ""}, // the user may not be allowed to write to the daemon's directory
		Remedy: "an audit of this size needs free space in state_dir", Memory: cfg.Memory, Divisor: divisor,
	})}
}

// add adds facts of the audit with that ID.
func (s *sorter) add(table int32, facts ...fact) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(facts) && s.err == nil; i++ {
		facts[i].table = table
		s.record = facts[i].appendTo(s.order(s.record[:0], facts[i]))
		s.err = s.records.Add(s.record)
	}
	return s.err
}

// drain visits all facts in order, and frees them. visit may keep a copy of its fact.
func (s *sorter) drain(ctx context.Context, visit func(*fact)) error {
	if s.err != nil {
		return s.err
	}
	var f fact
	start := len(s.order(nil, f))
	return s.records.Drain(ctx, s.room, func(record []byte) error {
		f = parseFact(record[start:])
		visit(&f)
		return nil
	})
}
