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

// A message is gob-encoded, and split into parts of one Kafka record each. A part starts with the version (1 byte), a
// message ID that all its parts share (8), the part's index (4) and the number of parts (4). A field may be added without
// a new version only if members that ignore it still behave correctly.
const (
	wireVersion = 1
	headerBytes = 17
	// maxMessageBytes bounds one message, and also the total of all incomplete messages.
	maxMessageBytes = 512 << 20
	maxUnfinished   = 1024
	maxPartitions   = 1 << 20
	// minPartBytes is the least that a part counts towards that total, since even a short one has an overhead.
	minPartBytes = 256
)

var errTooLarge = fmt.Errorf("a batch takes more than %d MiB as a message: shorten checkpoint.interval", maxMessageBytes>>20)

// Split encodes a message as parts of at most size bytes. id must be unique to the message.
func Split(msg Message, id uint64, size int) ([][]byte, error) {
	var whole bytes.Buffer
	if msg.Batch != nil && len(msg.Batch.Payload) > maxMessageBytes {
		return nil, errTooLarge // before it is copied
	} else if err := gob.NewEncoder(&whole).Encode(msg); err != nil {
		return nil, err
	} else if whole.Len() > maxMessageBytes {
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
		size := max(len(part)-headerBytes, minPartBytes)
		u.parts[index], u.bytes, j.bytes = bytes.Clone(part[headerBytes:]), u.bytes+size, j.bytes+size
	}
	if len(u.parts) == int(count) {
		j.forget(at)
		return u.message()
	}
	for j.bytes > maxMessageBytes || len(j.unfinished) > maxUnfinished {
		j.forget(0)
	}
	return nil, nil
}

// Sweep drops the messages that were already incomplete at the previous Sweep. Their senders have sent them again by now.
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
	if gob.NewDecoder(bytes.NewReader(whole)).Decode(&msg) != nil || !msg.valid() {
		return nil, errDamaged
	}
	return &msg, nil
}

// valid reports whether a message is well formed. It bounds partition numbers too, because offsets are stored in arrays
// indexed by partition.
func (msg *Message) valid() bool {
	outOfRange := func(partition int32) bool { return partition < 0 || partition >= maxPartitions }
	if msg.News == nil {
		return msg.Batch != nil && !slices.ContainsFunc(msg.Batch.Ranges, func(r checkpoint.Range) bool { return outOfRange(r.Partition) })
	}
	for _, topic := range msg.News.Table.Offsets {
		for partition := range topic.Positions {
			if outOfRange(partition) {
				return false
			}
		}
	}
	return msg.Batch == nil
}
