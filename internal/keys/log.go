package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"unsafe"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/record"
	"ingest/internal/storage/spill"
	"ingest/writer"
)

// rowAddress locates a row by file number and position in that file. A Log numbers the files of its batch, and an Index
// those of the table.
type rowAddress struct{ File, Pos uint32 }

// A step that writes no row has one of these markers as its File.
const (
	deleteKey   = math.MaxUint32 - iota
	truncateAll // this step has no key
	oldKey      // the next step changes this key to another, and takes its unchanged values from this key's row
	sameRecord  // the next step is a further row of the record that wrote the step before; neither has a key of its own

	firstMarker = sameRecord
)

// step is one operation on a key: a row that was written for it, or one of the markers above.
type step struct {
	rowAddress
	end uint32 // where its key ends in steps.keys
}

// steps is a list of steps whose keys share one buffer, to avoid a pointer per key. A key that contains a null is stored as empty.
type steps struct {
	list []step
	keys []byte
}

// maxKeyBytes keeps step.end well within its 32 bits.
const maxKeyBytes = 1 << 30

// add appends a step, whose key is the bytes appended to s.keys since the previous step.
func (s *steps) add(at rowAddress) { s.list = append(s.list, step{at, uint32(len(s.keys))}) }

func (s *steps) key(i uint32) []byte {
	if i == 0 {
		return s.keys[:s.list[0].end]
	}
	return s.keys[s.list[i-1].end:s.list[i].end]
}

// rowsOf yields a step that writes a row, and then the steps of its record's further rows.
func (s *steps) rowsOf(step uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for yield(step) && int(step)+2 < len(s.list) && s.list[step+1].File == sameRecord {
			step += 2
		}
	}
}

func (s *steps) size() int64 {
	return int64(cap(s.keys)) + int64(cap(s.list))*int64(unsafe.Sizeof(step{}))
}

// Log lists, in order, the puts, deletes and truncates of one batch. Once closed it is plain data, and refers to the
// batch's files by their index. It is not safe for concurrent use.
type Log struct {
	steps     // until Close, a row's File is its partition in the writer
	codecName string
	unchanged map[uint32][]int // field IDs, by step
	files     int

	columns    Columns
	partitions []int32
	held       spill.Gauge
}

// NewLog returns an empty Log that counts itself in memory until Release.
func NewLog(key Columns, memory *writer.Account) *Log {
	return &Log{columns: key, unchanged: map[uint32][]int{}, held: spill.Gauge{Account: memory}}
}

// Add notes a result that was decoded for schema, and writes its rows to w, which
// may be nil if there are none. All of w's rows must come through here. The
// result stays the caller's. After an error the Log is of no use.
func (l *Log) Add(ctx context.Context, schema *iceberg.Schema, w *writer.Writer, r record.Changes) error {
	rows, ops := countOps(r)
	if ops == 0 {
		return nil
	}
	f, err := newKeyCodec(schema, l.columns)
	if err != nil {
		return err
	}
	if l.codecName != "" && l.codecName != f.name {
		return errKeyChanged
	}
	l.codecName, l.partitions = f.name, l.partitions[:0]
	if rows > 0 {
		if l.partitions, err = w.WriteTracked(ctx, r.Rows, l.partitions); err != nil {
			return err
		}
	}
	unchanged := r.Unchanged
	var i, first int // the index of the operation, and the step of its record's first row
	err = f.eachOp(r, func(op record.Op, from arrowKeys, row int) error {
		i++
		switch op {
		case record.Truncate:
			l.add(rowAddress{File: truncateAll})
			return nil
		case record.Delete:
			l.keys = from.append(l.keys, row)
			l.add(rowAddress{File: deleteKey})
			return nil
		}
		if r.Grouped && followsPut(r, i-1) && l.addFurtherRow(uint32(first), from, row) {
			return nil
		}
		if len(unchanged) > 0 && unchanged[0].Row == row {
			if err := l.noteUnchanged(f, unchanged[0], from.append(nil, row)); err != nil {
				return err
			}
			unchanged = unchanged[1:]
		}
		l.keys, first = from.append(l.keys, row), len(l.list)
		l.add(rowAddress{File: uint32(l.partitions[row])})
		return nil
	})
	l.count()
	return err
}

// followsPut reports whether the operation before i is a Put of the same record.
func followsPut(r record.Changes, i int) bool {
	return i > 0 && r.Sources != nil && r.Sources[i-1] == r.Sources[i] && (r.Ops == nil || r.Ops[i-1] == record.Put)
}

