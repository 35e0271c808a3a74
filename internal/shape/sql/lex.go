package sql

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken    tokenKind = iota
	wordToken             // a keyword, or a name without quotes
	quotedToken           // "a name"
	stringToken           // 'text'
	numberToken
	symbolToken
)

type token struct {
	kind tokenKind
	text string // without its quotes
	at   int
}

func (t token) String() string {
	switch t.kind {
	case endToken:
		return "the end"
	case stringToken:
		return "a text in quotes" // which may be a secret
	}
	return quote(t.text, `"`)
}

// reserved are the words that can name a top-level field only in double quotes.
var reserved = map[string]bool{
	"and": true, "or": true, "not": true, "is": true, "in": true, "between": true, "like": true, "ilike": true, "as": true,
	"case": true, "when": true, "then": true, "else": true, "end": true, "null": true, "true": true, "false": true,
	"cast": true, "try_cast": true, "select": true, "distinct": true,
}

// Longer symbols come first.
var symbols = strings.Fields(":: // || <= >= <> != == + - * / % < > = ( ) [ ] , .")

// foreignSymbols are what people write who know another language, and what to write instead.
var foreignSymbols = [][2]string{
	{"->", "write a.b for a field, or json_extract_string(a, '$.b')"},
	{"&&", "write AND"},
	{"`", `put a name in "double quotes"`},
	{"$", "name a field directly, as in customer.email"},
	{"?", "write CASE WHEN a THEN b ELSE c END, or coalesce(a, b)"},
	{"!", "write NOT"},
}

var numberPattern = regexp.MustCompile(`^(\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+(_\d+)*)([eE][-+]?\d+)?`)

// lex splits text into tokens, the last of which is an endToken.
func lex(text string) []token {
	var tokens []token
	for at := skipBlanks(text, 0); at < len(text); {
		t, size := lexToken(text[at:], at)
		tokens = append(tokens, t)
		at = skipBlanks(text, at+size)
	}
	return append(tokens, token{kind: endToken, at: len(strings.TrimRightFunc(text, unicode.IsSpace))})
}

// skipBlanks skips white space and comments.
func skipBlanks(text string, at int) int {
	for {
		rest := strings.TrimLeftFunc(text[at:], unicode.IsSpace)
		at = len(text) - len(rest)
		switch {
		case strings.HasPrefix(rest, "--"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*"):
			var closed bool
			if _, rest, closed = strings.Cut(rest[2:], "*/"); !closed {
				refuse(at, "this comment has no closing */")
			}
		default:
			return at
		}
		at = len(text) - len(rest)
	}
}

func lexToken(rest string, at int) (t token, size int) {
	if rest[0] == '\'' || rest[0] == '"' {
		return lexQuoted(rest, at)
	}
	if number := numberPattern.FindString(rest); number != "" {
		if wordLength(rest[len(number):]) > 0 {
			refuse(at, `this is not a number; put a name that starts with a digit in "double quotes"`)
		}
		return token{numberToken, strings.ReplaceAll(number, "_", ""), at}, len(number)
	}
	if size := wordLength(rest); size > 0 {
		return token{wordToken, rest[:size], at}, size
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) && !strings.HasPrefix(rest, "->") {
			return token{symbolToken, symbol, at}, len(symbol)
		}
	}
	for _, foreign := range foreignSymbols {
		if strings.HasPrefix(rest, foreign[0]) {
			refuse(at, "unexpected %q; %s", foreign[0], foreign[1])
		}
	}
	first, _ := utf8.DecodeRuneInString(rest)
	refuse(at, `unexpected %q; put text in 'single quotes', and an odd name in "double quotes"`, string(first))
	return token{}, 0
}

// lexQuoted reads a string or a name, in which a doubled quote stands for one.
func lexQuoted(rest string, at int) (t token, size int) {
	mark := rest[:1]
	for size == 0 || strings.HasPrefix(rest[size:], mark) {
		length := strings.Index(rest[size+1:], mark)
		if length < 0 {
			refuse(at, "this %s has no closing %s", mark, mark)
		}
		size += length + 2
	}
	t = token{stringToken, strings.ReplaceAll(rest[1:size-1], mark+mark, mark), at}
	if mark == `"` {
		t.kind = quotedToken
		if t.text == "" {
			refuse(at, "a name cannot be empty; the empty text is ''")
		}
	}
	return t, size
}

// wordLength returns the length of the word that text starts with, or 0.
func wordLength(text string) int {
	for i, r := range text {
		inside := i > 0 && (unicode.IsDigit(r) || unicode.IsMark(r) || r == '$')
		if r != '_' && !unicode.IsLetter(r) && !inside {
			return i
		}
	}
	return len(text)
}

func quote(text, mark string) string {
	return mark + strings.ReplaceAll(text, mark, mark+mark) + mark
}

func quoteName(name string) string {
	if name != "" && wordLength(name) == len(name) && !reserved[strings.ToLower(name)] {
		return name
	}
	return quote(name, `"`)
}
