package catalog

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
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

// directoryName makes one path segment of a name.
func directoryName(name string) string {
	return escape(name, func(r rune) bool {
		return r == '_' || r == '-' || r == '.' || unicode.IsLetter(r) || unicode.IsDigit(r)
	})
}

// avroName makes a name legal in a manifest's Avro schema.
func avroName(name string) string {
	name = escape(strings.NewReplacer(".", "_", "-", "_", " ", "_").Replace(name), func(r rune) bool {
		return r == '_' || r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
	})
	if name == "" || unicode.IsDigit(rune(name[0])) {
		return "_" + name
	}
	return name
}

func escape(name string, keep func(rune) bool) string {
	var b strings.Builder
	for _, r := range name {
		if keep(r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "_x%X", r)
		}
	}
	return b.String()
}
