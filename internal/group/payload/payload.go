// Package payload is what a commit needs of a batch beside its ranges, and the
// form in which that travels from one member of a group to another.
package payload

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/keys"
	"ingest/internal/table/deadletter"
)

// Payload is all that became of a batch's records.
type Payload struct {
	Files   []iceberg.DataFile
	Keys    *keys.Log // nil in append mode, and until there is a record
	Letters []deadletter.Letter
	Skips   deadletter.Skipped
	// Assigned says that its member has gained partitions. Whoever had those may have left dead letters ahead of the table.
	Assigned bool
}

// packed is part of the messages' version 1.
type packed struct {
	Mode     string
	Files    []file
	Keys     keys.Packed
	Letters  deadletter.Packed
	Assigned bool
}

// Pack returns the payload of a table in that mode as bytes.
func (c Payload) Pack(mode string) ([]byte, error) {
	p := packed{Mode: mode, Keys: c.Keys.Pack(), Letters: deadletter.Pack(c.Letters, c.Skips), Assigned: c.Assigned}
	for _, f := range c.Files {
		one, err := packFile(f)
		if err != nil {
			return nil, err
		}
		p.Files = append(p.Files, one)
	}
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(p)
	return out.Bytes(), err
}

// Unpack undoes Pack, and refuses what must not be committed to the table that
// meta describes. key is nil in append mode.
func Unpack(data []byte, meta table.Metadata, mode string, key keys.Columns) (c Payload, err error) {
	var p packed
	if gob.NewDecoder(bytes.NewReader(data)).Decode(&p) != nil {
		return Payload{}, errors.New("it is damaged")
	}
	if p.Mode != mode {
		return Payload{}, fmt.Errorf("its mode is %.20q, and this member's is %q: give all members the same config", p.Mode, mode)
	}
	for _, f := range p.Files {
		one, err := f.unpack(meta)
		if err != nil {
			return Payload{}, err
		}
		c.Files = append(c.Files, one)
	}
	if key != nil {
		if c.Keys, err = p.Keys.Unpack(c.Files, meta.CurrentSchema(), key); err != nil {
			return Payload{}, err
		}
	}
	c.Letters, c.Skips = p.Letters.Unpack()
	c.Assigned = p.Assigned
	return c, nil
}
