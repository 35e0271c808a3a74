package iceberg

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/google/uuid"
)

// Stamp identifies a file's writer in its name, so that a directory listing is enough to tell ingest's files from those of
// other programs. It is the last eight hex digits of an otherwise random UUID of version 8. The zero value means no stamp.
type Stamp string

// StampFor returns the stamp of an owner, such as a table's location.
func StampFor(owner string) Stamp {
	sum := sha256.Sum256([]byte(strings.TrimRight(owner, "/")))
	return Stamp(hex.EncodeToString(sum[:4]))
}

// UUID returns a new UUID that bears s.
func (s Stamp) UUID() string {
	id := uuid.New()
	id[6] = id[6]&0x0f | 0x80
	text := id.String()
	return text[:len(text)-len(s)] + string(s)
}

var stamped = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{4}([0-9a-f]{8})`)

// StampOf returns the stamp in the last part of a file's location.
func StampOf(location string) Stamp {
	if match := stamped.FindStringSubmatch(location[strings.LastIndex(location, "/")+1:]); match != nil {
		return Stamp(match[1])
	}
	return ""
}
