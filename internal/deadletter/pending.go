package deadletter

import (
	"context"
	"math"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/sink"
)

// Pending is the letters that have no receipt, as of one version of the main table.
type Pending struct {
	queue   *Queue
	main    table.Metadata
	letters table.Metadata // nil if there is no such table
	settled idSet
	doubted idSet
}

// Pending looks at the letters of the table that main describes, which is nil if it is gone.
func (q *Queue) Pending(ctx context.Context, main table.Metadata) (*Pending, error) {
	p := &Pending{queue: q, main: main}
	var err error
	if p.letters, err = loadIfAny(ctx, q.letters); err != nil || p.letters == nil {
		return p, err
	}
	if _, err := ownColumns(TableName(q.main), letterFields(), p.letters.CurrentSchema()); err != nil {
		return nil, err
	}
	p.settled, p.doubted, err = q.settled(ctx, main, p.letters)
	return p, err
}

func (p *Pending) each(ctx context.Context, more []string, visit func(Letter) error) error {
	return eachRow(ctx, p.queue.letters, p.letters, iceberg.AlwaysTrue{}, append(idColumns(), more...), func(r row) error {
		if p.settled.has(r.id()) {
			return nil
		}
		return visit(r.letter())
	})
}

// Each visits the letters, each once even if someone has copied its row.
func (p *Pending) Each(ctx context.Context, visit func(Letter) error) error {
	seen := idSet{}
	return p.each(ctx, []string{timestampColumn, keyColumn, headersColumn, valueColumn, reasonColumn, errorColumn}, func(l Letter) error {
		if seen.has(l.id) {
			return nil
		}
		seen.add(l.id)
		return visit(l)
	})
}

// Count counts the letters.
func (p *Pending) Count(ctx context.Context) (n int64, err error) {
	err = p.each(ctx, nil, func(Letter) error { n++; return nil })
	return n, err
}

// Has returns a test for the records that are among the letters.
func (p *Pending) Has(ctx context.Context) (func(r *kgo.Record, topicID string) bool, error) {
	set := idSet{}
	has := func(r *kgo.Record, topicID string) bool {
		return set.has(id{log{r.Topic, topicID, r.Partition}, r.Offset})
	}
	return has, p.each(ctx, nil, func(l Letter) error { set.add(l.id); return nil })
}

// Places visits the record of each row of the dead-letter table, with or without
// a receipt, that is of a topic as offsets know it.
func (p *Pending) Places(ctx context.Context, offsets checkpoint.Offsets, visit func(topic string, partition int32, offset int64, settled bool) error) error {
	return eachRow(ctx, p.queue.letters, p.letters, iceberg.AlwaysTrue{}, idColumns(), func(r row) error {
		l := r.id()
		if topic, ok := offsets[l.topic]; !ok || !sameTopic(topic.ID, l.topicID) {
			return nil
		}
		return visit(l.topic, l.partition, l.offset, p.settled.has(l))
	})
}

// kafkaColumns returns those of the four columns that name a row's record which the main table has.
func (p *Pending) kafkaColumns() []string {
	return slices.DeleteFunc([]string{partitionColumn, offsetColumn, timestampColumn, topicColumn}, func(name string) bool {
		have, ok := p.main.CurrentSchema().FindFieldByName(name)
		return !ok || !slices.ContainsFunc(letterFields(), func(f iceberg.NestedField) bool { return f.Name == name && f.Type.Equals(have.Type) })
	})
}

// MayBeInTable reports a letter that was replayed, and whose row may or may not have
// outlived a rollback, in a table whose rows do not say which records they came from.
func (p *Pending) MayBeInTable(l Letter) bool {
	return p.doubted.has(l.id) && len(p.kafkaColumns()) < 4
}

// InTable returns a test for letters whose records are rows of the main table,
// going by its Kafka columns if it has them. That finds what no receipt covers:
// a letter that a stale process stored after another had taken its record.
func (p *Pending) InTable(ctx context.Context, main sink.Table) (func(Letter) bool, error) {
	// Rows have no topic ID, so the timestamp tells a topic from an earlier one of its name.
	type place struct {
		id
		millis int64
	}
	names := p.kafkaColumns()
	placeOf := func(l Letter) place {
		return place{id{log{topic: l.topic, partition: l.partition}, l.offset}, l.timestamp.UnixMilli()}
	}
	found, low, high := map[place]bool{}, int64(math.MaxInt64), int64(-1)
	test := func(l Letter) bool { return found[placeOf(l)] }
	if len(names) < 4 {
		return test, nil
	}
	err := p.each(ctx, []string{timestampColumn}, func(l Letter) error {
		found[placeOf(l)], low, high = false, min(low, l.offset), max(high, l.offset)
		return nil
	})
	if err != nil || len(found) == 0 {
		return test, err
	}
	offset := iceberg.Reference(offsetColumn)
	between := iceberg.NewAnd(iceberg.GreaterThanEqual(offset, low), iceberg.LessThanEqual(offset, high))
	return test, eachRow(ctx, main, p.main, between, names, func(r row) error {
		at := placeOf(r.letter())
		if _, wanted := found[at]; wanted {
			found[at] = true
		}
		return nil
	})
}
