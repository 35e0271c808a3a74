package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPathsThatContradictAreRefused(t *testing.T) {
	parse := func(schema string) error {
		text := "kafka: {brokers: [x:1]}\ntables: [{name: a.b, topics: [t], schema: {" + schema + "}}]"
		_, err := Parse("", []byte(text), func(string) (string, bool) { return "", false })
		return err
	}
	for schema, want := range map[string]string{
		`a.b: int, a: {b: long}`:        "more than once",
		`a: "struct<b: int>", a.B: int`: "more than once",
		`a.b: int, a: json`:             "no struct",
		`a: string, a.b: int`:           `'"a.b"'`,
		`a..b: int`:                     `'"a..b"'`,
		`'a[0].b': int`:                 "not a field's path",
		`a.b: variant`:                  "format_version: 3",
	} {
		require.ErrorContains(t, parse(schema), want, schema)
	}
	require.NoError(t, parse(`a: string, '"a.b"': int, '"a..b"': int, c.d: int, c: "list<struct<e: int>>", 'c[].f': int`))
}
