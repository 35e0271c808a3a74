package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These limits also stop aliases that contain or multiply themselves.
const (
	maxDepth = 100
	maxNodes = 500_000
)

type kind int

const (
	scalar kind = iota
	null
	list
	mapping
	invalid // its problem is already recorded
)

// A node is a YAML value with aliases, merge keys and variables resolved.
type node struct {
	kind     kind
	line     int
	column   int    // set only for a message about a place inside a value
	key      string // its key in the parent mapping
	path     string // for messages: tables[0].checkpoint.interval
	text     string
	raw      string // text before variables were expanded; messages quote only this
	inline   *node  // the {...} that it is written in, if any
	children []*node
	source   *yaml.Node // of a scalar
}

// absent reports whether the setting keeps its default: it is missing, null or empty.
func (n *node) absent() bool { return n.kind == null || n.kind == scalar && n.text == "" }

// get returns the value of key. For a missing key it returns a null node that
// places a message at n's line.
func (n *node) get(key string) *node {
	if n.kind == mapping {
		for _, c := range n.children {
			if c.key == key {
				return c
			}
		}
	}
	missing := n.child(key, n.line)
	missing.kind = null
	if n.kind != mapping && !n.absent() {
		missing.kind = invalid
	}
	return missing
}

// leaves returns the values in the mapping n and in those nested in it. Each has its whole key, with dots.
func (n *node) leaves() (leaves []*node) {
	if n.kind != mapping {
		return nil
	}
	for _, c := range n.children {
		if c.kind != mapping {
			leaves = append(leaves, new(*c))
		}
		for _, leaf := range c.leaves() {
			leaf.key, leaves = c.key+"."+leaf.key, append(leaves, leaf)
		}
	}
	return leaves
}

func (n *node) child(key string, line int) *node {
	path := key
	if quoted := strconv.Quote(key); quoted != `"`+key+`"` {
		path = quoted
	}
	if n.path != "" {
		path = n.path + "." + path
	}
	return &node{key: key, path: path, line: line}
}

// overlay returns top with base beneath it. Mappings merge key by key, and
// anything else in top replaces what base has.
func overlay(base, top *node) *node {
	if top.kind == null {
		return base
	}
	if base.kind != mapping || top.kind != mapping {
		return top
	}
	merged := *top
	merged.children = slices.Clone(base.children)
	for _, c := range top.children {
		if i := slices.IndexFunc(base.children, func(b *node) bool { return b.key == c.key }); i >= 0 {
			merged.children[i] = overlay(base.children[i], c)
		} else {
			merged.children = append(merged.children, c)
		}
	}
	return &merged
}

// curlyQuoted matches a value in typographic quotes. YAML keeps those, so under `where` it would silently match no
// record.
var curlyQuoted = regexp.MustCompile(`^[“”„‘’].*[“”‘’]$`)

// A builder converts the parser's nodes to ours.
type builder struct {
	*decoder
	nodes  int
	tooBig bool
}

// build fills n, whose line and path are already set, from y.
func (b *builder) build(y *yaml.Node, n *node, depth int) *node {
	if b.nodes++; !b.tooBig && (depth > maxDepth || b.nodes > maxNodes) {
		b.tooBig = true
		b.fail(&node{line: y.Line}, "the file nests deeper than %d levels or has more than %d values; "+
			"does an alias refer to itself?", maxDepth, maxNodes)
	}
	switch {
	case b.tooBig:
		n.kind = invalid
	case y.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(y.Tag, "!!"):
		b.fail(n, "YAML reads a value that starts with ! as a tag; put it in quotes")
		n.kind = invalid
	case y.Style == 0 && curlyQuoted.MatchString(y.Value):
		b.fail(n, "is in curly quotes, as a word processor writes them, and YAML would keep those; use plain ones")
		n.kind = invalid
	case y.Kind == yaml.AliasNode:
		return b.build(y.Alias, n, depth+1)
	case y.Kind == yaml.SequenceNode:
		n.kind = list
		for i, item := range y.Content {
			n.children = append(n.children, b.build(item, &node{line: item.Line, path: fmt.Sprintf("%s[%d]", n.path, i)}, depth+1))
		}
	case y.Kind == yaml.MappingNode:
		n.kind = mapping
		b.entries(y, n, depth)
	default:
		n.raw, n.source = unmask(y.Value, b.references), y
		n.text = b.expand(n)
		if y.Tag == "!!null" {
			n.kind = null
		}
	}
	return n
}

