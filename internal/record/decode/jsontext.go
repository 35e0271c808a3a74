package decode

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"github.com/parquet-go/jsonlite"
)

// Unescape appends well-formed JSON, or the content of one of its strings, with the escapes resolved. It fails for half
// a surrogate pair, which the JSON libraries replace with U+FFFD.
func Unescape(out, b []byte) ([]byte, bool) {
	for {
		i := 0
		for i < len(b) && b[i] != '\\' {
			i++
		}
		if out, b = append(out, b[:i]...), b[i:]; len(b) == 0 {
			return out, true
		}
		if b[1] != 'u' {
			out, b = append(out, unescaped[b[1]]), b[2:]
			continue
		}
		r := EscapedRune(b)
		if b = b[6:]; utf16.IsSurrogate(r) {
			if r = utf16.DecodeRune(r, EscapedRune(b)); r == utf8.RuneError {
				return nil, false
			}
			b = b[6:]
		}
		out = utf8.AppendRune(out, r)
	}
}

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// EscapedRune reads the \uXXXX that b starts with, or gives -1.
func EscapedRune(b []byte) rune {
	var code [2]byte
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return -1
	} else if _, err := hex.Decode(code[:], b[2:6]); err != nil {
		return -1
	}
	return rune(code[0])<<8 | rune(code[1])
}

// validUnicode reports whether all strings in well-formed JSON are valid Unicode.
func validUnicode(text []byte) (valid bool) {
	if valid = utf8.Valid(text); valid && bytes.Contains(text, []byte(`\u`)) {
		_, valid = Unescape(nil, text)
	}
	return valid
}

// CompactJSON returns text without white space, or nil unless it is one JSON value in valid Unicode, within MaxDepth.
func CompactJSON(text []byte) []byte {
	var out bytes.Buffer
	if json.Compact(&out, TrimBOM(text)) != nil || !validUnicode(text) {
		return nil
	}
	for tokens, depth := jsonlite.Tokenize(stringOf(out.Bytes())), 0; depth < MaxDepth; {
		switch token, _ := tokens.Next(); token {
		case "":
			return out.Bytes()
		case "[", "{":
			depth++
		case "]", "}":
			depth--
		}
	}
	return nil
}

// AppendQuoted appends valid UTF-8 as a JSON string.
func AppendQuoted(dst, text []byte) []byte {
	const digits = "0123456789abcdef"
	dst = append(dst, '"')
	for _, ch := range text {
		switch {
		case ch == '"' || ch == '\\':
			dst = append(dst, '\\', ch)
		case ch < ' ':
			dst = append(dst, '\\', 'u', '0', '0', digits[ch>>4], digits[ch&15])
		default:
			dst = append(dst, ch)
		}
	}
	return append(dst, '"')
}

// unquoted returns the content of a JSON string, and any other text as it is.
func unquoted(text []byte) []byte {
	if len(text) > 0 && text[0] == '"' {
		if content, err := jsonlite.AppendUnquote([]byte{}, stringOf(text)); err == nil {
			return content
		}
	}
	return text
}

// stringOf views b without copying.
func stringOf(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
