package envelope

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/wire"
	"ingest/internal/shape"
)

// ForRoute returns the Reader of one of a router's tables.
func (r *Reader) ForRoute() *Reader {
	if !r.SourceTime || len(r.Expressions.ReadByRoute().Paths) > 0 {
		return r
	}
	// With a route such as _kafka_topic, each table may mirror a source table of its own, which a truncate must know.
	own := *r
	own.envelope, own.topics = envelopeOf(r.cfg), new(sync.Map)
	return &own
}

// Reject returns the reject, with Index 0, of a record that a router turns away. It holds no hidden field, and halts if a row
// may go stale. An error is an outage.
func (r *Reader) Reject(ctx context.Context, rejected *record.Record, reason, message string) (record.Reject, error) {
	b, err := r.openWhole(ctx, []*record.Record{rejected}, nil)
	if err != nil {
		return record.Reject{}, err
	}
	defer b.Release()
	b.events, b.Inputs[0].Reject = b.wholeEvents(), &record.Reject{Reason: reason, Message: message}
	return b.reject(0), b.keys.Outage
}

// Destination is where an input goes. With nothing set, it changes no table.
type Destination struct {
	// Route is the value of `route`, if Routed is set. That may be the empty text.
	Route string
	// Old is the other route that its row had before this change, if Moved is set.
	Old           string
	Routed, Moved bool
	// Everywhere is set for a truncate of all the routed tables.
	Everywhere bool
}

// router works out the destinations of one batch.
type router struct {
	*Batch
	to     []Destination
	values map[string]string // each route once, outside the memory of the expression's result
	read   shape.Reading
}

// Destinations returns the destination of each input, and the rejects of the records that have none although they may change a
// table. Such a record goes nowhere. It leaves b as it is. An error is an outage.
func (b *Batch) Destinations() (to []Destination, rejects []record.Reject, err error) {
	r, err := b.route()
	if err != nil {
		return nil, nil, err
	}
	defer r.Release()
	explainer := wire.Explainer{Values: r.Values}
	for i := range r.Inputs {
		if source := r.Origin(i).Source; r.Inputs[i].Reject != nil && (rejects == nil || rejects[len(rejects)-1].Index != source) {
			if !r.Inputs[i].NoRow {
				explainer.Reword(r.ctx, r.Inputs[i].Reject, r.Inputs[i].Record)
			}
			rejects = append(rejects, r.reject(i))
		}
	}
	return r.to, rejects, r.keys.Outage
}

func (b *Batch) route() (*router, error) {
	scratch, read := *b, b.Expressions.ReadByRoute()
	scratch.Inputs, scratch.key = append(*inputsPool.Get().(*[]decode.Input), b.Inputs...), nil
	if u, flattened := b.envelope.(upsert); flattened {
		u.readFlattened(&scratch)
	} else if len(read.Paths) > 0 {
		b.envelope.remember(b) // a tombstone's key is read by the schema of its topic's rows
	}
	scratch.noteUnavailable()
	r := &router{&scratch, make([]Destination, len(b.Inputs)), map[string]string{}, read}
	if err := r.routeRows(); err != nil {
		return nil, err
	}
	if b.cfg.KeepsLast() {
		r.routeChanges()
	}
	for first, end := 0, 1; first < len(r.Inputs); first, end = end, end+1 {
		for end < len(r.Origins) && r.Origins[end].Index > 0 {
			end++
		}
		if slices.ContainsFunc(r.Inputs[first:end], func(in decode.Input) bool { return in.Reject != nil }) {
			clear(r.to[first:end])
		}
	}
	return r, r.keys.Outage
}

func (r *router) own(value string) string {
	own, known := r.values[value]
	if !known {
		own = strings.Clone(value)
		r.values[own] = own
	}
	return own
}

// routeRows routes the inputs that have a row. In a table with deletes, one that `where` leaves out is routed too.
func (r *router) routeRows() error {
	deletes := r.cfg.KeepsLast()
	return r.Expressions.Routes(r.ctx, &r.Batch.Batch, func(i int, route shape.Route) {
		switch in := &r.Inputs[i]; {
		case deletes && in.Refusal != nil:
			in.NoRow = true // a tombstone
		case in.Filtered && (!deletes || route.Refusal != nil): // without a route, it can have no row
		case route.Refusal != nil:
			in.Refuse(cmp.Or(in.Refusal, route.Refusal))
		default:
			r.to[i] = Destination{Route: r.own(route.Value), Routed: true}
		}
	})
}

// routesIn returns the routes that an image of some inputs gives.
func (r *router) routesIn(im image, inputs []int) map[int]string {
	routes := map[int]string{}
	if len(inputs) > 0 {
		r.Expressions.RoutesOfImages(r.imagesOf(im, inputs), im.isPartial(), func(k int, route shape.Route) {
			if route.Refusal == nil {
				routes[inputs[k]] = r.own(route.Value)
			}
		})
	}
	return routes
}

// op returns what input i does, or zero if it is rejected.
func (r *router) op(i int) byte {
	switch in, e := &r.Inputs[i], r.event(i); {
	case in.Reject != nil:
		return 0
	case e == nil && in.NoRow:
		return opTombstone
	case e == nil || e.op == opUpdate && !r.SourceTime: // a flattened row has no earlier image
		return opCreate
	default:
		return e.op
	}
}

