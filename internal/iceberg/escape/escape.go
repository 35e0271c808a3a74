// Package escape escapes names for places that allow only some characters, as
// Iceberg's Java library does: `a.b` becomes `a_x2Eb`.
package escape

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Avro gives a name that is legal in a manifest's schema.
func Avro(name string) string {
	return identifier(name, func(r rune) bool { return r < utf8.RuneSelf && isWord(r) })
}

// Parquet gives a column's stored name. Readers match columns by ID, but some
// then take a dot in that name for a path.
func Parquet(name string) string { return identifier(name, isWord) }

// Directory gives one segment of a path.
func Directory(name string) string {
	return allBut(name, func(r rune) bool { return r == '-' || r == '.' || isWord(r) })
}

func isWord(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

// identifier also keeps a digit from coming first.
func identifier(name string, keep func(rune) bool) string {
	name = allBut(name, keep)
	if first, _ := utf8.DecodeRuneInString(name); unicode.IsDigit(first) {
		return "_" + name
	}
	return name
}

func allBut(name string, keep func(rune) bool) string {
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
