package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJSONTypeFollowsTheFormatVersion(t *testing.T) {
	const schema = "schema: {a: JSON not null, b: 'map<string, list<jsonb>>', c: {d: json}}"
	v2 := parse(t, inTable+schema).Tables[0].Schema
	require.Equal(t, "a: string not null, b: map<string, list<string>>, c: struct<d: string>", describeFields(v2))
	require.Equal(t, []string{FreeFormDoc, FreeFormDoc, ""}, []string{v2[0].Doc, v2[1].Doc, v2[2].Doc})

	v3 := parse(t, inTable+"format_version: 3\n    "+schema).Tables[0].Schema
	require.Equal(t, "a: variant not null, b: map<string, list<variant>>, c: struct<d: variant>", describeFields(v3))
	require.Empty(t, v3[0].Doc)
}
