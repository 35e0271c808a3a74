package connect

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/avro"
)

// dataWritten is the type of the event in which a task reports its files.
const dataWritten = 1

// event is the part of a control event that says whose files it reports.
type event struct {
	Type    int32  `avro:"type"`
	Group   string `avro:"group_id"`
	Payload struct {
		Table struct {
			Namespace []string  `avro:"namespace"`
			Name      string    `avro:"name"`
			UUID      *[16]byte `avro:"table_uuid"` // older sinks lack it
		} `avro:"table_reference"`
		DataFiles   []file `avro:"data_files"`
		DeleteFiles []file `avro:"delete_files"`
	} `avro:"payload"`
}

type file struct {
	Records int64 `avro:"record_count"`
}

// schemas holds the parsed schemas of events, by their text.
type schemas map[string]*avro.Schema

// decode reads an event: two magic bytes, the length and text of its own Avro schema, then its data.
func (s schemas) decode(value []byte) (e event, err error) {
	rest, ok := bytes.CutPrefix(value, []byte{0xC2, 0x01})
	if !ok || len(rest) < 2 || len(rest)-2 < int(binary.BigEndian.Uint16(rest)) {
		return e, errors.New("it does not start as the sink's events do")
	}
	end := 2 + int(binary.BigEndian.Uint16(rest))
	schema := s[string(rest[2:end])]
	if schema == nil {
		if schema, err = avro.Parse(string(rest[2:end])); err != nil {
			return e, fmt.Errorf("its schema: %w", err)
		}
		s[string(rest[2:end])] = schema
	}
	_, err = schema.Decode(rest[end:], &e)
	return e, err
}

// filesFor counts the files, and their rows, that the event reports from a group's sink for a table.
func (e event) filesFor(group, name string, id uuid.UUID) (files, rows int64) {
	ref := e.Payload.Table
	ours := strings.EqualFold(strings.Join(append(ref.Namespace, ref.Name), "."), name)
	if ref.UUID != nil {
		ours = *ref.UUID == id // it outlives a rename, and not a drop
	}
	if e.Type != dataWritten || e.Group != group || !ours {
		return 0, 0
	}
	for _, f := range append(e.Payload.DataFiles, e.Payload.DeleteFiles...) {
		if f.Records > 0 { // the sink never commits an empty file
			files, rows = files+1, rows+f.Records
		}
	}
	return files, rows
}
