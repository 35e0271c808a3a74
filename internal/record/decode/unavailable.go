package decode

import (
	"crypto/md5" //nolint:gosec // Debezium derives a UUID with it
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// Unavailable is what Debezium writes in place of a large value that an update
// did not change. Its spelling depends on the column's type.
type Unavailable struct {
	// Bytes is the placeholder itself. An array of integers has one for each byte, with its sign.
	Bytes []byte

	base64, hstore, uuid string
}

// NewUnavailable prepares the spellings of a placeholder.
func NewUnavailable(placeholder string) *Unavailable {
	b := []byte(placeholder)
	id := uuid.UUID(md5.Sum(b)) //nolint:gosec // as Java's UUID.nameUUIDFromBytes
	id[6], id[8] = id[6]&0x0f|0x30, id[8]&0x3f|0x80
	return &Unavailable{
		Bytes: b, base64: base64.StdEncoding.EncodeToString(b), uuid: id.String(),
		hstore: fmt.Sprintf("{%s:%[1]s}", AppendQuoted(nil, b)),
	}
}

// Is reports whether a string or bytes are the placeholder: for text, for
// bytes in JSON, or for an hstore that is written as JSON text.
func (u *Unavailable) Is(text []byte) bool {
	return string(text) == string(u.Bytes) || string(text) == u.base64 || string(text) == u.hstore
}

// InJSON returns byte strings to search for: JSON that has the placeholder contains at least one of them.
func (u *Unavailable) InJSON() [][]byte {
	if len(u.Bytes) == 0 {
		return nil
	}
	quoted := AppendQuoted(nil, u.Bytes)
	numbers := make([]string, len(u.Bytes))
	for i, ch := range u.Bytes {
		numbers[i] = strconv.Itoa(int(int8(ch)))
	}
	return [][]byte{
		quoted[1 : len(quoted)-1], []byte(u.base64), []byte(u.uuid),
		[]byte(strings.Join(numbers, ",")), []byte(strings.Join(numbers, ", ")),
	}
}

// InBinary is InJSON for Avro and Protobuf. The last is the first number of an Avro array.
func (u *Unavailable) InBinary() [][]byte {
	if len(u.Bytes) == 0 {
		return nil
	}
	return [][]byte{u.Bytes, []byte(u.uuid), binary.AppendVarint(nil, int64(int8(u.Bytes[0])))}
}

// IsElement is Is for the one element of an array, which may also be a UUID.
func (u *Unavailable) IsElement(text []byte) bool { return u.Is(text) || string(text) == u.uuid }
