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
	kind    int32
	group   string
	payload map[string]any // its fields depend on the kind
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
	var fields map[string]any
	if _, err = schema.Decode(rest[end:], &fields); err != nil {
		return e, err
	}
	var has [3]bool
	e.kind, has[0] = fields["type"].(int32)
	e.group, has[1] = fields["group_id"].(string)
	e.payload, has[2] = fields["payload"].(map[string]any)
	if has != [3]bool{true, true, true} {
		return e, errors.New("it lacks a type, a group or a payload")
	}
	return e, nil
}

// filesFor counts the files, and their rows, that the event reports from a group's sink for a table. When in doubt, it
// counts a file.
func (e event) filesFor(group, name string, id uuid.UUID) (files, rows int64) {
	if ref, _ := e.payload["table_reference"].(map[string]any); e.kind != dataWritten || e.group != group || isOtherTable(ref, name, id) {
		return 0, 0
	}
	for _, kind := range []string{"data_files", "delete_files"} {
		list, _ := e.payload[kind].([]any)
		for _, item := range list {
			file, _ := item.(map[string]any)
			if count, known := file["record_count"].(int64); count > 0 || !known { // the sink never commits an empty file
				files, rows = files+1, rows+count
			}
		}
	}
	return files, rows
}

// isOtherTable reports whether ref names another table. It compares UUIDs, which survive a rename but not a drop.
// Older sinks give only the name.
func isOtherTable(ref map[string]any, name string, id uuid.UUID) bool {
	switch theirs := ref["table_uuid"].(type) {
	case [16]byte:
		return theirs != id
	case []byte:
		return !bytes.Equal(theirs, id[:])
	case string:
		return theirs != id.String()
	}
	levels, ok := ref["namespace"].([]any)
	theirs := ""
	for _, level := range levels {
		theirs += fmt.Sprint(level) + "."
	}
	return ok && !strings.EqualFold(theirs+fmt.Sprint(ref["name"]), name)
}
