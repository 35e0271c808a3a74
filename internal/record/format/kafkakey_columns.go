package format

import (
	"encoding/base64"
	"strings"

	"github.com/google/uuid"

	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// namesColumn reports whether a field of a Kafka key stands for the column at path
// in root: by the whole path, or by its last part unless that is another column's name.
func namesColumn(field, path string, root *decode.Field) bool {
	if strings.EqualFold(field, path) {
		return true
	}
	own, _ := root.Lookup([]byte(field))
	return own < 0 && strings.EqualFold(field, path[strings.LastIndexByte(path, '.')+1:])
}

// pick fills the nil entries of values, one for each key column, from the Kafka key.
func (k kafkaKey) pick(key *decode.Key, values [][]byte) error {
	if k.isObject() {
		pickFields(key.Root, k.text, values)
		for i, column := range key.Columns {
			if values[i] == nil && strings.Contains(column.Path, ".") {
				values[i] = k.member(func(field string) bool {
					return namesColumn(field, column.Path, key.Root) && countNamed(key, field) == 1
				})
			}
		}
		return nil
	}
	var only *decode.Field
	for _, column := range key.Columns {
		if column.FromKafka() {
			continue
		} else if only != nil {
			return k.notFields()
		}
		only = column
	}
	switch {
	case only == nil || values[only.KeyIndex()] != nil:
	case k.raw != nil && (only.Kind == decode.Binary || only.Kind == decode.Fixed):
		values[only.KeyIndex()] = decode.AppendQuoted(nil, base64.StdEncoding.AppendEncode(nil, k.raw))
	case len(k.raw) == 16 && only.Kind == decode.UUID:
		values[only.KeyIndex()] = decode.AppendQuoted(nil, []byte(uuid.UUID(k.raw).String()))
	case k.text != nil:
		values[only.KeyIndex()] = k.text
	default:
		return k.notFields()
	}
	return nil
}

func countNamed(key *decode.Key, field string) (n int) {
	for _, column := range key.Columns {
		if namesColumn(field, column.Path, key.Root) {
			n++
		}
	}
	return n
}

// notFields returns why a Kafka key that is not an object cannot fill the key columns.
func (k kafkaKey) notFields() error {
	switch {
	case k.text != nil:
		return decode.Refuse(decode.NoKey, "the key is one value, and the table's has several columns; "+
			"have the producer send a JSON object of them")
	case k.raw != nil:
		return decode.Refuse(decode.NoKey, "the key %s is binary; "+
			"set `key_format` to integer for Java's Long or Integer, or to avro or protobuf", decode.Excerpt(k.raw))
	}
	return nil
}

// member returns the value of an object's last member that is accepted and not null.
func (k kafkaKey) member(accept func(field string) bool) (found []byte) {
	json.Members(k.text, func(name, value []byte) {
		if value[0] != 'n' && accept(string(name)) {
			found = value
		}
	})
	return found
}

// pickFields fills the nil entries of values from a JSON object's members for the key columns in f.
func pickFields(f *decode.Field, object []byte, values [][]byte) {
	// As in a row, an exact name wins over one in another letter case, and the last of repeated names wins.
	var few [4]picked
	found := few[:0]
	json.Members(object, func(name, value []byte) {
		if i, exact := f.Lookup(name); i >= 0 && f.Children[i].Keyed() {
			found = append(found, picked{f.Children[i], value, exact})
		}
	})
	for _, exact := range [...]bool{true, false} {
		for i := len(found) - 1; i >= 0; i-- {
			switch p := found[i]; {
			case p.exact != exact || p.value[0] == 'n':
			case p.column.Kind == decode.Struct:
				pickFields(p.column, p.value, values)
			case values[p.column.KeyIndex()] == nil:
				values[p.column.KeyIndex()] = p.value
			}
		}
	}
}

type picked struct {
	column *decode.Field
	value  []byte
	exact  bool
}
