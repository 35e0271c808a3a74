package config

import (
	"errors"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"ingest/internal/shape/sql"
)

// expression reads a value in SQL.
func (d *decoder) expression(dst *string) setter { return d.parsed(dst, sql.Parse) }

func parseCondition(text string) (*sql.Expr, error) {
	e, err := sql.Parse(text)
	if err != nil {
		return nil, err
	}
	return e, e.CheckCondition()
}

// parsed makes a setter that reports parse's error at its line and column in the file.
func (d *decoder) parsed(dst *string, parse func(string) (*sql.Expr, error)) setter {
	return d.scalar(func(n *node, s string) {
		_, err := parse(s)
		if *dst = s; err == nil {
			return
		}
		// A variable may hold a secret, such as a salt, which no message may quote. A name of the same length stands in for it.
		written := reference.ReplaceAllStringFunc(strings.TrimSpace(n.raw), func(variable string) string {
			return strings.Repeat("_", utf8.RuneCountInString(variable))
		})
		if written != s {
			_, err = parse(written)
		}
		mistake, ok := errors.AsType[*sql.Error](err)
		if !ok {
			d.fail(n, "is no valid expression once its variables are filled in; check their values, and double each ' that is text")
			return
		}
		at := &node{path: n.path}
		at.line, at.column = d.locate(n.source, visibleBefore(written, mistake.Line, mistake.Column))
		d.fail(at, "%s", mistake.Message)
	})
}

// visibleBefore counts the characters, other than white space, that text has before a line and column.
func visibleBefore(text string, line, column int) (count int) {
	l, c := 1, 1
	for _, r := range text {
		if l == line && c == column {
			break
		}
		if c++; r == '\n' {
			l, c = l+1, 1
		} else if !unicode.IsSpace(r) {
			count++
		}
	}
	return count
}

var (
	// beforeValue matches what YAML counts as a scalar's start, though it is no part of the value: an anchor, a tag, and then
	// a quote or a block's header line.
	beforeValue = regexp.MustCompile(`^(?:[&!]\S*\s+)*(?:["']|[|>].*\n)?`)
	escape      = regexp.MustCompile(`(?s)^\\(?:x..|u.{4}|U.{8}|.)`)
)

// locate returns the place in the file that follows the first `visible` characters of a scalar's value, not counting white
// space. YAML folds and indents white space, but keeps all other characters in their order.
func (d *decoder) locate(y *yaml.Node, visible int) (line, column int) {
	lines := strings.SplitAfterN(d.masked, "\n", y.Line)
	rest := []rune(lines[len(lines)-1])
	start := min(y.Column-1, len(rest))
	text := unmask(string(rest), d.references)
	at := len(unmask(string(rest[:start]), d.references))
	at += len(beforeValue.FindString(text[at:]))

	atEnd := visible >= visibleBefore(unmask(y.Value, d.references), 0, 0)
	for at < len(text) && (visible > 0 || !atEnd) {
		size, blank := firstCharacter(text[at:], y.Style)
		if !blank && visible == 0 {
			break
		}
		if at += size; !blank {
			visible--
		}
	}
	before := text[:at]
	return y.Line + strings.Count(before, "\n"), 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
}

// firstCharacter returns how many bytes of a scalar's source spell its next character, and whether that is white space.
func firstCharacter(source string, style yaml.Style) (size int, blank bool) {
	if style&yaml.SingleQuotedStyle != 0 && strings.HasPrefix(source, "''") {
		return 2, false
	}
	if escaped := escape.FindString(source); style&yaml.DoubleQuotedStyle != 0 && escaped != "" {
		var value string
		_ = yaml.Unmarshal([]byte(`"`+escaped+`"`), &value) // the parser has accepted it once
		return len(escaped), strings.TrimSpace(value) == ""
	}
	r, size := utf8.DecodeRuneInString(source)
	return size, unicode.IsSpace(r)
}
