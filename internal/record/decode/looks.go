package decode

import (
	"bytes"
	"encoding/json"
)

// Looks guesses the format of a value that is not in the table's format. It returns the guess and a remedy, such as
// "UTF-16" and "have the producer send UTF-8", or "".
func Looks(value []byte) (name, remedy string) {
	const compressed = "have the producer use Kafka's compression in place of its own"
	for _, format := range [...]struct{ magic, name, remedy string }{
		{"\x1f\x8b", "compressed data (gzip)", compressed},
		{"\x28\xb5\x2f\xfd", "compressed data (zstd)", compressed},
		{"\x04\x22\x4d\x18", "compressed data (lz4)", compressed},
		{"\xff\x06\x00\x00sNaPpY", "compressed data (snappy)", compressed},
		{"\x82SNAPPY", "compressed data (snappy)", compressed},
		{"\x78\x9c", "compressed data (zlib)", compressed},
		{"Obj\x01", "an Avro container file", "have the producer send one Avro record in each Kafka record"},
		{"\xc3\x01", "Avro's single-object encoding", "have the producer send a registry's ID in place of the fingerprint, or nothing"},
		{"\xff\xfe", "UTF-16", "have the producer send UTF-8"},
		{"\xfe\xff", "UTF-16", "have the producer send UTF-8"},
		{"{\x00", "UTF-16", "have the producer send UTF-8"},
		{"\x00{\x00", "UTF-16", "have the producer send UTF-8"},
	} {
		if bytes.HasPrefix(value, []byte(format.magic)) {
			return format.name, format.remedy
		}
	}
	switch {
	case isJSONObject(value):
		return "JSON", "set `format: json`"
	case len(value) < 5 || value[0] != 0:
		return "", ""
	case isJSONObject(value[5:]):
		return "registry-framed JSON", "set `format: json`"
	}
	return "registry-framed Avro or Protobuf", "set `format` and `schema_registry`, and no `schema_file`"
}

// TrimBOM returns text without a leading byte-order mark.
func TrimBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")) }

func isJSONObject(b []byte) bool {
	b = bytes.TrimSpace(TrimBOM(b))
	return len(b) > 0 && b[0] == '{' && json.Valid(b)
}
