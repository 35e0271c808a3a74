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
	p.settled, err = q.settled(ctx, main, p.letters)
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

// InTable returns a test for letters whose records are rows of the main table,
// going by its Kafka columns if it has them. That finds what no receipt covers:
// a letter that a stale process stored after another had taken its record.
func (p *Pending) InTable(ctx context.Context, main sink.Table) (func(Letter) bool, error) {
	// Rows have no topic ID, so the timestamp tells a topic from an earlier one of its name.
	type place struct {
		id
		millis int64
	}
	names := []string{partitionColumn, offsetColumn, timestampColumn, topicColumn}
	names = slices.DeleteFunc(names, func(name string) bool {
		have, ok := p.main.CurrentSchema().FindFieldByName(name)
		return !ok || !slices.ContainsFunc(letterFields(), func(f iceberg.NestedField) bool { return f.Name == name && f.Type.Equals(have.Type) })
	})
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

// Ahead reports whether a table at offsets has yet to read the letter's record,
// as after a crash, a rollback or a rewind.
func (l Letter) Ahead(offsets checkpoint.Offsets) bool {
	topic, ok := offsets[l.topic]
	return !ok || sameTopic(topic.ID, l.topicID) && l.offset >= topic.Next(l.partition)
}

func sameTopic(a, b string) bool { return a == b || a == "" || b == "" }

// Ahead is letters whose records the main table has yet to read, in the order of their offsets.
type Ahead map[log][]int64

// Ahead finds the letters that lie ahead of offsets. There usually are none.
func (q *Queue) Ahead(ctx context.Context, offsets checkpoint.Offsets) (Ahead, error) {
	ctx, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	meta, err := loadIfAny(ctx, q.letters)
	if err != nil || meta == nil {
		return nil, err
	}
	if _, foreign := ownColumns("", letterFields(), meta.CurrentSchema()); foreign != nil {
		return nil, nil // it has no letters, and the first one will report it
	}
	// A partition without a position makes lowest negative, or else has a number past the others.
	var filter iceberg.BooleanExpression = iceberg.AlwaysFalse{}
	partition, offset := iceberg.Reference(partitionColumn), iceberg.Reference(offsetColumn)
	for name, topic := range offsets {
		lowest := int64(math.MaxInt64)
		for p := range int32(len(topic.Positions)) {
			lowest = min(lowest, topic.Next(p))
		}
		filter = iceberg.NewOr(filter, iceberg.NewAnd(iceberg.EqualTo(iceberg.Reference(topicColumn), name),
			iceberg.NewOr(iceberg.GreaterThanEqual(offset, lowest), iceberg.GreaterThanEqual(partition, int32(len(topic.Positions))))))
	}
	ahead := Ahead{}
	err = eachRow(ctx, q.letters, meta, filter, idColumns(), func(r row) error {
		if l := (Letter{id: r.id()}); l.Ahead(offsets) {
			ahead[l.log] = append(ahead[l.log], l.offset)
		}
		return nil
	})
	for _, offsets := range ahead {
		slices.Sort(offsets)
	}
	return ahead, err
}

// Skipped is bad records that got no letter.
type Skipped map[log][]int64

// Add notes a record, and returns about how much memory that takes.
func (s Skipped) Add(r *kgo.Record) int64 {
	at := log{topic: r.Topic, partition: r.Partition}
	s[at] = append(s[at], r.Offset)
	return 8
}

// Taken returns receipts for the letters that batches cover and did not reject or skip again.
func (a Ahead) Taken(batches []checkpoint.Batch, rejected []Letter, skipped []Skipped) (receipts []Receipt) {
	if len(a) == 0 {
		return nil
	}
	again := idSet{}
	for _, l := range rejected {
		again.add(id{log{topic: l.topic, partition: l.partition}, l.offset})
	}
	for _, s := range skipped {
		for at, offsets := range s {
			for _, offset := range offsets {
				again.add(id{at, offset})
			}
		}
	}
	for _, b := range batches {
		for _, r := range b.Ranges {
			for at, offsets := range a {
				if at.topic != r.Topic || at.partition != r.Partition || !sameTopic(at.topicID, r.TopicID) {
					continue
				}
				from, _ := slices.BinarySearch(offsets, r.Base)
				to, _ := slices.BinarySearch(offsets, r.End.Next)
				for _, offset := range offsets[from:to] {
					if !again.has(id{log{topic: at.topic, partition: at.partition}, offset}) {
						receipts = append(receipts, Receipt{id{at, offset}, ReadAgain})
					}
				}
			}
		}
	}
	return receipts
}
