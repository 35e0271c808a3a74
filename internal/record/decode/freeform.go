package decode

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"ingest/internal/config"
)

// FreeForm reports whether f is a string column that holds JSON text.
func (f *Field) FreeForm() bool { return f.freeForm }

// TakesJSON reports whether f is a column of the type json, in either of its forms.
func (f *Field) TakesJSON() bool { return f.freeForm || f.Kind == Variant }

// TakesJSON reports whether the slot's value is the whole of a json column's.
func (s *Slot) TakesJSON() bool { return s.mode == toText && s.column != nil && s.column.TakesJSON() }

// CompactJSON returns text without white space, or nil unless it is one JSON value in valid Unicode, within MaxDepth.
func CompactJSON(text []byte) []byte {
	var out bytes.Buffer
	if !utf8.Valid(text) || json.Compact(&out, TrimBOM(text)) != nil {
		return nil
	}
	b := out.Bytes()
	for i, depth, quoted := 0, 0, false; i < len(b); i++ {
		switch ch := b[i]; {
		case ch == '\\' && utf16.IsSurrogate(escapedRune(b[i:])):
			if utf16.DecodeRune(escapedRune(b[i:]), escapedRune(b[i+6:])) == unicode.ReplacementChar {
				return nil
			}
			i += 11
		case ch == '\\':
			i++
		case ch == '"':
			quoted = !quoted
		case quoted:
		case ch == '[' || ch == '{':
			if depth++; depth >= MaxDepth {
				return nil
			}
		case ch == ']' || ch == '}':
			depth--
		}
	}
	return b
}

// escapedRune reads the \uXXXX that b starts with, or gives 0.
func escapedRune(b []byte) rune {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return 0
	}
	r, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
	return rune(r)
}

// markFreeForm applies the doc of f, whose children have been made.
func (f *Field) markFreeForm() {
	if !strings.HasPrefix(f.source.Doc, config.FreeFormDoc) {
		return
	}
	for f.Kind == List || f.Kind == Map {
		f = f.Children[len(f.Children)-1]
	}
	f.freeForm = f.Kind == String
}
