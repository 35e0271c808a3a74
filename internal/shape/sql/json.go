package sql

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	"github.com/parquet-go/jsonlite"
)

// This file finds values in JSON text. Once a text is known to be valid, the functions here do not check it again.

const notJSON = "the text is not JSON"

func isJSON(text string) bool {
	// jsonlite is quicker, but recurses without limit.
	if len(text) > 1000 && strings.Count(text, "[")+strings.Count(text, "{") > 1000 {
		return json.Valid(asBytes(text))
	}
	return jsonlite.Valid(text)
}

// trimJSON fails the row, and returns false, if text is not JSON.
func trimJSON(f *frame, text string) (string, bool) {
	return strings.Trim(text, spaces), f.check(isJSON(text), notJSON)
}

// jsonTokenLength returns the length of the string, number, word or sign that text starts with.
func jsonTokenLength(text string) int {
	end := 1
	switch text[0] {
	case '[', ']', '{', '}', ',', ':':
	case '"':
		for ; text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
		}
		end++
	default:
		for end < len(text) && text[0] > ' ' && text[end] > ' ' && text[end] != ',' && text[end] != ']' && text[end] != '}' {
			end++
		}
	}
	return end
}

// cutJSON returns the next element, key or value within an array or object, and what follows it. The value is "" at the end.
func cutJSON(text string) (value, rest string) {
	for text[0] <= ' ' || text[0] == ',' || text[0] == ':' {
		text = text[1:]
	}
	end := 0
	for depth := 0; end == 0 || depth > 0; end += jsonTokenLength(text[end:]) {
		switch text[end] {
		case '[', '{':
			depth++
		case ']', '}':
			if depth--; depth < 0 {
				return "", text
			}
		}
	}
	return text[:end], text[end:]
}

// countJSON returns the number of an array's elements, or twice the number of an object's members.
func countJSON(text string) (count int64) {
	for value, rest := cutJSON(text[1:]); value != ""; value, rest = cutJSON(rest) {
		count++
	}
	return count
}

// jsonElement counts from 0, or from the end if the index is negative. It returns "" if there is no such element.
func jsonElement(text string, index int64) string {
	if text == "" || text[0] != '[' {
		return ""
	}
	if index < 0 {
		index += countJSON(text)
	}
	for value, rest := cutJSON(text[1:]); value != "" && index >= 0; value, rest = cutJSON(rest) {
		if index--; index < 0 {
			return value
		}
	}
	return ""
}

// jsonMember returns "" if there is no such member. With anyCase, one in another case does if none is spelled the same.
func jsonMember(f *frame, text, name string, anyCase bool) (found string) {
	if text == "" || text[0] != '{' {
		return ""
	}
	for key, rest := cutJSON(text[1:]); key != ""; key, rest = cutJSON(rest) {
		var value string
		value, rest = cutJSON(rest)
		if key = unquoteJSON(f, key); key == name {
			return value
		} else if anyCase && found == "" && strings.EqualFold(key, name) {
			found = value
		}
	}
	return found
}

