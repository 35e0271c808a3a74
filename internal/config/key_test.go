package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKeysAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string][]string{
		"id": {"id"}, "[a, b.c]": {"a", "b.c"}, "a, b": {"a", "b"}, "[a, A]": {"a"}, "$.a.b": {"a.b"}, "_kafka_key": {"_kafka_key"},
	} {
		require.Equal(t, want, parse(t, inTable+"mode: UPSERT\n    key: "+text).Tables[0].Key, text)
	}
	for _, text := range []string{"header:X-Id", "[header:X-Id]", "'Header: X-Id'", "{header: X-Id}", "[header: X-Id]"} {
		table := parse(t, inTable+"mode: dedup\n    key: "+text).Tables[0]
		require.Equal(t, "X-Id", table.KeyHeader, text)
		require.Empty(t, table.Key, text)
	}
}

func TestATableMayLeaveTheDefaultMode(t *testing.T) {
	c := parse(t, "kafka: {brokers: b}\ndefaults: {mode: upsert, key: id, unavailable_value: x}\ntables: [{name: a.b, topics: b}, {name: a.c, topics: c, mode: append}]")
	require.True(t, c.Tables[0].Keyed())
	require.False(t, c.Tables[1].Keyed())
	require.Empty(t, c.Tables[1].Key)
}

func TestDebeziumSettings(t *testing.T) {
	table := parse(t, inTable+"mode: debezium\n    unavailable_value: hex:ff00\n    format: avro\n    schema_file: v.avsc\n    key_schema_file: k.avsc").Tables[0]
	require.Equal(t, "\xff\x00", table.UnavailableValue)
	require.Equal(t, Avro, table.KeyFormat)
}

func TestKeyMistakes(t *testing.T) {
	for settings, want := range map[string]string{
		"key: id":                                    "has no effect with mode append",
		"mode: append, key: id":                      "has no effect with mode append",
		"mode: upsert, key: 'header:id'":             "only with mode dedup",
		"mode: dedup, key: ['header:id', a]":         "must be the whole key",
		"mode: dedup, key: 'header:'":                "needs the header's name",
		"mode: dedup, key: 'lines[].sku'":            "cannot be inside a list",
		"mode: debezium, format: raw":                "reads json or avro",
		"mode: debezium, unavailable_value: 'hex:f'": "pairs of hexadecimal digits",
		"mode: dedup, key: id, unavailable_value: x": "has no effect with mode dedup",
		"mode: dedupe, key: id":                      "is not one of",
		"format: integer":                            "is not one of",
	} {
		got := problems(t, "kafka: {brokers: b}\ntables: [{name: a.b, topics: t, "+settings+"}]")
		require.Contains(t, got, want, settings)
		require.NotContains(t, got, "\n", settings)
	}
}