func (b *builder) entries(y *yaml.Node, n *node, depth int) {
	inline := y.Style&yaml.FlowStyle != 0
	firstLine := map[string]int{}
	var merged []*node
	mergeAt := 0
	for i := 0; i < len(y.Content) && !b.tooBig; i += 2 {
		k, v := y.Content[i], y.Content[i+1]
		if k.Tag == "!!merge" {
			merged = append(merged, b.merged(v, n, depth)...)
			mergeAt = len(n.children)
			continue
		}
		if k.Kind != yaml.ScalarNode {
			b.fail(&node{line: k.Line, path: n.path}, "a key must be plain text; put values that start with { in quotes")
			continue
		}
		if inline && strings.Contains(n.path+".", ".schema.") {
			var used int
			v, used = rejoinType(v, y.Content[i+2:])
			i += used
		}
		c := n.child(unmask(k.Value, b.references), k.Line)
		if inline {
			c.inline = n
		}
		if line, ok := firstLine[c.key]; ok {
			b.fail(c, "is set twice; it is also on line %d", line)
			continue
		}
		firstLine[c.key] = k.Line
		n.children = append(n.children, b.build(v, c, depth+1))
	}
	// As YAML defines it: a mapping's own keys win, then the earlier alias.
	merged = slices.DeleteFunc(merged, func(c *node) bool {
		_, taken := firstLine[c.key]
		firstLine[c.key] = c.line
		return taken
	})
	n.children = slices.Insert(n.children, mergeAt, merged...)
}

// merged returns the entries that the merge key's value v brings to n.
func (b *builder) merged(v *yaml.Node, n *node, depth int) (entries []*node) {
	sources := []*yaml.Node{v}
	if v.Kind == yaml.SequenceNode {
		sources = v.Content
	}
	for _, y := range sources {
		source := b.build(y, &node{line: y.Line, path: n.path}, depth+1)
		if source.kind != mapping {
			b.fail(source, "<< takes a mapping, or a list of mappings")
			continue
		}
		entries = append(entries, source.children...)
	}
	return entries
}

// rejoinType repairs {total: decimal(12,2)}, which YAML reads as the value
// "decimal(12" and a key "2)". It returns how many nodes of rest it used.
func rejoinType(v *yaml.Node, rest []*yaml.Node) (*yaml.Node, int) {
	joined, used := *v, 0
	for ; v.Kind == yaml.ScalarNode && unclosed(joined.Value) && used < len(rest) && rest[used+1].Tag == "!!null"; used += 2 {
		joined.Value += ", " + rest[used].Value
	}
	return &joined, used
}

func unclosed(s string) bool {
	return strings.Count(s, "(")+strings.Count(s, "<") > strings.Count(s, ")")+strings.Count(s, ">")
}

// reference matches the escape $${, then ${VAR} or ${VAR:-default}, then any other ${.
var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)(:-[^{}]*)?\}|\$\{`)

var (
	inTables = regexp.MustCompile(`^(tables|defaults)\b`)
	inText   = regexp.MustCompile(`^[^.]+\.(where$|route$|columns\.|properties\.)`)
)

// mayStayUnset reports whether LoadOffline can do without a variable in the setting at path.
func mayStayUnset(path string) bool { return !inTables.MatchString(path) || inText.MatchString(path) }

func (b *builder) expand(n *node) string {
	before := len(b.problems)
	text := reference.ReplaceAllStringFunc(n.raw, func(s string) string {
		if s == "$${" {
			return "${"
		}
		m := reference.FindStringSubmatch(s)
		name, fallback := m[1], m[2]
		if name == "" {
			b.fail(n, "${ must begin ${VAR} or ${VAR:-default}; write $${ for a literal ${")
			return ""
		}
		value, set := b.getenv(name)
		if value == "" && fallback != "" {
			return strings.TrimPrefix(fallback, ":-")
		}
		if !set && b.offline && mayStayUnset(n.path) {
			return s
		} else if !set {
			b.fail(n, "the environment variable %s is not set; set it, or write ${%[1]s:-default}", name)
		}
		return value
	})
	if len(b.problems) > before {
		n.kind = invalid
	}
	return text
}