// unquoteJSON returns a string's content, and any other value as it is.
func unquoteJSON(f *frame, value string) string {
	if value[0] != '"' {
		return value
	}
	if !strings.Contains(value, `\`) {
		return value[1 : len(value)-1]
	}
	text, err := jsonlite.Unquote(value)
	f.check(err == nil, notJSON)
	return text
}

// jsonScalar turns a record's JSON value into loose text.
func jsonScalar(f *frame, text string) string {
	text, ok := trimJSON(f, text)
	if !ok || text == "null" {
		f.null()
		return ""
	}
	return unquoteJSON(f, text)
}

// jsonLength is len of a record's JSON value.
func jsonLength(f *frame, text string) int64 {
	switch text, ok := trimJSON(f, text); {
	case !ok:
	case text[0] == '[':
		return countJSON(text)
	case text[0] == '"' || text == "null":
		return characters(jsonScalar(f, text))
	default:
		f.fail("only an array or a string has a length")
	}
	return 0
}

// nextJSONElement is nextElement for a JSON array. Its index is the offset at which an element ends.
func nextJSONElement(f *frame, offset int64, element *vector) int64 {
	text := arg[string](f, 0)
	if offset < 0 {
		if trimmed, ok := trimJSON(f, text); !ok || !f.check(trimmed[0] == '[', "only an array has elements") {
			return -1
		}
		offset = int64(strings.IndexByte(text, '[') + 1)
	}
	value, rest := cutJSON(text[offset:])
	if value == "" {
		return -1
	}
	values[string](element)[f.row], element.null[f.row] = unquoteJSON(f, value), value == "null"
	return int64(len(text) - len(rest))
}

// jsonSubscript treats a record's array as a list, counted from 1, and its object as a struct.
func (s site) jsonSubscript(whole, key *node) *node {
	if !whole.t.loose {
		refuse(s.at, "use json_extract_string to read a part of this JSON")
	}
	find := func(f *frame, text string) string { return jsonMember(f, text, arg[string](f, 1), true) }
	switch {
	case key.t.kind.isInteger():
		find = func(f *frame, text string) string { return jsonPosition(text, arg[int64](f, 1)) }
	case key.t.loose:
		key, find = s.coerce(key, varcharType), func(f *frame, text string) string {
			if position, err := strconv.ParseInt(arg[string](f, 1), 10, 64); err == nil && text[0] == '[' {
				return jsonPosition(text, position)
			}
			return jsonMember(f, text, arg[string](f, 1), true)
		}
	case key.t.kind > nullKind && key.t != varcharType:
		refuse(key.at, "an index must be an integer or text, not %s", key.t)
	}
	return s.apply(looseJSONType, unary(func(f *frame, text string) (value string) {
		if text, ok := trimJSON(f, text); ok {
			value = find(f, text)
		}
		if value == "" || value == "null" {
			f.null()
		}
		return value
	}), whole, key)
}

func jsonPosition(text string, position int64) string {
	if position == 0 {
		return ""
	}
	return jsonElement(text, position-truth(position > 0))
}

// jsonStep is a step of a JSON path. One of a JSON pointer may be both a member's name and an index.
type jsonStep struct {
	name            string
	index           int64
	isName, isIndex bool
}

var (
	jsonPathStep  = regexp.MustCompile(`^(?:\."((?:[^"\\]|\\.)+)"|\.([^."[*][^.[]*)|\[(?:#?(-\d+)|(\d+))\])`)
	pathUnescaper = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
	pointerEscape = strings.NewReplacer("~1", "/", "~0", "~")
)

// parseJSONPath reads $.a[0], the pointer /a/0, or else one member's name.
func parseJSONPath(path string) (steps []jsonStep, problem string) {
	switch {
	case path == "":
	case path[0] == '/':
		for name := range strings.SplitSeq(path[1:], "/") {
			index, err := strconv.ParseInt(name, 10, 64)
			isIndex := err == nil && index >= 0 && strconv.FormatInt(index, 10) == name
			steps = append(steps, jsonStep{name: pointerEscape.Replace(name), index: index, isName: true, isIndex: isIndex})
		}
	case path[0] != '$':
		steps = append(steps, jsonStep{name: path, isName: true})
	default:
		for path = path[1:]; path != ""; {
			match := jsonPathStep.FindStringSubmatch(path)
			if match == nil {
				return nil, `the JSON path is not valid; write it like $.a."b c"[0], without wildcards`
			}
			name := pathUnescaper.Replace(match[1]) + match[2]
			index, _ := strconv.ParseInt(match[3]+match[4], 10, 64)
			steps, path = append(steps, jsonStep{name: name, index: index, isName: name != "", isIndex: name == ""}), path[len(match[0]):]
		}
	}
	return steps, ""
}

func (s site) extractString(args []*node) *node {
	if !args[0].t.kind.isText() {
		args[0] = s.cast(s.at, args[0], jsonType, false)
	}
	path := func(f *frame) ([]jsonStep, bool) { return []jsonStep{{index: arg[int64](f, 1), isIndex: true}}, true }
	if !args[1].t.kind.isInteger() {
		if castCost(args[1], varcharType) == impossible {
			refuse(args[1].at, "a JSON path is text such as '$.a[0]', not %s", args[1].t)
		}
		args[1] = s.coerce(args[1], varcharType)
		path = compiler(args, 1, parseJSONPath)
	}
	return s.apply(varcharType, unary(func(f *frame, text string) string {
		value, valid := trimJSON(f, text)
		steps, ok := path(f)
		if !valid || !ok {
			return ""
		}
		for _, step := range steps {
			switch {
			case value == "" || !f.spend(len(value)/stepsPerByte):
				value = ""
			case step.isIndex && value[0] == '[':
				value = jsonElement(value, step.index)
			case step.isName:
				value = jsonMember(f, value, step.name, false)
			default:
				value = ""
			}
		}
		switch {
		case value == "" || value == "null":
			f.null()
			return ""
		case value[0] == '"':
			return unquoteJSON(f, value)
		}
		return f.keep(appendCompact(f, f.buffer(), value))
	}), args...)
}