// addFurtherRow adds a row that comes and goes with that of the step first, unless their keys differ.
func (l *Log) addFurtherRow(first uint32, from arrowKeys, row int) bool {
	var buffer [64]byte
	if key := from.append(buffer[:0], row); len(key) == 0 || !bytes.Equal(key, l.key(first)) {
		return false
	}
	l.add(rowAddress{File: sameRecord})
	if fields := l.unchanged[first]; fields != nil {
		l.unchanged[uint32(len(l.list))] = fields
	}
	l.add(rowAddress{File: uint32(l.partitions[row])})
	return true
}

var errKeyChanged = fmt.Errorf("%w: its key has changed", checkpoint.ErrStale)

func (l *Log) noteUnchanged(f *keyCodec, u record.Unchanged, key []byte) error {
	if u.OldKey != nil {
		from, err := f.inKeys(u.OldKey)
		if err != nil {
			return err
		}
		if old := from.append(nil, 0); len(old) > 0 && !bytes.Equal(old, key) {
			l.keys = append(l.keys, old...)
			l.add(rowAddress{File: oldKey})
		}
	}
	l.unchanged[uint32(len(l.list))] = slices.Clone(u.Fields)
	return nil
}

func (l *Log) count() {
	const perUnchanged = 96
	l.held.Set(l.size() + int64(len(l.unchanged))*perUnchanged)
}

// Full reports that it is time to end the batch.
func (l *Log) Full() bool { return l.held.Bytes > min(l.held.Share()/6, maxKeyBytes/8) }

// Close works out each row's file and position, from the files that w's Close returned. A batch without a writer needs no Close.
func (l *Log) Close(w *writer.Writer, files []iceberg.DataFile) error {
	if w == nil {
		return nil
	}
	partitions := w.FilePartitions()
	if len(partitions) != len(files) {
		return fmt.Errorf("got %d files from a writer that made %d", len(files), len(partitions))
	}
	// Each partition's next row, and each file's successor in its partition.
	const none = math.MaxUint32
	next := slices.Repeat([]rowAddress{{File: none}}, len(files))
	following, left := make([]uint32, len(files)), make([]int64, len(files))
	for i, p := range slices.Backward(partitions) {
		following[i], next[p].File, left[i] = next[p].File, uint32(i), files[i].Count()
	}
	for i := range l.list {
		s := &l.list[i]
		if s.File >= firstMarker {
			continue
		}
		if int(s.File) >= len(next) || next[s.File].File == none {
			return errors.New("the files have fewer rows than were written")
		}
		at := &next[s.File]
		s.rowAddress = *at
		at.Pos++
		if left[at.File]--; left[at.File] == 0 {
			*at = rowAddress{File: following[at.File]}
		}
	}
	if slices.ContainsFunc(left, func(n int64) bool { return n != 0 }) {
		return errors.New("the files have rows whose keys were not noted")
	}
	l.files, l.partitions = len(files), nil
	return nil
}

// Release frees the Log's memory. It is safe on nil, and more than once.
func (l *Log) Release() {
	if l != nil {
		l.steps, l.unchanged = steps{}, nil
		l.held.Set(0)
	}
}

// join concatenates logs. The result counts in memory only if it had to copy them.
func join(logs []*Log, files int, memory *writer.Account) (*Log, error) {
	logs = slices.DeleteFunc(slices.Clone(logs), func(l *Log) bool { return l == nil || len(l.list) == 0 })
	all := NewLog(nil, memory)
	for _, l := range logs {
		if all.codecName != "" && all.codecName != l.codecName {
			return nil, errKeyChanged
		}
		if len(all.keys)+len(l.keys) > math.MaxUint32 {
			return nil, errors.New("the keys of one commit take more than 4 GiB: lower checkpoint.max_in_flight")
		}
		if len(logs) == 1 {
			all.steps, all.unchanged = l.steps, l.unchanged
		} else {
			all.extend(l)
		}
		all.codecName, all.files = l.codecName, all.files+l.files
	}
	if all.files != files {
		return nil, fmt.Errorf("a commit has %d files, but closed logs for %d", files, all.files)
	}
	if len(logs) > 1 {
		all.count()
	}
	return all, nil
}

func (l *Log) extend(more *Log) {
	for i, fields := range more.unchanged {
		l.unchanged[i+uint32(len(l.list))] = fields
	}
	l.list = slices.Grow(l.list, len(more.list))
	for _, s := range more.list {
		if s.end += uint32(len(l.keys)); s.File < firstMarker {
			s.File += uint32(l.files)
		}
		l.list = append(l.list, s)
	}
	l.keys = append(l.keys, more.keys...)
}
