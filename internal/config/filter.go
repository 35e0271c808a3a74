package config

import (
	"regexp"
	"slices"
	"strings"
)

// MaxConditions is how many paths a table's `where` may test.
const MaxConditions = 64

// Condition asks that the field at Path hold one of Values or, with Null, nothing.
type Condition struct {
	Path   string
	Values []string
	Null   bool
}

// operator matches keys such as `$gt` or `not in`, and negated matches values such as `!= x`. Other tools' filters
// have those, but `where` only tests for equality.
var (
	operator = regexp.MustCompile(`(?i)^(\$\w+|[!=<>~]+|(is[_ ]?)?(not[_ ]?)?(in|i?like|eq|equals?|null)|not|is([_ ]?not)?|and|or|` +
		`ne|neq|nin|gte?|ge|lte?|le|between|regexp?|matches|contains|exists|(starts|ends)[_ ]?with)$`)
	negated = regexp.MustCompile(`^\s*(!=|<>)`)
)

// where reads a condition in SQL, or conditions by path. A nested mapping adds its keys after a dot.
func (d *decoder) where(text *string, dst *[]Condition) setter {
	add := func(n *node, c Condition) {
		for _, other := range *dst {
			if strings.EqualFold(c.Path, other.Path) || excludes(c, other) || excludes(other, c) {
				d.fail(n, "cannot hold together with the condition on %q; keep one of them", other.Path)
			}
		}
		*dst = append(*dst, c)
	}
	var read func(n *node, prefix string)
	read = func(n *node, prefix string) {
		for _, c := range n.children {
			if len(*dst) > MaxConditions {
				return
			} else if operator.MatchString(c.key) && (prefix != "" || c.kind == mapping) {
				d.fail(c, "reads like an operator, and `where` has none in this form: list the values to keep, or write it in SQL. "+
					"For a field of that name, write its path with dots")
			} else if c.kind == mapping && len(c.children) > 0 {
				read(c, prefix+c.key+".")
			} else if c.raw != "" || !d.strayText(c) { // here a null that is written out is a value
				add(c, d.condition(c, prefix+c.key))
			}
		}
	}
	return func(n *node) {
		if n.kind == list {
			d.fail(n, `expected fields with the values to keep, such as {type: [placed, paid]}, or SQL, such as "total > 0"`)
		} else if n.kind != mapping {
			d.parsed(text, parseCondition)(n)
		} else if read(n, ""); len(*dst) > MaxConditions {
			d.fail(n, "has more fields than the limit of %d", MaxConditions)
		}
	}
}

// excludes reports whether inner asks for a field inside one that outer wants to be null.
func excludes(outer, inner Condition) bool {
	return len(outer.Values) == 0 && !inner.Null && isInside(inner.Path, outer.Path)
}

// condition reads the value or list of values for a path. Unlike a list of names, values are not split at commas.
func (d *decoder) condition(n *node, path string) Condition {
	c := Condition{Path: d.fieldPath(n, path)}
	values := []*node{n}
	if n.kind == list && len(n.children) > 0 {
		values = n.children
	}
	for _, v := range values {
		switch {
		case v.kind == scalar && negated.MatchString(v.text):
			d.fail(v, "%q reads like a comparison, and `where` has none in this form: list the values to keep, or write it in SQL", v.raw)
		case v.kind == scalar:
			c.Values = append(c.Values, v.text)
		case v.kind == null && v.raw != "":
			c.Null = true
		default:
			d.fail(v, `expected a value or a list of values; write null for a missing field, and "" for empty text`)
		}
	}
	return c
}

func (d *decoder) paths(dst *[]string) setter {
	return func(n *node) {
		items, _ := d.items(n)
		for _, item := range items {
			*dst = append(*dst, d.fieldPath(item, item.text))
		}
	}
}

// fieldPath refuses what looks like a wildcard or an index. It would match no
// field, and a field that was meant to be dropped would be stored.
func (d *decoder) fieldPath(n *node, path string) string {
	plain := strings.NewReplacer("[]", "", "[*]", "").Replace(strings.TrimPrefix(path, "$."))
	if slices.Contains(strings.Split(plain, "."), "") || strings.ContainsAny(plain, "*[") {
		d.fail(n, "%q is not a field's path, such as customer.email or parts[].grade; there are no wildcards or indexes", path)
	}
	return plain
}

// Paths returns the field paths under `where` and `drop`.
func (t Table) Paths() []string {
	return slices.Concat(t.Drop, t.pathsUnder("where"))
}

// Unchecked reports whether path is under `unchecked_paths`, and so is accepted whatever fields the records have.
func (t Table) Unchecked(path string) bool { return containsFold(t.UncheckedPaths, path) }

func containsFold(all []string, one string) bool {
	return slices.ContainsFunc(all, func(s string) bool { return strings.EqualFold(s, one) })
}

func isInside(path, outer string) bool {
	return strings.HasPrefix(strings.ToLower(path), strings.ToLower(outer)+".")
}

func isKafkaColumn(path string) bool {
	lower := strings.ToLower(path)
	return strings.HasPrefix(lower, "_kafka_") || slices.Contains([]string{"_ingested_at", HeaderKeyColumn}, lower)
}
