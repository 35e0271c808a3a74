package sql

import (
	"errors"
	"regexp"
	resyntax "regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

var patternFunctions = map[string]function{
	"like":           overloaded(optional(1, with(site.like, varcharType, varcharType, varcharType))...),
	"ilike":          overloaded(optional(1, with(site.like, varcharType, varcharType, varcharType))...),
	"regexp_matches": overloaded(optional(1, with(site.regexpMatches, varcharType, varcharType, varcharType))...),
	"regexp_extract": overloaded(optional(2, with(site.regexpExtract, varcharType, varcharType, integerType, varcharType))...),
	"regexp_replace": overloaded(optional(1, with(site.regexpReplace, varcharType, varcharType, varcharType, varcharType))...),
}

// compiled is what a kernel has made of a text, such as a pattern.
type compiled[T any] struct {
	source  string
	value   T
	problem string
}

// compiler returns a function that gives what compile makes of argument i. A constant is compiled now, and any other text
// when it differs from that of the row before. The function fails the row, and returns false, if compile finds a problem.
func compiler[T any](args []*node, i int, compile func(string) (value T, problem string)) func(*frame) (T, bool) {
	if n := args[i]; n.constant != nil && !n.isNull() {
		value, problem := compile(values[string](n.constant)[0])
		if problem != "" {
			refuse(n.at, "%s", problem)
		}
		return func(*frame) (T, bool) { return value, true }
	}
	return func(f *frame) (T, bool) {
		last, ok := f.cache.(*compiled[T])
		if source := arg[string](f, i); !ok || last.source != source {
			last = &compiled[T]{source: strings.Clone(source)}
			last.value, last.problem = compile(last.source)
			f.cache = last
		}
		return last.value, f.check(last.problem == "", last.problem)
	}
}

// A LIKE pattern is compiled to a string in which these bytes, which UTF-8 never uses, stand for % and _.
const (
	anyText      = "\xff"
	anyCharacter = "\xfe"
)

func (s site) like(args []*node) *node {
	escape := ""
	if len(args) == 3 {
		if escape = constantArg[string](s, args[2], "ESCAPE"); len(escape) > 1 {
			refuse(args[2].at, "ESCAPE takes one ASCII character")
		}
	}
	if s.name == "ilike" {
		args[0] = s.apply(varcharType, unary(lower), args[0])
	}
	pattern := compiler(args, 1, func(source string) (string, string) { return compileLike(source, escape, s.name == "ilike") })
	return s.apply(booleanType, unary(func(f *frame, text string) int64 {
		p, ok := pattern(f)
		return truth(ok && matchesLike(f, text, p))
	}), args...)
}

func compileLike(source, escape string, foldCase bool) (pattern, problem string) {
	var b strings.Builder
	escaped := false
	for _, r := range source {
		switch c := string(r); {
		case c == escape && !escaped:
			escaped = true
			continue
		case c == "%" && !escaped:
			b.WriteString(anyText)
		case c == "_" && !escaped:
			b.WriteString(anyCharacter)
		case foldCase:
			b.WriteString(strings.ToLower(c))
		default:
			b.WriteString(c)
		}
		escaped = false
	}
	if escaped {
		return "", "a pattern cannot end with its ESCAPE character"
	}
	return b.String(), ""
}

// matchesLike matches each part between two % as early as it can, which leaves the most for the parts after it.
func matchesLike(f *frame, text, pattern string) bool {
	part, pattern, more := strings.Cut(pattern, anyText)
	text, ok := cutLike(text, part)
	if !ok || !more {
		return ok && text == ""
	}
	for {
		if part, pattern, more = strings.Cut(pattern, anyText); !more && !strings.Contains(part, anyCharacter) {
			return strings.HasSuffix(text, part)
		}
		literal, _, hasWildcard := strings.Cut(part, anyCharacter)
		for {
			start := strings.Index(text, literal)
			if start < 0 || hasWildcard && (text == "" || !f.spend(len(part)/stepsPerByte)) {
				return false
			}
			if rest, ok := cutLike(text[start:], part); ok && (more || rest == "") {
				text = rest
				break
			}
			text = text[start+skipCharacters(text[start:], 1):]
		}
		if !more {
			return true
		}
	}
}

// cutLike removes from the start of text what matches a part that has no %.
func cutLike(text, part string) (rest string, ok bool) {
	for i := range len(part) {
		switch {
		case text == "":
			return "", false
		case part[i] == anyCharacter[0]:
			text = text[skipCharacters(text, 1):]
		case part[i] == text[0]:
			text = text[1:]
		default:
			return "", false
		}
	}
	return text, true
}

// A search takes time in proportion to the length of the text times the size of the regular expression.
const (
	maxRegexpSize     = 10_000
	maxDataRegexpSize = 1_000 // of one that a record supplies
)

type regexpOptions struct {
	flags           string // such as (?i)
	literal, global bool
}

// optionsArg reads the optional argument i.
func (s site) optionsArg(args []*node, i int) (o regexpOptions) {
	if len(args) <= i {
		return o
	}
	for _, option := range constantArg[string](s, args[i], "options") {
		switch {
		case option == 'i':
			o.flags += "(?i)"
		case option == 'c':
			o.flags += "(?-i)"
		case option == 's':
			o.flags += "(?s)"
		case option == 'm' || option == 'n' || option == 'p':
			o.flags += "(?-s)"
		case option == 'l':
			o.literal = true
		case option == 'g' && s.name == "regexp_replace":
			o.global = true
		default:
			refuse(args[i].at, "the options of a regular expression are i, c, s and l, and g for regexp_replace")
		}
	}
	return o
}

// regexps is a regular expression in the two forms that a search needs.
type regexps struct {
	first *regexp.Regexp
	// later skips one character, and has the match as its first group. It goes on from the middle of a text, where ^ and \b
	// must see the character before.
	later *regexp.Regexp
}

func regexpCompiler(args []*node, o regexpOptions) func(*frame) (regexps, bool) {
	limit := maxRegexpSize
	if args[1].constant == nil {
		limit = maxDataRegexpSize
	}
	return compiler(args, 1, func(source string) (r regexps, problem string) {
		const tooLarge = "the regular expression is too large"
		if len(source) > limit {
			return r, tooLarge
		}
		if o.literal {
			source = regexp.QuoteMeta(source)
		}
		source = o.flags + source
		tree, err := resyntax.Parse(source, resyntax.Perl)
		if err == nil && regexpSize(tree) > limit {
			return r, tooLarge
		}
		if err == nil {
			r.first, err = regexp.Compile(source)
		}
		if err == nil && o.global {
			r.later, err = regexp.Compile("(?s:.)(" + source + ")")
		}
		if invalid, ok := errors.AsType[*resyntax.Error](err); ok {
			return r, "the regular expression is not valid: " + invalid.Code.String()
		}
		return r, ""
	})
}

// regexpSize is about the number of instructions that a regular expression compiles to.
func regexpSize(tree *resyntax.Regexp) int {
	size := 1
	if tree.Op == resyntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, part := range tree.Sub {
		size += regexpSize(part)
	}
	if tree.Op == resyntax.OpRepeat {
		size = (size - 1) * max(tree.Min, tree.Max, 1)
	}
	return size
}

func (s site) regexpMatches(args []*node) *node {
	pattern := regexpCompiler(args, s.optionsArg(args, 2))
	return s.apply(booleanType, unary(func(f *frame, text string) int64 {
		r, ok := pattern(f)
		return truth(ok && r.first.MatchString(text))
	}), args...)
}

func (s site) regexpExtract(args []*node) *node {
	group := 0
	if len(args) > 2 {
		if group = int(constantArg[int64](s, args[2], "group")); group < 0 || group > 9 {
			refuse(args[2].at, "the group must be from 0 to 9")
		}
	}
	pattern := regexpCompiler(args, s.optionsArg(args, 3))
	return s.apply(varcharType, unary(func(f *frame, text string) string {
		if r, ok := pattern(f); ok {
			return submatch(text, r.first.FindStringSubmatchIndex(text), group)
		}
		return ""
	}), args...)
}

func submatch(text string, match []int, group int) string {
	if 2*group >= len(match) || match[2*group] < 0 {
		return ""
	}
	return text[match[2*group]:match[2*group+1]]
}

func (s site) regexpReplace(args []*node) *node {
	pattern := regexpCompiler(args, s.optionsArg(args, 3))
	// DuckDB ignores a replacement that names a group which is not there, and so leaves in place what should be masked.
	const badReplacement = `a backslash in the replacement must be followed by another, or by the number of a group`
	if args[1].constant != nil && args[2].constant != nil && !slices.ContainsFunc(args[1:3], (*node).isNull) {
		if r, _ := pattern(nil); !validReplacement(values[string](args[2].constant)[0], r.first) {
			refuse(args[2].at, badReplacement)
		}
	}
	return s.apply(varcharType, unary(func(f *frame, text string) string {
		r, ok := pattern(f)
		if replacement := arg[string](f, 2); ok && f.check(validReplacement(replacement, r.first), badReplacement) {
			return r.replace(f, text, replacement)
		}
		return ""
	}), args...)
}

func validReplacement(replacement string, r *regexp.Regexp) bool {
	for {
		_, rest, found := strings.Cut(replacement, `\`)
		if !found {
			return true
		}
		if rest == "" || rest[0] != '\\' && (!isDigit(rest[0]) || int(rest[0]-'0') > r.NumSubexp()) {
			return false
		}
		replacement = rest[1:]
	}
}

func (r regexps) replace(f *frame, text, replacement string) string {
	match := r.first.FindStringSubmatchIndex(text)
	if match == nil {
		return text
	}
	b, done := f.buffer(), 0
	for match != nil && f.spend(len(replacement)) {
		b = append(b, text[done:match[0]]...)
		for i := 0; i < len(replacement); i++ {
			if replacement[i] != '\\' {
				b = append(b, replacement[i])
			} else if i++; replacement[i] == '\\' {
				b = append(b, '\\')
			} else if group := submatch(text, match, int(replacement[i]-'0')); f.spend(len(group)) {
				b = append(b, group...)
			}
		}
		if done = match[1]; r.later == nil {
			break
		}
		// An empty match right after another does not count.
		if match[0] < done {
			match = r.findLater(f, text, done)
		}
		if match != nil && match[1] == done {
			if done == len(text) {
				break
			}
			match = r.findLater(f, text, done+skipCharacters(text[done:], 1))
		}
	}
	f.spend(len(text))
	return f.keepPaid(append(b, text[done:]...))
}

// findLater returns the first match from start on. Each search can read to the end of the text, so long ones are paid for.
func (r regexps) findLater(f *frame, text string, start int) []int {
	_, size := utf8.DecodeLastRuneInString(text[:start])
	start -= size
	var match []int
	if rest := text[start:]; len(rest) <= 256 {
		match = r.later.FindStringSubmatchIndex(rest)
	} else {
		reader := strings.NewReader(rest)
		match = r.later.FindReaderSubmatchIndex(reader)
		f.spend(len(rest) - reader.Len())
	}
	if match == nil {
		return nil
	}
	for i, offset := range match {
		if offset >= 0 {
			match[i] += start
		}
	}
	return match[2:]
}
