package shape

import (
	"cmp"
	"slices"
	"strings"

	"ingest/internal/config"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

// Limits on what `unnest` makes of one record.
const (
	MaxRows     = 100_000
	MaxRowBytes = decode.MaxRecordSize // of all its rows together
)

// Reshaper applies `unwrap` and `unnest`. It makes new payloads of a payload's pieces, in the same format and under a
// schema with the same types. It is safe for concurrent use.
type Reshaper struct {
	// Read has the paths that expressions and conditions read.
	Read []string

	unwrap []string
	unnest string
	evolve bool
	filter Filter

	layouts layouts
	asJSON  decode.Memo[decode.Writer, *json.Schema]
}

// NewReshaper returns nil for a table with neither setting.
func NewReshaper(cfg config.Table, filter Filter) *Reshaper {
	if !cfg.Reshapes() {
		return nil
	}
	r := &Reshaper{unwrap: cfg.Unwrap, unnest: cfg.Unnest, evolve: cfg.Evolve, filter: filter}
	r.Read = slices.Concat(config.PathsRead(cfg.WhereSQL), config.PathsRead(cfg.Route))
	for _, column := range cfg.Columns {
		r.Read = append(r.Read, config.PathsRead(column.SQL)...)
	}
	for _, condition := range cfg.Where {
		r.Read = append(r.Read, condition.Path)
	}
	return r
}

// Pass reshapes the values of one batch, on one goroutine.
type Pass struct {
	*Reshaper
	// Key has the fields that a key is made of, if that must be the same in all of a record's rows.
	Key []string

	probe    *decode.Probe
	renderer decode.Renderer
	recent   []*layout
	levels   []*level // by depth of the walk
	block    []byte   // see keep

	// Of the value in hand.
	splitter      decode.Splitter
	refusal       *decode.Refusal // errNeedsJSON if it must be tried again as JSON
	extra         int
	collects      bool // its rows are wanted, and not only their weight
	rows          []decode.Value
	count, weight int
}

// level is memory that one step of a walk uses again for each value.
type level struct {
	members []decode.Piece
	joined  []byte

	// See enter.
	record decode.Piece
	at     int
	size   int // of the other members
}

// NewPass returns a Pass that has seen no value.
func (r *Reshaper) NewPass() *Pass { return &Pass{Reshaper: r, probe: decode.NewProbe(nil, nil)} }

var (
	errNeedsJSON = &decode.Refusal{}
	errNotRecord = &decode.Refusal{}
)

// Rows returns the rows of a record, or says why it can have none. The slice is valid until the next call, and the payloads
// for good. extra is the size of what each row gets from outside the value.
//
// For a value that is no record it returns neither, so that its decoder explains that.
func (p *Pass) Rows(v decode.Value, extra int) ([]decode.Value, *decode.Refusal) {
	return p.collect(v, p.unnest, extra)
}

// Weigh returns about how much memory the rows of a record take.
func (p *Pass) Weigh(v decode.Value, extra int) int {
	if p.reshape(v, p.unnest, extra, false); p.refusal != nil {
		return 0
	}
	return p.weight
}

// Unwrapped returns v after `unwrap` alone, or v itself if that fails.
func (p *Pass) Unwrapped(v decode.Value) decode.Value {
	if len(p.unwrap) > 0 && v.Payload != nil {
		if rows, _ := p.collect(v, "", 0); rows != nil {
			return rows[0]
		}
	}
	return v
}

func (p *Pass) collect(v decode.Value, unnest string, extra int) ([]decode.Value, *decode.Refusal) {
	switch p.reshape(v, unnest, extra, true); p.refusal {
	case nil:
		return p.rows, nil
	case errNotRecord:
		return nil, nil
	}
	return nil, p.refusal
}

// reshape sets p.refusal, or else p.weight and, with collect, p.rows.
func (p *Pass) reshape(v decode.Value, unnest string, extra int, collect bool) {
	p.extra, p.collects = extra, collect
	if v, p.refusal = p.readable(v); p.refusal != nil && p.refusal.Reason == decode.Malformed {
		p.refusal = errNotRecord
		return
	} else if p.refusal != nil {
		p.refusal = p.filter.Unreadable(p.refusal)
		return
	}
	if p.split(v, unnest); p.refusal == errNeedsJSON {
		if v, p.refusal = p.AsJSON(v); p.refusal == nil {
			p.split(v, unnest)
		}
	}
}

// readable returns v as a Splitter needs it: checked if it is Avro or Protobuf, and plain if it is JSON.
func (p *Pass) readable(v decode.Value) (_ decode.Value, refusal *decode.Refusal) {
	if w := v.Writer(); w != nil {
		refusal = p.probe.Read(w, v.Payload)
	} else if schema := json.SchemaOf(v); schema != nil {
		v.Payload, refusal = schema.Plain(v.Payload)
	}
	return v, refusal
}

// AsJSON spells an Avro or Protobuf value as JSON, with a schema that has its types.
func (p *Pass) AsJSON(v decode.Value) (decode.Value, *decode.Refusal) {
	w := v.Writer()
	text, err := p.renderer.Text(w, v.Payload)
	if err != nil {
		return v, p.filter.Unreadable(decode.AsRefusal(err))
	}
	p.refusal = nil
	p.leaveOut(p.renderer.Unnamed())
	return decode.Value{Payload: text, Schema: p.asJSON.Get(w, func() *json.Schema { return json.Describing(w.Type()) })}, p.refusal
}

// leaveOut takes the refusal of a field that the value's schema lacks. It counts only if the field would be stored.
func (p *Pass) leaveOut(unnamed *decode.Refusal) {
	if p.evolve && !p.filter.HidesScalars() {
		p.refusal = cmp.Or(p.refusal, unnamed)
	}
}

func (p *Pass) split(v decode.Value, unnest string) {
	var ok bool
	if p.splitter, ok = v.Schema.(decode.Splitter); !ok {
		p.splitter = (*json.Schema)(nil)
	}
	whole := p.splitter.Whole(v.Payload)
	root, content := p.splitter.Look(whole)
	if p.refusal = nil; content != decode.HoldsFields || v.Writer() == nil && whole.Bytes[0] != '{' {
		p.refusal = errNotRecord
		return
	}
	members := p.members(0, root)
	if members == nil {
		if json.Check(v.Payload) != nil {
			p.refusal = errNotRecord
		}
		return
	}
	for i := 0; i < len(p.unwrap) && p.refusal == nil; i++ {
		members = p.lift(members, p.unwrap[i])
	}
	if p.refusal != nil {
		return
	}
	at, rest := -1, ""
	if unnest != "" {
		at, rest = find(members, unnest)
	}
	if at >= 0 && p.filter.Cuts() {
		p.blankUnneeded(v.Schema, members, at)
	}
	p.rows, p.count, p.weight = p.rows[:0], 0, 0
	if p.enter(0, root, members, at); at < 0 {
		p.addRow(decode.Piece{}, 1)
	} else {
		p.expand(members[at], rest, 1)
	}
}

// keep returns a copy of a payload. Many share one allocation.
func (p *Pass) keep(payload []byte) []byte {
	const block = 64 << 10
	if len(payload) >= cap(p.block)-len(p.block) {
		p.block = make([]byte, 0, max(len(payload), min(4*cap(p.block)+1024, block)))
	}
	start := len(p.block)
	p.block = append(p.block, payload...)
	return p.block[start:len(p.block):len(p.block)]
}

var errBadName = &decode.Refusal{Reason: decode.InvalidUTF8, Message: "the name of a field is not valid Unicode"}

func (p *Pass) level(depth int) *level {
	for len(p.levels) <= depth {
		p.levels = append(p.levels, &level{members: make([]decode.Piece, 0, 16), joined: make([]byte, 0, 512)})
	}
	return p.levels[depth]
}

// members returns the fields of a record, which are valid until the next call for that depth.
func (p *Pass) members(depth int, record decode.Piece) []decode.Piece {
	l := p.level(depth)
	members, unnamed := p.splitter.Members(l.members[:0], record)
	if p.leaveOut(unnamed); members == nil {
		p.refusal = errBadName
	} else {
		l.members = members
	}
	return members
}

// look is Splitter.Look, but gives up on a value that only its JSON form can be taken apart in.
func (p *Pass) look(piece decode.Piece) (decode.Piece, decode.Content) {
	inner, content := p.splitter.Look(piece)
	if content == decode.HoldsJSON {
		p.refusal = cmp.Or(p.refusal, errNeedsJSON)
	}
	return inner, content
}

// find returns the member that a path starts with, or -1, and the rest of the path. As in `drop`, letter case does not
// count, and a name may have dots. But the path's own spelling comes first, and of repeated names the last.
func find(members []decode.Piece, path string) (found int, rest string) {
	starts := func(name string) bool {
		return len(name) <= len(path) && (len(name) == len(path) || path[len(name)] == '.') && strings.EqualFold(name, path[:len(name)])
	}
	found = -1
	for i := len(members) - 1; i >= 0; i-- {
		name := members[i].Name
		if k := slices.IndexFunc(members[i].Aliases, starts); k >= 0 && !starts(name) {
			name = members[i].Aliases[k]
		}
		if !starts(name) {
			continue
		}
		if exact := strings.HasPrefix(path, members[i].Name); exact || found < 0 {
			if found, rest = i, strings.TrimPrefix(path[len(name):], "."); exact {
				break
			}
		}
	}
	return found, rest
}

// named returns value as the field that member is.
func named(member, value decode.Piece) decode.Piece {
	value.Name, value.Aliases = member.Name, member.Aliases
	return value
}

// join appends a record of the members, in place of like. The schema is nil for bare JSON.
func (p *Pass) join(out []byte, like decode.Piece, members []decode.Piece) (decode.Piece, decode.Schema) {
	var l decode.Layout
	if like.Form != nil {
		l = p.layoutOf(like, members)
	}
	return decode.Piece{Bytes: p.splitter.Join(out, l.Form, members), Form: l.Form}, l.Schema
}
