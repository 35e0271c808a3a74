package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each recipe has three code blocks: a config, records, and the preview of those.
func TestRecipes(t *testing.T) {
	page, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	t.Setenv("SALT", "pepper")
	recipes := strings.Split(string(page), "\n## ")[1:]
	require.NotEmpty(t, recipes)
	for _, recipe := range recipes {
		title, _, _ := strings.Cut(recipe, "\n")
		t.Run(title, func(t *testing.T) {
			blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(recipe, -1)
			require.Len(t, blocks, 3)
			out, stderr, status := previewOf(t, blocks[0][1], blocks[1][1], "--json")
			require.Empty(t, stderr)
			require.Zero(t, status)
			require.Equal(t, blocks[2][1], out)
		})
	}
}
