package shape

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/record/decode"
)

// expandMembers calls emit, until it returns false, with the record once for each innermost element along path.
func (p *Pass) expandMembers(record decode.Piece, members []decode.Piece, path string, depth int,
	emit func(decode.Piece, decode.Schema) bool) bool {
	l := p.level(depth)
	join := func() bool {
		joined, schema := p.join(l.joined[:0], record, members)
		l.joined = joined.Bytes
		return emit(joined, schema)
	}
	i, rest := find(members, path)
	if i < 0 || path == "" {
		return join()
	}
	member := members[i]
	return p.expand(member, rest, depth+1, func(value decode.Piece) bool {
		members[i] = named(member, value)
		return join()
	})
}

// expand is expandMembers for any value. A value that is not a list counts as its only element.
func (p *Pass) expand(value decode.Piece, rest string, depth int, emit func(decode.Piece) bool) bool {
	inner, content := p.look(value)
	switch {
	case p.refusal != nil:
		return false
	case content == decode.HoldsNothing:
		return emit(p.splitter.Null())
	case content == decode.HoldsElements:
		return p.expandList(inner, rest, depth, emit)
	case content != decode.HoldsFields || rest == "":
		return emit(value)
	}
	members := p.members(depth, inner)
	if i, _ := find(members, rest); i < 0 {
		return p.refusal == nil && emit(value)
	}
	return p.expandMembers(inner, members, rest, depth, func(joined decode.Piece, _ decode.Schema) bool { return emit(joined) })
}

func (p *Pass) expandList(list decode.Piece, rest string, depth int, emit func(decode.Piece) bool) bool {
	if rest != "" && p.hasKeyInside(p.unnest[:len(p.unnest)-len(rest)]) {
		return false
	}
	empty, more := true, true
	p.splitter.Elements(list, func(element decode.Piece) bool {
		if empty = false; rest == "" {
			more = emit(element)
		} else {
			more = p.expand(element, rest, depth, emit)
		}
		return more
	})
	return more && (!empty || emit(p.splitter.Null()))
}

// hasKeyInside refuses the record if its key is inside one of the outer lists, whose path ends in a dot. Such a key names
// neither the record nor a row.
func (p *Pass) hasKeyInside(list string) bool {
	i := slices.IndexFunc(p.Key, func(path string) bool { return len(path) > len(list) && strings.EqualFold(path[:len(list)], list) })
	if i >= 0 {
		p.refusal = decode.Advise(decode.NoKey, fmt.Sprintf("the key's field %q is inside one of the outer lists under `unnest`", p.Key[i]),
			"choose a key outside all lists, or inside the innermost")
	}
	return i >= 0
}

// blankUnneeded makes null of the large members that are neither stored nor read, so that no row repeats them.
func (p *Pass) blankUnneeded(schema decode.Schema, members []decode.Piece, unnest string) {
	const large = 256
	list, _ := find(members, unnest)
	for i, member := range members {
		if len(member.Bytes) < large || i == list || member.Aliases != nil {
			continue
		}
		rules := p.filter.Filter
		if schema != nil {
			rules = rules.Root(schema.Type())
		}
		isRead := func(path string) bool { found, _ := find(members[i:i+1], path); return found == 0 }
		if field := rules.Field(member.Name); field.Drops() && !field.Tests() && !slices.ContainsFunc(p.Read, isRead) {
			members[i] = named(member, p.splitter.Null())
		}
	}
}
