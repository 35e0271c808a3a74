package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"ingest/internal/iceberg/escape"
)

type identifier struct {
	levels []string // of the namespace
	name   string
}

func (id identifier) namespace() string { return strings.Join(id.levels, ".") }

func parseIdentifier(name string) (identifier, error) {
	parts := strings.Split(name, ".")
	if len(parts) < 2 || slices.Contains(parts, "") {
		return identifier{}, fmt.Errorf("%w: write the name as NAMESPACE.TABLE, such as shop.orders", ErrRefused)
	}
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return identifier{}, fmt.Errorf("%w: the name must be UTF-8 text without control characters", ErrRefused)
	}
	last := len(parts) - 1
	return identifier{levels: parts[:last], name: parts[last]}, nil
}

// avroName makes a readable name that is legal in a manifest's Avro schema.
func avroName(name string) string {
	return cmp.Or(escape.Avro(strings.NewReplacer(".", "_", "-", "_", " ", "_").Replace(name)), "_")
}
