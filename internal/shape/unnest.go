package shape

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/record/decode"
)

// The walk goes down the path of `unnest`, and notes in a level each record that it passes. At each innermost element, it joins
// those records again around that element. Its functions report whether to go on.

// enter notes a record, in whose member at the walk goes on. at is -1 if it ends here.
func (p *Pass) enter(depth int, record decode.Piece, members []decode.Piece, at int) {
	l := p.level(depth)
	l.record, l.members, l.at, l.size = record, members, at, 0
	for i := range members {
		if l.size += len(members[i].Name); i != at {
			l.size += len(members[i].Bytes)
		}
	}
}

// expand adds a row for each innermost element along rest. A value that is not a list counts as its only element.
func (p *Pass) expand(value decode.Piece, rest string, depth int) bool {
	inner, content := p.look(value)
	switch {
	case p.refusal != nil:
		return false
	case content == decode.HoldsNothing:
		return p.addRow(p.splitter.Null(), depth)
	case content == decode.HoldsElements:
		return p.expandList(inner, rest, depth)
	case content != decode.HoldsFields || rest == "":
		return p.addRow(value, depth)
	}
	members := p.members(depth, inner)
	at, rest := find(members, rest)
	if at < 0 {
		return p.refusal == nil && p.addRow(value, depth)
	}
	p.enter(depth, inner, members, at)
	return p.expand(members[at], rest, depth+1)
}

func (p *Pass) expandList(list decode.Piece, rest string, depth int) bool {
	if rest != "" && p.hasKeyInside(p.unnest[:len(p.unnest)-len(rest)]) {
		return false
	}
	before := p.count
	p.splitter.Elements(list, func(element decode.Piece) bool {
		if rest == "" {
			return p.addRow(element, depth)
		}
		return p.expand(element, rest, depth)
	})
	return p.refusal == nil && (p.count > before || p.addRow(p.splitter.Null(), depth))
}

// rowOverhead is about what a row takes in a batch besides its values.
const rowOverhead = 100

var errTooManyRows = decode.Advise(decode.TooLarge,
	fmt.Sprintf("`unnest` makes more than %d rows or %d MiB of this record", MaxRows, MaxRowBytes>>20),
	"each row repeats the fields outside the list, so `drop` the large ones, or have the producer send shorter lists")

// addRow adds the row that has value inside the records of the levels above depth.
func (p *Pass) addRow(value decode.Piece, depth int) bool {
	p.count, p.weight = p.count+1, p.weight+len(value.Bytes)+p.extra+rowOverhead
	for _, l := range p.levels[:depth] {
		p.weight += l.size
	}
	if p.count > MaxRows || p.weight > MaxRowBytes && p.count > 1 {
		p.refusal = errTooManyRows
		return false
	} else if !p.collects {
		return true
	}
	var schema decode.Schema
	for _, l := range slices.Backward(p.levels[:depth]) {
		if l.at >= 0 {
			member := &l.members[l.at]
			member.Bytes, member.Form, member.Type = value.Bytes, value.Form, value.Type
		}
		value, schema = p.join(l.joined[:0], l.record, l.members)
		l.joined = value.Bytes
	}
	p.rows = append(p.rows, decode.Value{Payload: p.keep(value.Bytes), Schema: schema})
	return true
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
func (p *Pass) blankUnneeded(schema decode.Schema, members []decode.Piece, list int) {
	const large = 256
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
