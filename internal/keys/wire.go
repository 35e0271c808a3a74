package keys

import (
	"encoding/binary"
	"errors"

	"github.com/apache/iceberg-go"
)

// Packed is a closed Log as it travels to the member that commits.
type Packed struct {
	Form string
	// Steps holds three varints per step: its key's length, its file and its position.
	Steps, Keys []byte
	Unchanged   map[uint32][]int
}

// Pack returns a closed Log's content, which shares its memory. It is safe on nil.
func (l *Log) Pack() Packed {
	if l == nil {
		return Packed{}
	}
	p := Packed{Form: l.codecName, Keys: l.keys, Unchanged: l.unchanged}
	var start uint32
	for _, s := range l.list {
		// The markers (deleteKey and so on) are the largest uint32 values. The subtraction wraps the usual ones to short varints.
		for _, n := range [...]uint32{s.end - start, s.File - oldKey, s.Pos} {
			p.Steps = binary.AppendUvarint(p.Steps, uint64(n))
		}
		start = s.end
	}
	return p
}

var errMismatch = errors.New("its keys do not match its files")

// Unpack returns the Log of a batch with these files. The Log is not counted in any memory account. Unpack fails if the
// Log does not match the files, or the table's schema and key.
func (p Packed) Unpack(files []iceberg.DataFile, schema *iceberg.Schema, key Columns) (*Log, error) {
	l := &Log{steps: steps{keys: p.Keys}, codecName: p.Form, unchanged: p.Unchanged, files: len(files)}
	var end uint64
	next := make([]int64, len(files)) // each file's rows come in order
	for rest := p.Steps; len(rest) > 0; {
		var fields [3]uint32
		for i := range fields {
			n, size := binary.Uvarint(rest)
			if size <= 0 {
				return nil, errMismatch
			}
			fields[i], rest = uint32(n), rest[size:]
		}
		end += uint64(fields[0])
		s := step{rowAddress{fields[1] + oldKey, fields[2]}, uint32(end)}
		if n := len(l.list); n > 0 && l.list[n-1].File == sameRecord && (s.File >= firstMarker || fields[0] > 0) {
			return nil, errMismatch
		}
		if s.File < firstMarker {
			if int(s.File) >= len(files) || int64(s.Pos) != next[s.File] {
				return nil, errMismatch
			}
			next[s.File]++
		}
		l.list = append(l.list, s)
	}
	if end != uint64(len(p.Keys)) {
		return nil, errMismatch
	}
	for i, file := range files {
		if next[i] != file.Count() {
			return nil, errMismatch
		}
	}
	for i := range p.Unchanged {
		if int(i) >= len(l.list) || l.list[i].File >= firstMarker {
			return nil, errMismatch
		}
	}
	if len(l.list) == 0 {
		return l, nil
	}
	f, err := newKeyCodec(schema, key)
	if err == nil && f.name != p.Form {
		err = errors.New("its key is not this member's: give all members the same config")
	}
	return l, err
}
