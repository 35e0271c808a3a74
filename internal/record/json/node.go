package json

import "ingest/internal/record/decode"

// Limits on the keys that a struct's node caches beyond its own fields' names: their number, and the bytes of each.
const (
	maxLearned     = 4096
	maxLearnedSize = 256
)

// node is a column with what the reader has learned about its input.
type node struct {
	column   *decode.Column
	kind     decode.Kind
	depth    int // how many containers lie around its values
	children []*node
	expected []*decode.Column // children that cannot just be left out

	start key             // its next is the likely first key
	keys  map[string]*key // by quoted
	spare key             // stands for each key that is not remembered
}

// key is a member's name, exactly as records write it.
type key struct {
	// head is the first 16 bytes of quoted and a colon, and mask covers those
	// that exist. A longer key's head matches nothing in its second word.
	head, mask [2]uint64

	quoted string // as in the record, with its quotes
	child  *node  // nil for an unknown field
	next   *key   // the key that followed it last time

	leftOut   bool   // an unknown field that is to get no column
	path      string // of an unknown field, once it is needed
	ignoredIn uint64 // the reader's epoch in which that was last listed
}

func newKey(quoted []byte) *key {
	k := &key{quoted: string(quoted)}
	for i, ch := range []byte(k.quoted + ":")[:min(len(quoted)+1, 16)] {
		k.head[i/8] |= uint64(ch) << (i % 8 * 8)
		k.mask[i/8] |= 0xff << (i % 8 * 8)
	}
	if len(quoted) >= 16 {
		k.head[1], k.mask[1] = 1, 0
	}
	return k
}

// leads reports, in two comparisons, whether the padded text b has this key and its colon at i. It is always false for
// a long key.
func (k *key) leads(b []byte, i int) bool {
	w := (*[2]uint64)(pointerAt(b, i))
	return (w[0]&k.mask[0]^k.head[0])|(w[1]&k.mask[1]^k.head[1]) == 0
}

func newNode(c *decode.Column, depth int) *node {
	n := &node{column: c, kind: c.Kind, depth: depth}
	if c.FreeForm() {
		n.kind = decode.Variant
	}
	for _, child := range c.Columns {
		n.children = append(n.children, newNode(child, depth+1))
		if c.Kind == decode.Struct && child.Expected() {
			n.expected = append(n.expected, child)
		}
	}
	if c.Kind == decode.Struct {
		n.keys = map[string]*key{}
	}
	return n
}

// findKey reads the key at b[i], in a padded text, when it is not the predicted one.
func (r *reader) findKey(n *node, b []byte, i int) (*key, int) {
	if at(b, i) != '"' {
		return nil, -1
	}
	end, t := plainEnd(b, i+1)+1, stringFlags(0)
	if byteAt(b, end-1) != '"' {
		if end, t = scanString(b, i); end < 0 {
			return nil, -1
		}
	}
	quoted := b[i:end]
	if k := n.keys[string(quoted)]; k != nil {
		return k, end
	}
	name, ok := r.unquote(quoted, t)
	if !ok {
		return nil, -1
	}
	k := &n.spare
	index, exact := n.column.Lookup(name)
	if exact && t&escaped == 0 || len(n.keys) < len(n.children)+maxLearned && len(quoted) <= maxLearnedSize {
		k = newKey(quoted)
		n.keys[k.quoted] = k
	}
	k.child, k.path, k.ignoredIn = nil, "", 0
	if index >= 0 {
		k.child = n.children[index]
	} else if k.leftOut = !r.evolve || n.column.StaysOut(string(name)); k.leftOut && (k != &n.spare || len(r.ignored) < decode.MaxIgnored) {
		k.path = ignoredPath(n.column.Field, string(name))
	}
	return k, end
}

func ignoredPath(parent *decode.Field, name string) string {
	return decode.Excerpt([]byte(parent.PathTo(name)))
}
