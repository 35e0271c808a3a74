package sql

import (
	"crypto/md5"
	"crypto/sha256"
	endian "encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var textFunctions = map[string]function{
	"lower": overloaded(gives(varcharType, unary(lower), varcharType)),
	"upper": overloaded(gives(varcharType, unary(upper), varcharType)),
	"trim":  trimming(strings.TrimFunc),
	"ltrim": trimming(strings.TrimLeftFunc),
	"rtrim": trimming(strings.TrimRightFunc),
	"length": overloaded(
		gives(bigintType, unary(func(_ *frame, text string) int64 { return characters(text) }), varcharType),
		gives(bigintType, unary(listLength), anyListType),
		gives(bigintType, unary(jsonLength), looseJSONType)),
	"substring":   overloaded(optional(1, gives(varcharType, binary(substring), varcharType, bigintType, bigintType))...),
	"replace":     overloaded(gives(varcharType, binary(replace), varcharType, varcharType, varcharType)),
	"split_part":  overloaded(gives(varcharType, binary(splitPart), varcharType, varcharType, bigintType)),
	"starts_with": overloaded(searching(strings.HasPrefix)),
	"ends_with":   overloaded(searching(strings.HasSuffix)),
	"contains":    overloaded(append([]overload{searching(strings.Contains)}, listContains...)...),
	"||":          site.join,
	"concat":      taking(1, unlimited, site.concat),
	"sha256":      hashing(func(b, data []byte) []byte { sum := sha256.Sum256(data); return hex.AppendEncode(b, sum[:]) }),
	"md5":         hashing(func(b, data []byte) []byte { sum := md5.Sum(data); return hex.AppendEncode(b, sum[:]) }),
	"encode":      overloaded(gives(blobType, unchanged, varcharType)),
	"decode": overloaded(gives(varcharType, checked("the bytes are not UTF-8", func(raw string) (string, bool) {
		return raw, utf8.ValidString(raw)
	}), blobType)),
}

func characters(text string) int64 { return int64(utf8.RuneCountInString(text)) }

func lower(f *frame, text string) string { return changeCase(f, text, 'A', unicode.ToLower) }

func upper(f *frame, text string) string {
	return changeCase(f, text, 'a', func(r rune) rune {
		if r == 'ß' {
			return 'ẞ' // as in DuckDB
		}
		return unicode.ToUpper(r)
	})
}

// changeCase changes the 26 letters from first on by itself, eight bytes at a time, and leaves the rest of Unicode to change.
func changeCase(f *frame, text string, first byte, change func(rune) rune) string {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	b, i := append(f.buffer(), text...), 0
	for ; i+8 <= len(b); i += 8 {
		word := endian.LittleEndian.Uint64(b[i:])
		if word&highBits != 0 {
			break
		}
		letters := (word + ones*uint64(0x80-first)) &^ (word + ones*uint64(0x80-26-first)) & highBits
		endian.LittleEndian.PutUint64(b[i:], word^letters>>2)
	}
	for ; i < len(b) && b[i] < utf8.RuneSelf; i++ {
		b[i] ^= byte(truth(b[i]-first < 26)) << 5
	}
	b = b[:i]
	for _, r := range text[i:] {
		b = utf8.AppendRune(b, change(r))
	}
	return f.keep(b)
}

func trimming(trim func(string, func(rune) bool) string) function {
	isBlank := func(r rune) bool { return r == ' ' || r >= utf8.RuneSelf && unicode.Is(unicode.Zs, r) }
	return overloaded(
		gives(varcharType, unary(func(_ *frame, text string) string { return trim(text, isBlank) }), varcharType),
		gives(varcharType, binary(func(f *frame, text, set string) string {
			return trim(text, func(r rune) bool { return f.spend(len(set)/256) && strings.ContainsRune(set, r) })
		}), varcharType, varcharType))
}

// skipCharacters returns the index of the byte after n characters, or the text's length.
func skipCharacters(text string, n int64) int {
	for i := range text {
		if n--; n < 0 {
			return i
		}
	}
	return len(text)
}

func substring(f *frame, text string, position int64) string {
	length := int64(math.MaxUint32)
	if len(f.args) == 3 {
		length = arg[int64](f, 2)
	}
	inRange := min(position, length) >= -math.MaxUint32-1 && max(position, length) <= math.MaxUint32
	if !f.check(inRange, "the position or the length is out of range") {
		return ""
	}
	start := position - 1
	if position < 0 {
		start = characters(text) + position
	}
	from, to := max(min(start, start+length), 0), max(start, start+length, 0)
	text = text[skipCharacters(text, from):]
	return text[:skipCharacters(text, to-from)]
}

// character is text[position].
func character(f *frame, text string, position int64) string {
	f.check(position >= -math.MaxUint32-1 && position <= math.MaxUint32, "the position is out of range")
	if position < 0 {
		position += characters(text) + 1
	}
	if position <= 0 {
		return ""
	}
	text = text[skipCharacters(text, position-1):]
	return text[:skipCharacters(text, 1)]
}

func replace(f *frame, text, old string) string {
	count, replacement := strings.Count(text, old), arg[string](f, 2)
	if old == "" || count == 0 || !f.spend(len(text)+count*(len(replacement)-len(old))) {
		return text
	}
	b := f.buffer()
	for range count {
		before, after, _ := strings.Cut(text, old)
		b, text = append(append(b, before...), replacement...), after
	}
	return f.keepPaid(append(b, text...))
}

func splitPart(f *frame, text, separator string) string {
	position := arg[int64](f, 2)
	if position < 0 && separator == "" {
		position += characters(text) + 1
	} else if position < 0 {
		position += int64(strings.Count(text, separator)) + 2
	}
	for part := range strings.SplitSeq(text, separator) {
		if position == 1 {
			return part
		} else if position < 1 {
			break
		}
		position--
	}
	return ""
}

func searching(found func(text, part string) bool) overload {
	return gives(booleanType, binary(func(_ *frame, text, part string) int64 { return truth(found(text, part)) }), varcharType, varcharType)
}

func hashing(appendDigest func(b, data []byte) []byte) function {
	compute := unary(func(f *frame, data string) string { return f.keep(appendDigest(f.buffer(), asBytes(data))) })
	return overloaded(gives(varcharType, compute, varcharType), gives(varcharType, compute, blobType))
}

// join binds a chain of ||, which is null if any part is.
func (s site) join(args []*node) *node {
	t := blobType
	for _, arg := range args {
		if arg.t.kind > nullKind && arg.t != blobType {
			t = varcharType
		}
	}
	switch {
	case t == blobType && slices.ContainsFunc(args, func(n *node) bool { return n.t == unknownType }):
		return open(s.at)
	case !slices.ContainsFunc(args, func(n *node) bool { return n.t != nullType }):
		return args[0]
	}
	return s.apply(t, concatenate, s.coerceAll(args, t)...)
}

// concat skips nulls.
func (s site) concat(args []*node) *node {
	return s.lenient(s.at, varcharType, concatenate, s.coerceAll(args, varcharType)...)
}

func concatenate(f *frame, rows []int32) {
	out, parts := values[string](&f.out), make([][]string, len(f.args))
	for i, v := range f.args {
		parts[i] = values[string](v)
	}
	for _, row := range rows {
		f.row = row
		b := f.buffer()
		for i, v := range f.args {
			if part := parts[i][row&v.mask]; !v.isNull(row) && f.spend(len(part)) {
				b = append(b, part...)
			}
		}
		out[row] = f.keepPaid(b)
	}
}
