package config

import (
	"maps"
	"slices"
	"strings"
)

// A setter decodes the value of one key. It is not called for an absent value.
type setter func(*node)

// keys lists a block's keys. The setter is nil for a key that the caller decodes itself.
type keys map[string]setter

// block decodes the mapping n. The unsupported keys are those that users may
// expect here and that are no typing mistakes.
func (d *decoder) block(n *node, known keys, unsupported ...string) {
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
		case slices.Contains(unsupported, c.key):
			d.fail(at, "this version does not support this setting; remove it")
		case d.strayText(n, c):
		default:
			if best, near := Nearest(c.key, names); near {
				d.fail(at, "unknown key; did you mean %q?", best)
			} else {
				d.fail(at, "unknown key; the nearest is %q, and the keys here are %s", best, strings.Join(names, ", "))
			}
		}
	}
}

// strayText reports an entry of parent that YAML made from a piece of a value,
// as in {password: a,b} or {password:a}. It may be a secret, so it is not quoted.
func (d *decoder) strayText(parent, entry *node) bool {
	if !entry.inline || entry.kind != null {
		return false
	}
	d.fail(&node{line: entry.line, path: parent.path},
		"an entry in {...} has no value; put a space after each colon, and quotes around values with commas")
	return true
}

// Nearest returns the candidate that takes the fewest edits to reach from s,
// and whether it is near enough to be a slip.
func Nearest(s string, candidates []string) (best string, near bool) {
	s = strings.ToLower(s[:min(len(s), 100)])
	least := -1
	for _, c := range candidates {
		edits := editDistance(s, c)
		if len(s) >= 3 && (strings.Contains(c, s) || strings.Contains(s, c)) {
			edits = min(edits, 2)
		}
		if least < 0 || edits < least {
			best, least = c, edits
		}
	}
	return best, least <= max(2, len(s)/3)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
