package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The suffixes of the tables that belong to a table: its dead letters, and the
// receipts for those that were replayed.
var ownedSuffixes = []string{"_dlq", "_dlq_receipts"}

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

// Refusal is a topic that matches a pattern and gets no table.
type Refusal struct {
	Topic string `json:"topic"`
	Table string `json:"table"`
	Why   string `json:"why"`
}

func (r Refusal) Error() string {
	return fmt.Sprintf("topic %q is not read into %s, as %s; "+
		"give the topic an entry of its own, or narrow topic_pattern, as with exclude_topics", r.Topic, r.Table, r.Why)
}

func (d *decoder) topicPattern(dst **regexp.Regexp) setter {
	return d.scalar(func(n *node, s string) {
		// On its own first, or a stray parenthesis would escape the anchors.
		_, err := regexp.Compile(s)
		if err == nil {
			*dst, err = regexp.Compile(`^(?:` + s + `)$`)
		}
		if err != nil {
			d.fail(n, "%q is not a regular expression (RE2, so `.*` for any text): %s",
				n.raw, strings.TrimPrefix(err.Error(), "error parsing regexp: "))
		}
	})
}

// excludeTopics reads one regular expression, or a list of them. Unlike names, they are not split at commas.
func (d *decoder) excludeTopics(dst **regexp.Regexp) setter {
	return func(n *node) {
		items := []*node{n}
		if n.kind == list {
			items = n.children
		}
		var anchored []string
		for _, item := range items {
			var one *regexp.Regexp
			if item.kind == list || item.kind == mapping {
				d.fail(item, "expected a regular expression, or a list such as [debug, 'test-.*']")
			} else if d.topicPattern(&one)(item); one != nil {
				anchored = append(anchored, one.String())
			}
		}
		if len(anchored) > 0 {
			d.topicPattern(dst)(&node{line: n.line, path: n.path, raw: n.raw, text: strings.Join(anchored, "|")})
		}
	}
}

// checkPattern checks that the placeholders in an entry's name match its topic_pattern. own is the entry without the defaults.
func (d *decoder) checkPattern(t *Table, entry, own *node) {
	name := entry.get("name")
	if t.TopicPattern == nil {
		if t.ExcludeTopics = nil; !own.get("exclude_topics").absent() && entry.get("topic_pattern").absent() {
			d.fail(own.get("exclude_topics"), "has no effect without topic_pattern; take those topics out of `topics` instead")
		}
		if placeholder.MatchString(t.Name) && entry.get("topic_pattern").absent() {
			d.fail(name, "%q has a placeholder, which needs topic_pattern", name.raw)
		}
		return
	}
	if len(t.Topics) > 0 {
		d.fail(entry.get("topic_pattern"), "cannot stand beside topics; keep one of them")
	}
	t.Template = t.Name
	for _, p := range placeholder.FindAllString(t.Name, -1) {
		if t.group(p) < 0 {
			d.fail(name, "%s is not {topic}, nor the number or name of one of the %d groups of topic_pattern",
				p, t.TopicPattern.NumSubexp())
		}
	}
	if strings.ContainsAny(placeholder.ReplaceAllString(t.Name, ""), "{}") {
		d.fail(name, "%q has a brace that belongs to no placeholder", name.raw)
	}
}

// group returns the pattern's group that a placeholder stands for, or -1.
func (t Table) group(placeholder string) int {
	name := strings.TrimSpace(strings.Trim(placeholder, "{}"))
	if n, err := strconv.Atoi(name); err == nil && 0 <= n && n <= t.TopicPattern.NumSubexp() {
		return n
	}
	if i := t.TopicPattern.SubexpIndex(name); i >= 0 || !strings.EqualFold(name, "topic") {
		return i
	}
	return 0
}

// Templated reports whether the name is, or came from, a template with placeholders.
func (t Table) Templated() bool { return placeholder.MatchString(t.Template) }

// Entry returns a string that identifies the pattern entry that a table comes from.
func (t Table) Entry() string { return t.Template + " " + t.TopicPattern.String() }

