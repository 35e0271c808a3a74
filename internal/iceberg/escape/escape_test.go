package escape

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSpellings(t *testing.T) {
	for name, want := range map[string][3]string{
		"_plain1": {"_plain1", "_plain1", "_plain1"},
		"a.b-c":   {"a_x2Eb_x2Dc", "a_x2Eb_x2Dc", "a.b-c"},
		"1/2":     {"_1_x2F2", "_1_x2F2", "1_x2F2"},
		"blå":     {"bl_xE5", "blå", "blå"},
		"٣":       {"_x663", "_٣", "٣"},
		"":        {},
	} {
		require.Equal(t, want, [3]string{Avro(name), Parquet(name), Directory(name)}, name)
	}
}