// showsOldRow reports whether the event of input i has the earlier values of the fields that the route reads.
func (r *router) showsOldRow(i int) bool {
	e := r.event(i)
	reads := func(field []byte) bool { return r.read.Among([]string{string(field)}) > 0 }
	if e.before.Payload == nil {
		return false
	}
	// A field that the old row lacks may have had a value too, if that row holds nothing but its key.
	needed, filled, hasKey := r.outsideKey(e, r.Inputs[i].Record, reads)
	if hasKey && (needed || !r.namesAllRead(e.before)) && areDefaults(filled, e, r.Inputs[i].Record) {
		return false
	}
	return r.read.Among(r.placeholdersIn(e.before)) == 0
}

// namesAllRead reports whether a row has each top-level field that the route reads, if only as a null.
func (r *router) namesAllRead(row decode.Value) bool {
	return r.read.Among(memberNames(r.renderer.JSON(row))) == len(r.read.Paths)
}

// wasLeftOut reports whether `where` left out the row that input i deletes, whose own fields give no route.
func (r *router) wasLeftOut(i int) bool {
	if !r.SourceTime || r.read.Others || r.cfg.Unnest != "" || !r.namesAllRead(r.event(i).before) {
		return false
	}
	old := r.imagesOf(beforeImage, []int{i})
	return r.Expressions.Routes(r.ctx, old, func(int, shape.Route) {}) == nil && old.Inputs[0].Filtered
}

// routeChanges routes the deletes and truncates, and finds the updates that move a row to another table.
func (r *router) routeChanges() {
	readsFields := len(r.read.Paths) > 0
	var byOldRow, byKey []int
	for i := range r.Inputs {
		switch op := r.op(i); {
		case op == opTruncate && readsFields:
			r.to[i].Everywhere = true
		case op == opUpdate && !readsFields:
		case (op == opDelete || op == opUpdate) && r.showsOldRow(i):
			byOldRow = append(byOldRow, i)
		case op == opDelete || op == opUpdate || op == opTombstone || op == opTruncate:
			byKey = append(byKey, i)
		}
	}
	old := r.routesIn(beforeImage, byOldRow)
	for _, i := range byOldRow {
		if route, known := old[i]; known {
			r.setOld(i, route)
		} else if r.op(i) == opDelete && !r.wasLeftOut(i) {
			byKey = append(byKey, i)
		}
	}
	old = r.routesIn(keyImage, byKey)
	for _, i := range byKey {
		if route, known := old[i]; known {
			r.setOld(i, route)
		} else {
			r.refuseUnrouted(i)
		}
	}
}

// setOld notes the route of the row that input i changes.
func (r *router) setOld(i int, route string) {
	switch to := &r.to[i]; {
	case r.op(i) != opUpdate:
		to.Route, to.Routed = route, true
	case to.Routed && to.Route == route:
	case to.Routed && !r.Inputs[i].Filtered && len(r.event(i).unavailable) > 0:
		r.Inputs[i].Refuse(decode.Advise(decode.Missing, "the row moves to another table, and the source left out a field as unchanged",
			"give the source table REPLICA IDENTITY FULL"))
	default:
		to.Old, to.Moved = route, true
	}
}

// refuseUnrouted rejects a change that does not show which table has its row.
func (r *router) refuseUnrouted(i int) {
	const fullIdentity = "give the source table REPLICA IDENTITY FULL"
	switch in, op := &r.Inputs[i], r.op(i); {
	case op == opUpdate && r.cfg.HaltOnStaleRow:
		in.Refuse(decode.Advise(decode.Missing,
			"`route` reads fields outside the source's key, and the update does not say what they were before", fullIdentity))
	case op == opDelete:
		in.Refuse(decode.Advise(decode.NoRoute, "a delete does not say which table its row is in",
			"have it carry the fields that `route` reads: with Debezium, "+fullIdentity))
	case op == opTruncate:
		in.Refuse(decode.Advise(decode.NoRoute, "a truncate does not say which table it is for", "correct `route`"))
	case op == opTombstone && !r.SourceTime: // Debezium's only repeats the delete before it
		in.Refuse(decode.Advise(decode.NoRoute, "a tombstone does not say which table its row is in",
			"have `route` read only fields of the Kafka key, headers or Kafka columns"))
	}
}

// ignored stands for an input that belongs to another routed table.
var ignored = event{op: opMessage}

// KeepRoute filters the inputs that do not go to the table of one route. Unlike those that `where` leaves out, they delete
// nothing. An error is an outage.
func (b *Batch) KeepRoute(route string) error {
	r, err := b.route()
	if err != nil {
		return err
	}
	r.Release()
	isHere := func(to Destination) bool { return to.Routed && to.Route == route || to.Everywhere }
	wasHere := func(to Destination) bool { return to.Moved && to.Old == route }
	shared := false // by the rows of a record, one of which is here
	for i, to := range r.to {
		if b.grouped && b.Origin(i).Index == 0 {
			shared = false
			for j := i; j < len(r.to) && b.Origin(j).Source == b.Origin(i).Source; j++ {
				shared = shared || isHere(r.to[j]) || wasHere(r.to[j])
			}
		}
		switch in := &b.Inputs[i]; {
		case isHere(to) && to.Moved:
			arrival := *b.events[i]
			arrival.op, arrival.before = opCreate, decode.Value{} // its old key names no row here
			b.events[i] = &arrival
		case isHere(to):
		case wasHere(to) || shared:
			in.Filtered = true
		default:
			if *in = (decode.Input{Record: in.Record, Filtered: true}); b.cfg.KeepsLast() {
				b.setEvent(i, new(ignored))
			}
		}
	}
	return nil
}