// For returns the table that a pattern entry makes for a topic, and whether the topic matches.
func (t Table) For(topic string) (Table, bool) {
	groups := t.TopicPattern.FindStringSubmatch(topic)
	if groups == nil || t.ExcludeTopics != nil && t.ExcludeTopics.MatchString(topic) {
		return Table{}, false
	}
	t.Topics, t.Origin = []string{topic}, t.Entry()
	t.Name = placeholder.ReplaceAllStringFunc(t.Template, func(p string) string {
		text := groups[t.group(p)]
		t.Origin += " " + text
		return safeName(text)
	})
	t.RouteTemplate = placeholder.ReplaceAllStringFunc(t.RouteTemplate, func(p string) string {
		if p == routePlaceholder {
			return p
		}
		return safeName(groups[t.group(p)])
	})
	return t, true
}

// Claims reports whether the table's pattern maps the topic to this table.
func (t Table) Claims(topic string) bool {
	other, ok := t.For(topic)
	return ok && other.Origin == t.Origin
}

var unsafeInName = regexp.MustCompile(`[^a-z0-9_]`)

func safeName(text string) string { return unsafeInName.ReplaceAllString(strings.ToLower(text), "_") }

// Fits reports whether a template, or a part of one, can expand to name, as shop.{topic} can to shop.orders.
func Fits(template, name string) bool {
	literals := placeholder.Split(template, -1)
	for i, literal := range literals {
		literals[i] = regexp.QuoteMeta(literal)
	}
	return regexp.MustCompile(`(?i)^` + strings.Join(literals, `[a-z0-9_]*`) + `$`).MatchString(name)
}

// Names reports whether an entry lists the topic under `topics`. No pattern then takes it.
func (c *Config) Names(topic string) bool {
	return slices.ContainsFunc(c.Tables, func(t Table) bool { return slices.Contains(t.Topics, topic) })
}

// Match returns the tables that the patterns make of topics, in the entries'
// order and then the topics'. Tables that share a name differ in Origin, and at
// most one of them may run.
func (c *Config) Match(topics []string) (tables []Table, refused []Refusal) {
	entries := c.entries
	if entries == nil {
		entries = slices.Concat(c.Tables, c.Patterns)
	}
	named, taken := map[string]bool{}, map[string]string{}
	for _, t := range entries {
		for _, topic := range t.Topics {
			named[topic] = true
		}
		if !t.Templated() {
			taken[strings.ToLower(t.Name)] = t.Name
		}
	}
	byOrigin := map[string]int{}
	for _, pattern := range c.Patterns {
		for _, topic := range topics {
			t, ok := pattern.For(topic)
			if !ok || named[topic] || !c.selectsFold(t.Name) {
				continue
			}
			if why := cmp.Or(nameProblem(t.Name, taken), t.keptForRival(t.Name)); why != "" && t.Templated() {
				refused = append(refused, Refusal{topic, t.Name, why})
			} else if i, ok := byOrigin[t.Origin]; ok {
				tables[i].Topics = append(tables[i].Topics, topic)
			} else {
				byOrigin[t.Origin], tables = len(tables), append(tables, t)
			}
		}
	}
	return tables, refused
}

// nameProblem returns why a table name made from a template is refused, or "". The answer does not depend on other
// topics.
func nameProblem(name string, taken map[string]string) string {
	const longest = 255 // in Glue, and in the SQL catalogs' columns
	lower := strings.ToLower(name)
	parts := strings.Split(lower, ".")
	if slices.Contains(parts, "") {
		return "a part of that name is empty"
	}
	if other := taken[lower]; other != "" {
		return "another entry has the table " + other
	}
	for _, suffix := range ownedSuffixes {
		switch other := taken[lower+suffix]; {
		case strings.HasSuffix(lower, suffix):
			return "names that end in " + suffix + " are kept for dead letters"
		case other != "":
			return "its dead letters would go to " + other + ", which another entry has"
		case len(parts[len(parts)-1]+suffix) > longest:
			return "that name is too long for a catalog"
		}
	}
	return ""
}
