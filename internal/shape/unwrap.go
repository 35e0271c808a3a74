package shape

import (
	"fmt"
	"slices"
	"strings"

	"ingest/internal/record/decode"
)

// lift returns a record's members with the fields of the object at path in its place. A field whose name the record already
// has stays where it is, so that neither value is lost.
func (p *Pass) lift(members []decode.Piece, path string) []decode.Piece {
	l := lifter{Pass: p, path: path, taken: members}
	members, at := l.takeOut(members, path, 1)
	return slices.Insert(members, at, l.lifted...)
}

// lifter unwraps one path of one record.
type lifter struct {
	*Pass
	path   string
	taken  []decode.Piece // the record's own members
	lifted []decode.Piece
}

// takeOut removes the fields to lift from the object at rest, which is inside members, and says where that was. A record that is
// left without fields goes too, unless it is the whole row.
func (l *lifter) takeOut(members []decode.Piece, rest string, depth int) (_ []decode.Piece, at int) {
	at, rest = find(members, rest)
	if at < 0 {
		return members, 0
	}
	member := members[at]
	var staying []decode.Piece
	object, content := l.look(member)
	switch {
	case l.refusal != nil:
		return members, 0
	case content == decode.HoldsFields && rest == "":
		staying = l.divide(l.members(depth, object), l.level(depth+1))
	case content == decode.HoldsFields:
		staying, _ = l.takeOut(l.members(depth, object), rest, depth+1)
	case content != decode.HoldsNothing:
		l.refusal = decode.Advise(decode.NotObject,
			fmt.Sprintf("`unwrap` has %q, and the field %q holds neither an object nor the JSON text of one", l.path, member.Name),
			"correct `unwrap`; for a list, use `unnest`")
		return members, 0
	}
	if len(staying) > 0 {
		scratch := l.level(depth)
		joined, _ := l.join(scratch.joined[:0], object, staying)
		scratch.joined, joined.Bytes = joined.Bytes, l.keep(joined.Bytes)
		members[at] = named(member, joined)
		return members, at + 1
	}
	members = slices.DeleteFunc(members, func(m decode.Piece) bool { return m.Name == member.Name })
	if depth == 1 && len(members)+len(l.lifted) == 0 {
		return append(members, named(member, l.splitter.Null())), 0
	}
	return members, min(at, len(members))
}

// divide moves the fields whose names are free to l.lifted, and returns the others in spare's memory.
func (l *lifter) divide(fields []decode.Piece, spare *level) []decode.Piece {
	isTaken := func(name string) bool {
		for i := range l.taken {
			if taken := l.taken[i].Name; len(taken) == len(name) && strings.EqualFold(taken, name) {
				return true
			}
		}
		return false
	}
	if len(l.taken)*len(fields) > 1<<12 {
		names := make(map[string]bool, len(l.taken))
		for _, m := range l.taken {
			names[strings.ToLower(m.Name)] = true
		}
		isTaken = func(name string) bool { return names[strings.ToLower(name)] }
	}
	l.lifted, spare.members = fields[:0], spare.members[:0]
	for _, field := range fields {
		if isTaken(field.Name) {
			spare.members = append(spare.members, field)
		} else {
			l.lifted = append(l.lifted, field)
		}
	}
	return spare.members
}
