package envelope

import (
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
	"ingest/internal/record/kafkakey"
)

// errKeyNotComputed quotes nothing, so it cannot reveal a hidden field.
var errKeyNotComputed = decode.Advise(decode.NoKey,
	"the table's key is computed under `columns`, and that cannot be done from the fields of the Kafka key",
	"have the producer send a Kafka key that names all the fields that the expression reads, or compute it from `_kafka_key`")

// computedValue is what a computed column gives for one image, as JSON.
type computedValue struct {
	known bool
	text  []byte // nil if it gives no key
}

// fromComputed computes, from an image of input i, those key columns that are under `columns`.
func (b *Batch) fromComputed(im image, i int, values [][]byte) {
	for k := range b.key.Computed {
		b.computeKey(k, im, i, values)
	}
}

func (b *Batch) computeKey(k int, im image, i int, values [][]byte) {
	c := &b.key.Computed[k]
	if c.Column.Kind != decode.Struct && values[c.Column.KeyIndex()] != nil {
		return
	}
	if b.computed == nil {
		b.computed = make([][images][]computedValue, len(b.key.Computed))
	}
	all := &b.computed[k][im]
	if *all == nil {
		*all = make([]computedValue, len(b.Inputs))
	}
	if !(*all)[i].known { // expressions are quick only on many rows at once
		b.computeAll(c, im, *all, b.inputsWhere(i, func(j int) bool { return j == i || !(*all)[j].known && b.likelyNeeds(im, j) }))
	}
	if text := (*all)[i].text; c.Column.Kind == decode.Struct {
		kafkakey.PickFields(c.Column, text, values)
	} else {
		values[c.Column.KeyIndex()] = text
	}
}

// likelyNeeds reports whether the key of input i is going to be computed from that image.
func (b *Batch) likelyNeeds(im image, i int) bool {
	in, e := &b.Inputs[i], b.event(i)
	hasBefore := e != nil && e.before.Payload != nil
	switch im {
	case ownImage:
		return b.Computed != nil && (in.Filtered || hasBefore && e.op == opUpdate)
	case beforeImage:
		return hasBefore
	}
	return im == keyImage && (e != nil || !in.Pending() || in.IsNull())
}

// computeAll takes the same steps as a row does, so that a delete's key is the very one that was stored.
func (b *Batch) computeAll(c *decode.ComputedKey, im image, all []computedValue, inputs []int) {
	rows := b.imagesOf(im, inputs)
	if c.ReadsFields && !im.isPartial() {
		for k, i := range inputs {
			rows.Inputs[k].NoRow = b.rowIn(im, i).Payload == nil
		}
	}
	b.Expressions.Compute(rows, c.Index, im.isPartial())
	defer rows.Computed.Release()
	result := c.Decoder.Decode(json.WithoutFields(rows))
	defer result.Release()
	for k, reject := range result.Rejects {
		rows.Inputs[reject.Index].Reject = &result.Rejects[k]
	}
	var objects [][]byte
	if result.Rows != nil {
		objects = decode.RowsAsJSON(result.Rows)
	}
	for k, i := range inputs {
		if all[i].known = true; rows.Inputs[k].Pending() {
			json.Members(objects[0], func(_, value []byte) { all[i].text = value })
			objects = objects[1:]
		}
	}
}

// fromKafkaOnly computes the key columns whose expressions read only Kafka columns and headers. Any image gives those.
func (b *Batch) fromKafkaOnly(i int, values [][]byte) {
	for k, c := range b.key.Computed {
		if !c.ReadsFields {
			b.computeKey(k, keyImage, i, values)
		}
	}
}

// lacksComputed reports whether a key column has no value yet, and needs more than one field's value to get it.
func (b *Batch) lacksComputed(values [][]byte, renames bool) bool {
	for _, c := range b.key.Computed {
		if c.ReadsFields && c.Column.Kind != decode.Struct && values[c.Column.KeyIndex()] == nil && (renames || !c.Renames) {
			return true
		}
	}
	return false
}

// keyReads reports whether the table's key depends on a top-level field of a row.
func (b *Batch) keyReads(field []byte) bool {
	for _, c := range b.key.Computed {
		if b.Expressions.ReadByColumn(c.Index).Among([]string{string(field)}) > 0 {
			return true
		}
	}
	column := b.key.Column(field)
	return column != nil && column.Keyed() && !column.Computed()
}
