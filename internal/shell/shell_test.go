package shell

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWord(t *testing.T) {
	for text, want := range map[string]string{
		"shop.orders_2": "shop.orders_2",
		"démo/a-b.yaml": "démo/a-b.yaml",
		"":              "''",
		"a $b":          "'a $b'",
		"a\n":           "'a\n'",
		"it's":          `'it'\''s'`,
	} {
		require.Equal(t, want, Word(text))
	}
}
