package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKeyThatNoDecoderTakesIsAProblemOfTheConfig(t *testing.T) {
	t.Chdir(t.TempDir())
	for settings, want := range map[string]string{
		"key: a.b, schema: {a: 'list<struct<b int>>'}": `the key cannot be inside "a", which is a list`,
		"key: a, schema: {A: double}":                  `the key column "A" cannot be a double`,
		"key: a.b, drop: a":                            `the key column "a.b" is dropped`,
		"key: _kafka_offset":                           "_kafka_offset cannot be part of a key",
	} {
		// The second mistake ends a command that overlooks the first before it connects.
		text := "kafka: {brokers: '127.0.0.1:1'}\ntables: [{name: a.b, topics: t, mode: upsert, " + settings + "}]\nmemory: lots"
		require.NoError(t, os.WriteFile("ingest.yaml", []byte(text), 0o600))
		for _, command := range []string{"run", "check", "compact"} {
			var out strings.Builder
			require.Equal(t, exitUsage, execute([]string{command}, &out, &out))
			require.Regexp(t, `^ingest: ingest.yaml:2: tables\[0\].key: \Q`+want+`\E.*\ningest.yaml:3: memory: .*\n$`, out.String())
		}
	}
}
