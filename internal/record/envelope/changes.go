package envelope

import (
	"cmp"
	"slices"

	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/wire"
)

// Changes takes what the decoder made of the pending inputs, and returns what all the records do to the table. An error
// is an outage.
func (b *Batch) Changes(rows record.Changes) (record.Changes, error) {
	if b.out = rows; rows.Needs == nil && (b.events != nil || rows.Len() < len(b.Inputs)) {
		b.applyAll()
	}
	if b.keys.Outage != nil {
		b.out.Release()
		return record.Changes{}, b.keys.Outage
	}
	return b.out, nil
}

func (b *Batch) applyAll() {
	out, explainer := &b.out, wire.Explainer{Values: b.Values}
	for i, reject := range out.Rejects {
		b.Inputs[reject.Index].Reject = &out.Rejects[i]
	}
	out.Rejects, out.Ops, out.Sources = nil, make([]record.Op, 0, len(b.Inputs)), make([]int, 0, len(b.Inputs))
	for i := 0; i < len(b.Inputs) && b.keys.Outage == nil; i++ {
		in, ops := &b.Inputs[i], len(out.Ops)
		if in.Reject != nil && !in.NoRow {
			explainer.Reword(b.ctx, in.Reject, in.Record)
		}
		if b.envelope.apply(b, i); in.Reject != nil {
			in.Reject.Index = i
			b.redact(i)
			b.haltIfStale(i)
			out.Rejects = append(out.Rejects, *in.Reject)
		} else if len(out.Ops) == ops {
			out.Filtered = append(out.Filtered, i)
		}
	}
	if b.deleted != nil {
		out.Deleted = b.deleted.Finish()
	}
	if b.puts == len(out.Ops) {
		out.Ops = nil
	}
}

// event returns the event of input i, or nil if it is a plain row.
func (b *Batch) event(i int) *event {
	if b.events == nil {
		return nil
	}
	return b.events[i]
}

// add appends an operation of input i. Each pending input has a row, and so must get one Put.
func (b *Batch) add(op record.Op, i int) {
	if b.out.Ops, b.out.Sources = append(b.out.Ops, op), append(b.out.Sources, i); op == record.Put {
		b.puts++
	}
}

// delete adds a Delete by input i of the key in values, or returns why they are not a valid key.
func (b *Batch) delete(i int, values [][]byte) *decode.Refusal {
	if b.deleted == nil {
		b.deleted = b.key.NewBuilder()
	}
	refusal := b.appendKey(b.deleted, b.Inputs[i].Record, values)
	if refusal == nil {
		b.add(record.Delete, i)
	}
	return refusal
}

// noKey rejects input i if its key is refused. The remedy serves unless the refusal has its own.
func (b *Batch) noKey(i int, refusal *decode.Refusal, what, remedy string) {
	if refusal != nil {
		cause, own := b.discreet(refusal).Parts()
		b.Inputs[i].Refuse(decode.Advise(decode.NoKey, what+": "+cause, cmp.Or(own, remedy)))
	}
}

// discreet returns the refusal of a Kafka key, or a neutral one under `drop`: it may quote a key that repeats a dropped field.
func (b *Batch) discreet(refusal *decode.Refusal) *decode.Refusal {
	if b.Filter.Cuts() && !isDoubtfulKey(refusal) {
		const withheld = "the cause is withheld, as it may quote a dropped field (`ingest check` without `drop` shows it)"
		return &decode.Refusal{Reason: refusal.Reason, Message: withheld}
	}
	return refusal
}

// noteIgnored counts a value that the table does not get.
func (b *Batch) noteIgnored(what string) {
	if b.out.Unknown++; len(b.out.Ignored) < decode.MaxIgnored && !slices.Contains(b.out.Ignored, what) {
		b.out.Ignored = append(b.out.Ignored, what)
	}
}

// redact keeps the dropped fields out of the dead letter of input i. It starts again from the record, since a replay
// needs the whole envelope, and its placeholders for unchanged values.
func (b *Batch) redact(i int) {
	in, whole := &b.Inputs[i], decode.Input{}
	if !b.Filter.Cuts() {
		return
	} else if e := b.event(i); e != nil && e.uncuttable {
		in.Reject.Withheld = true
	} else if err := b.open.Into(&whole, in.Record); err != nil {
		b.keys.Outage = err
	} else {
		b.deadLetters.Redact(in.Reject, &whole)
	}
}

// haltIfStale makes the reject of input i halt the table if going on may leave a row out of date, unless `on_error` says
// to go on. That is so for a change that the source has made, and for any record that names a row.
func (b *Batch) haltIfStale(i int) {
	in, e := &b.Inputs[i], b.event(i)
	if !b.cfg.HaltOnStaleRow || in.Reject.Halts {
		return
	}
	if (e == nil || e.op == 0) && len(in.Record.Key) == 0 {
		values := b.newValues()
		if b.fromRow(in.Value, values) != nil || b.checkKey(in.Record, values) != nil {
			return
		}
	}
	in.Reject.Halts, in.Reject.Cause = true, "is a bad record ("+in.Reject.Reason+"): "+in.Reject.Message
	in.Reject.Remedy = "going on would leave its row out of date, so correct the config or the table and restart ingest; " +
		"or accept that: set `on_error: dead_letter` and replay it later, or"
}
