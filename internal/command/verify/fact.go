package verify

import (
	"encoding/binary"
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

// Flipping the sign bit makes the bytes of signed numbers sort as the numbers do.
const signBit = 1 << 63

// appendTo encodes a fact so that the bytes sort by partition, offset, type and timestamp.
func (f *fact) appendTo(dst []byte) []byte {
	be := binary.BigEndian
	dst = append(be.AppendUint64(be.AppendUint32(dst, uint32(f.log-noLog)), uint64(f.offset)^signBit), byte(f.what))
	for _, n := range [...]uint64{uint64(f.millis) ^ signBit, f.key.Hi, f.key.Lo, uint64(f.gap)} {
		dst = be.AppendUint64(dst, n)
	}
	return append(be.AppendUint16(append(dst, byte(f.kind)), uint16(f.flags)), f.values...)
}

// parseFact reverses appendTo. The fact shares no memory with b.
func parseFact(b []byte) fact {
	be := binary.BigEndian
	return fact{
		log: int32(be.Uint32(b)) + noLog, offset: int64(be.Uint64(b[4:]) ^ signBit), what: factType(b[12]),
		millis: int64(be.Uint64(b[13:]) ^ signBit), key: xxh3.Uint128{Hi: be.Uint64(b[21:]), Lo: be.Uint64(b[29:])},
		gap: int64(be.Uint64(b[37:])), kind: kind(b[45]), flags: flags(be.Uint16(b[46:])), values: append([]byte(nil), b[48:]...),
	}
}
