package shape

import (
	"slices"
	"strings"
	"sync"

	"ingest/internal/record/decode"
)

// Decoders keep a plan for each schema, so records of the same fields must get the very same one.

// layout is a decode.Layout, and what it was made for.
type layout struct {
	decode.Layout
	like   any
	fields []decode.Piece // those that have a form, without their bytes
}

func (l *layout) fits(like decode.Piece, members []decode.Piece) bool {
	if l.like != like.Form {
		return false
	}
	n := 0
	for i := range members {
		m := &members[i]
		if m.Form == nil {
			continue
		}
		if n == len(l.fields) || l.fields[n].Form != m.Form || l.fields[n].Name != m.Name {
			return false
		}
		n++
	}
	return n == len(l.fields)
}

// layouts has the layouts that a table's records have needed lately.
type layouts struct {
	mu  sync.Mutex
	all []*layout
}

const maxLayouts = 256

func (p *Pass) layoutOf(like decode.Piece, members []decode.Piece) decode.Layout {
	fits := func(l *layout) bool { return l.fits(like, members) }
	if i := slices.IndexFunc(p.recent, fits); i >= 0 {
		return p.recent[i].Layout
	}
	shared := &p.layouts
	shared.mu.Lock()
	defer shared.mu.Unlock()
	i := slices.IndexFunc(shared.all, fits)
	if i < 0 {
		l := &layout{like: like.Form}
		for _, m := range members {
			if m.Name, m.Bytes = strings.Clone(m.Name), nil; m.Form != nil {
				l.fields = append(l.fields, m)
			}
		}
		l.Layout = p.splitter.Layout(like, l.fields)
		shared.all = appendLayout(shared.all, l)
		i = len(shared.all) - 1
	}
	p.recent = appendLayout(p.recent, shared.all[i])
	return shared.all[i].Layout
}

func appendLayout(all []*layout, l *layout) []*layout {
	if len(all) == maxLayouts {
		all = slices.Delete(all, 0, 1)
	}
	return append(all, l)
}
