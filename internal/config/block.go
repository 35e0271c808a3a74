package config

import (
	"maps"
	"slices"
	"strings"
)

// A setter decodes the value of one key. It is not called for an absent value.
type setter func(*node)

// keys maps a block's keys to their setters. The setter is nil for a key that the caller decodes itself.
type keys map[string]setter

// block decodes the mapping n.
func (d *decoder) block(n *node, known keys) {
	if n.absent() {
		return
	}
	names := slices.Sorted(maps.Keys(known))
	if n.kind != mapping {
		d.fail(n, "expected \"key: value\" lines; the keys here are %s", strings.Join(names, ", "))
		return
	}
	for _, c := range n.children {
		at := &node{line: c.line, path: c.path}
		switch set, ok := known[c.key]; {
		case ok:
			if set != nil && !c.absent() {
				set(c)
			}
		case d.strayText(c):
		default:
			if best, near := Nearest(c.key, names); near {
				d.fail(at, "unknown key; did you mean %q?", best)
			} else {
				d.fail(at, "unknown key; the nearest is %q, and the keys here are %s", best, strings.Join(names, ", "))
			}
		}
	}
}

// requireTogether requires both keys of n if either is set.
func (d *decoder) requireTogether(n *node, a, b string) {
	if n.get(a).absent() {
		a, b = b, a
	}
	if !n.get(a).absent() && n.get(b).absent() {
		d.fail(n.get(b), "is required with %s", a)
	}
}

// strayText fails an entry that YAML made from a piece of a value, as in {password: a,b} or {password:a},
// and reports whether it did. The entry may be a secret, so the message does not quote it.
func (d *decoder) strayText(entry *node) bool {
	if entry.inline == nil || entry.kind != null {
		return false
	}
	d.fail(&node{line: entry.line, path: entry.inline.path},
		"an entry in {...} has no value; put a space after each colon, and quotes around values with commas")
	return true
}
