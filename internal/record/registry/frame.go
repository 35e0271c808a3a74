package registry

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"ingest/internal/record"
)

// ID names a schema by its number or by its GUID.
type ID struct {
	number int32
	guid   uuid.UUID
	isGUID bool
	// Each context of a registry numbers its schemas by itself. The topic's subject tells the context.
	topic string
	key   bool
}

// subject returns the subject that Confluent's serializers use by default.
func (id ID) subject() string {
	if id.key {
		return id.topic + "-key"
	}
	return id.topic + "-value"
}

func (id ID) String() string {
	if id.isGUID {
		return id.guid.String()
	}
	return strconv.Itoa(int(id.number))
}

// Frame is a key or a value, split into its schema's ID and the rest.
type Frame struct {
	ID      ID
	Payload []byte

	inHeader bool
	indexes  []byte // what follows the ID in the header
}

// Unframe finds the schema of a record's value or key: in a header if there is
// one, and otherwise in a prefix.
func Unframe(r *record.Record, key bool) (Frame, bool) {
	data, name := r.Value, "__value_schema_id"
	if key {
		data, name = r.Key, "__key_schema_id"
	}
	for i := range slices.Backward(r.Headers) {
		if h := &r.Headers[i]; h.Key == name {
			if id, rest, ok := cutID(h.Value, r.Topic, key); ok {
				return Frame{ID: id, Payload: data, inHeader: true, indexes: rest}, true
			}
			break
		}
	}
	id, rest, ok := cutID(data, r.Topic, key)
	return Frame{ID: id, Payload: rest}, ok
}

func cutID(b []byte, topic string, key bool) (id ID, rest []byte, ok bool) {
	switch {
	case len(b) >= 5 && b[0] == 0:
		id = ID{number: int32(binary.BigEndian.Uint32(b[1:])), topic: topic, key: key}
		return id, b[5:], id.number >= 0
	case len(b) >= 17 && b[0] == 1:
		return ID{guid: uuid.UUID(b[1:17]), isGUID: true}, b[17:], true
	}
	return id, nil, false
}

// Message appends the message indexes, which locate a Protobuf message within its file, to path, and returns the
// message's bytes. franz-go's sr package can read them too, but allocates for each record.
func (f *Frame) Message(path []int) (_ []int, payload []byte, ok bool) {
	const deepest = 100
	b := f.Payload
	if f.inHeader {
		if b = f.indexes; len(b) == 0 {
			return append(path, 0), f.Payload, true
		}
	}
	count, size := binary.Varint(b)
	if size <= 0 || count < 0 || count > deepest {
		return nil, nil, false
	}
	if b = b[size:]; count == 0 {
		path = append(path, 0)
	}
	for range count {
		index, size := binary.Varint(b)
		if size <= 0 || index < 0 || index != int64(int32(index)) {
			return nil, nil, false
		}
		path, b = append(path, int(index)), b[size:]
	}
	if f.inHeader {
		b = f.Payload
	}
	return path, b, true
}
