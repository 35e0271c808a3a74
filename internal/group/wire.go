package group

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"

	"ingest/checkpoint"
)

// A message is gob, cut into parts of one Kafka record each. A part starts with
// the version (1 byte), a number that is the same in all parts (8), its index (4) and their count (4).
// A field may be added within a version only if members that ignore it stay right.
const (
	wireVersion = 1
	headerBytes = 17
	// mostMessageBytes bounds one message, and also all that wait for parts.
	mostMessageBytes = 512 << 20
	mostUnfinished   = 1024
	mostPartitions   = 1 << 20
	// leastPartBytes is what a part counts for, however short: keeping it has a cost.
	leastPartBytes = 256
)

var errTooLarge = fmt.Errorf("a batch takes more than %d MiB as a message: shorten checkpoint.interval", mostMessageBytes>>20)

// Split returns a message as parts of at most size bytes. id tells them from those of any other.
func Split(msg Message, id uint64, size int) ([][]byte, error) {
	var whole bytes.Buffer
	if msg.Batch != nil && len(msg.Batch.Payload) > mostMessageBytes {
		return nil, errTooLarge // before it is copied
	} else if err := gob.NewEncoder(&whole).Encode(msg); err != nil {
		return nil, err
	} else if whole.Len() > mostMessageBytes {
		return nil, errTooLarge
	}
	parts := slices.Collect(slices.Chunk(whole.Bytes(), size-headerBytes))
	for i, body := range parts {
		part := append(make([]byte, 0, headerBytes+len(body)), wireVersion)
		part = binary.BigEndian.AppendUint64(part, id)
		part = binary.BigEndian.AppendUint32(part, uint32(i))
		part = binary.BigEndian.AppendUint32(part, uint32(len(parts)))
		parts[i] = append(part, body...)
	}
	return parts, nil
}

// Joiner puts messages together from parts that come in any order, twice, or never. The zero value is ready.
type Joiner struct {
	unfinished []*unfinished // oldest first
	bytes      int
}

type unfinished struct {
	id    uint64
	count uint32
	parts map[uint32][]byte
	swept bool
	bytes int
}

var errDamaged = errors.New("it is not a message of ingest's: let nothing else write to kafka.control_topic")

// Add takes a part, and returns the message that it completes, if any.
func (j *Joiner) Add(part []byte) (*Message, error) {
	if len(part) > 0 && part[0] > wireVersion {
		return nil, fmt.Errorf("it has version %d, and this ingest reads version %d: upgrade this member", part[0], wireVersion)
	}
	if len(part) <= headerBytes || part[0] != wireVersion {
		return nil, errDamaged
	}
	id, index, count := binary.BigEndian.Uint64(part[1:]), binary.BigEndian.Uint32(part[9:]), binary.BigEndian.Uint32(part[13:])
	at := slices.IndexFunc(j.unfinished, func(u *unfinished) bool { return u.id == id })
	if index >= count || at >= 0 && j.unfinished[at].count != count {
		return nil, errDamaged
	}
	if at < 0 {
		at, j.unfinished = len(j.unfinished), append(j.unfinished, &unfinished{id: id, count: count, parts: map[uint32][]byte{}})
	}
	u := j.unfinished[at]
	if u.parts[index] == nil {
		// A copy, or it would keep a whole fetch alive.
		size := max(len(part)-headerBytes, leastPartBytes)
		u.parts[index], u.bytes, j.bytes = bytes.Clone(part[headerBytes:]), u.bytes+size, j.bytes+size
	}
	if len(u.parts) == int(count) {
		j.forget(at)
		return u.message()
	}
	for j.bytes > mostMessageBytes || len(j.unfinished) > mostUnfinished {
		j.forget(0)
	}
	return nil, nil
}

// Sweep forgets the messages that were unfinished at the last Sweep already. Their senders have started over.
func (j *Joiner) Sweep() {
	for i, u := range slices.Backward(j.unfinished) {
		if u.swept {
			j.forget(i)
		}
		u.swept = true
	}
}

func (j *Joiner) forget(at int) {
	j.bytes -= j.unfinished[at].bytes
	j.unfinished = slices.Delete(j.unfinished, at, at+1)
}

func (u *unfinished) message() (*Message, error) {
	whole := make([]byte, 0, u.bytes)
	for i := range u.count {
		whole = append(whole, u.parts[i]...)
	}
	var msg Message
	if gob.NewDecoder(bytes.NewReader(whole)).Decode(&msg) != nil || !msg.sound() {
		return nil, errDamaged
	}
	return &msg, nil
}

// sound checks partitions' numbers too, because offsets are stored in arrays by partition.
func (msg *Message) sound() bool {
	wild := func(partition int32) bool { return partition < 0 || partition >= mostPartitions }
	if msg.News == nil {
		return msg.Batch != nil && !slices.ContainsFunc(msg.Batch.Ranges, func(r checkpoint.Range) bool { return wild(r.Partition) })
	}
	for _, topic := range msg.News.Table.Offsets {
		for partition := range topic.Positions {
			if wild(partition) {
				return false
			}
		}
	}
	return msg.Batch == nil
}
