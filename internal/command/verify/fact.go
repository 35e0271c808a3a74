package verify

import (
	"cmp"
	"encoding/binary"
	"io"
	"math"

	"github.com/zeebo/xxh3"
)

// fact is all that the audit keeps of a row, a dead letter or a Kafka record.
type fact struct {
	key    xxh3.Uint128 // a hash; zero for none
	offset int64
	// gap counts the offsets just before a record that hold no record, such as transaction markers. A reported range
	// spans them.
	gap    int64
	millis int64 // the Kafka timestamp, or noTime
	log    int32 // an index into audit.logs, or noLog
	what   factType
	flags  flags
	kind   kind   // of a mark
	values []byte // digests
}

const (
	noTime = math.MinInt64
	noLog  = -1
)

// factType says what a fact stands for. The facts of one offset are checked in the order of these constants.
type factType uint8

const (
	isLetter        factType = iota
	isSettledLetter          // it has a receipt
	isOldKey                 // the delete that comes with a change of a row's key

	// A record is one of these, under the present config.
	isPut
	isDelete
	isTruncate
	isFiltered
	isRejected
	isUnknownSchema

	// A row as it was before or after a snapshot of another engine.
	isBeforeEdit
	isAfterEdit

	isRow
)

type flags uint16

const (
	late      flags = 1 << iota // the record may have been late
	unmatched                   // it may delete its key only because of `where`
	halts                       // it halts the table, so only a move of the offsets gets past it
	wider                       // it has a field for which the table has no column

	ofLetter // the edit is of the dead-letter table

	// The rest describe a step, which is a put or a delete in a key's history.
	hasRow
	maybe      // it may not have been applied
	outOfOrder // it may have been applied after later ones
	edited     // another engine has deleted its row, or given that another key
)

func keyOf(key string) xxh3.Uint128 {
	if key == "" {
		return xxh3.Uint128{}
	}
	return xxh3.HashString128(key)
}

func (f *fact) hasKey() bool { return f.key != xxh3.Uint128{} }

func byOffset(a, b *fact) int {
	switch {
	case a.log != b.log:
		return cmp.Compare(a.log, b.log)
	case a.offset != b.offset:
		return cmp.Compare(a.offset, b.offset)
	case a.what != b.what:
		return cmp.Compare(a.what, b.what)
	}
	return cmp.Compare(a.millis, b.millis)
}

func byKey(a, b *fact) int {
	switch {
	case a.key.Hi != b.key.Hi:
		return cmp.Compare(a.key.Hi, b.key.Hi)
	case a.key.Lo != b.key.Lo:
		return cmp.Compare(a.key.Lo, b.key.Lo)
	}
	return byOffset(a, b)
}

func byKind(a, b *fact) int {
	if a.kind != b.kind {
		return cmp.Compare(a.kind, b.kind)
	}
	return byOffset(a, b)
}

// storedSize is the size of a fact on disk, without its values.
const storedSize = 52

func (f *fact) appendTo(dst []byte) []byte {
	le := binary.LittleEndian
	for _, n := range [...]uint64{f.key.Hi, f.key.Lo, uint64(f.offset), uint64(f.gap), uint64(f.millis)} {
		dst = le.AppendUint64(dst, n)
	}
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(f.log)), uint32(len(f.values)))
	return append(le.AppendUint16(append(dst, byte(f.what), byte(f.kind)), uint16(f.flags)), f.values...)
}

// readFrom returns io.EOF after the last fact.
func (f *fact) readFrom(r io.Reader, b *[storedSize]byte) error {
	if _, err := io.ReadFull(r, b[:]); err != nil {
		return err
	}
	le := binary.LittleEndian
	*f = fact{
		key:    xxh3.Uint128{Hi: le.Uint64(b[0:]), Lo: le.Uint64(b[8:])},
		offset: int64(le.Uint64(b[16:])), gap: int64(le.Uint64(b[24:])), millis: int64(le.Uint64(b[32:])),
		log: int32(le.Uint32(b[40:])), what: factType(b[48]), kind: kind(b[49]), flags: flags(le.Uint16(b[50:])),
	}
	if n := le.Uint32(b[44:]); n > 0 {
		f.values = make([]byte, n)
		if _, err := io.ReadFull(r, f.values); err != nil {
			return io.ErrUnexpectedEOF
		}
	}
	return nil
}
