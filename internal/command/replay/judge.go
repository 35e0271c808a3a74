package replay

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/record/decode"
	"ingest/internal/table/deadletter"
)

// A letter may change its key only if nothing later has. There are two proofs.
//
// The key's row, by its Kafka columns, is from earlier in the letter's partition:
// any later put, delete or truncate would have removed it. Or else Kafka still
// has the letter's record, and none between that and the table's position has its
// key. Compaction cannot have hidden one, as it would have removed the letter's first.
//
// The proofs are made for one snapshot, and extended to each parent that the commit
// tries. The commit itself rules out a rollback, a rewind and another replay.

type verdict uint8

const (
	open verdict = iota
	apply
	superseded
	duplicate
	held
)

// doubt is why a good letter stays.
type doubt struct{ reason, text string }

const giveUp = "; if it is still the latest, send the record again, and either way delete the letter from the dead-letter table"

var (
	orderUnknown = doubt{"order_unknown", "Kafka no longer has all that followed this record, and the table does not show if any of that changed its key" + giveUp}
	otherTopic   = doubt{"topic_replaced", "its topic has been made anew, so it has no place in the order of the table's records" + giveUp}
	otherLog     = doubt{"key_moved", "its key also has a record that may be later, in another Kafka partition" + giveUp}
	newerRow     = doubt{"row_may_be_newer", "its key's row has a higher offset, but no such record is in Kafka" + giveUp}
	laterUnread  = doubt{"later_unreadable", "a later record with its Kafka key is no dead letter, yet this config rejects it; replay with a config that takes both"}
	isTruncate   = doubt{"truncate", "a truncate is not replayed; to apply it, go back to its offset with `ingest offsets set`"}
	valuesNeeded = doubt{"values_needed", "later changes have replaced it, but left large values unchanged that the table may lack; " +
		"have the source send the whole row, as an incremental snapshot does, and replay again"}
	halfSuperseded = doubt{"half_superseded", "it changes a row's key, and later records have changed just one of the two keys; have the source send both rows again, and delete the letter"}
	waitsForLetter = doubt{"earlier_letter", "it leaves values unchanged that an earlier letter of its key may hold; replay or delete that one first"}
)

// claim is an effect of a letter that is good now, with what is known of its key.
type claim struct {
	letter deadletter.Letter
	record *kgo.Record
	effect

	verdict verdict
	doubt   *doubt
	row     origin
	history
}

func (c *claim) hold(why doubt) { c.verdict, c.doubt = held, &why }

// origin is the record that a key's row came from.
type origin struct {
	exists, known  bool
	topic          string
	partition      int32
	offset, millis int64
}

// trial judges the claims of one step, which are in order.
type trial struct {
	*pass
	claims  []*claim
	offsets checkpoint.Offsets // of the snapshot that the verdicts hold for
	// watched are the claims that Kafka has cleared, and may yet speak against.
	watched []*claim
	waiting waiting
}

func (t *trial) judge(ctx context.Context) (err error) {
	if t.offsets, err = committer.Recover(t.committer.Metadata()); err != nil {
		return err
	}
	rows, err := t.origins(ctx)
	if err != nil {
		return err
	}
	var unsure []*claim
	taken := map[string]bool{}
	for i, c := range t.claims {
		c.row = rows[i]
		switch {
		case c.letter.Ahead(t.offsets):
			return fmt.Errorf("%w: it has gone back", checkpoint.ErrStale)
		case t.Mode != config.Dedup:
			t.judgeByRow(c)
		case c.row.exists || taken[c.key]:
			c.verdict = duplicate
		default:
			c.verdict, taken[c.key] = apply, true
		}
		// What has replaced a change may have counted on its values.
		if c.verdict == open || c.verdict == superseded && c.op == decode.Put {
			unsure = append(unsure, c)
		}
	}
	if err := t.readSince(ctx, unsure); err != nil {
		return err
	}
	for _, c := range unsure {
		if c.judgeByHistory(); c.verdict == apply {
			t.watched = append(t.watched, c)
		}
	}
	return nil
}

func (t *trial) judgeByRow(c *claim) {
	r, row := c.record, c.row
	id, millis := t.offsets[r.Topic].ID, r.Timestamp.UnixMilli()
	// A row has no topic ID. If its time is at odds with its offset, it may be an earlier topic's.
	sameLog := row.known && row.topic == r.Topic && row.partition == r.Partition
	switch {
	case c.op == decode.Truncate:
		c.hold(isTruncate)
	case id != c.letter.TopicID() && id != "" && c.letter.TopicID() != "":
		c.hold(otherTopic)
	case c.op == decode.Delete && !row.exists:
		c.verdict = apply // at most to what an earlier letter brings
	case sameLog && row.offset < r.Offset && row.millis <= millis:
		c.verdict = apply
	case sameLog && row.offset >= r.Offset && row.millis >= millis:
		c.verdict = superseded
	case sameLog && row.offset >= r.Offset:
		c.doubt = &newerRow
	case !sameLog && row.known && row.millis >= millis:
		c.doubt = &otherLog
	}
}

func (c *claim) judgeByHistory() {
	switch {
	case c.op == decode.Put && slices.ContainsFunc(c.neverSet, func(id int) bool { return !slices.Contains(c.unchanged, id) }):
		c.hold(valuesNeeded)
	case c.touched || c.verdict == superseded:
		c.verdict = superseded
	case c.doubt != nil:
		c.verdict = held
	case !c.inKafka:
		c.hold(orderUnknown)
	default:
		c.verdict = apply
	}
}

// confirm returns checkpoint.ErrStale unless the verdicts hold for the committer's snapshot too.
func (t *trial) confirm(ctx context.Context) error {
	stale := fmt.Errorf("%w: a letter's key has changed meanwhile", checkpoint.ErrStale)
	rows, err := t.origins(ctx)
	if err != nil {
		return err
	}
	for i, c := range t.claims {
		if (c.verdict == apply || c.verdict == duplicate) && rows[i] != c.row {
			return stale
		}
	}
	now, err := committer.Recover(t.committer.Metadata())
	if err != nil {
		return err
	}
	complete, err := t.read(ctx, t.watched, t.offsets, now)
	if err != nil {
		return err
	}
	if !complete || slices.ContainsFunc(t.watched, func(c *claim) bool { return c.verdict == apply && (c.touched || c.doubt != nil) }) {
		return stale
	}
	t.offsets = now
	return nil
}

// origins looks up the row of each claim's key.
func (t *trial) origins(ctx context.Context) ([]origin, error) {
	schema := t.committer.Metadata().CurrentSchema()
	var ids []int
	for _, name := range []string{"topic", "partition", "offset", "timestamp"} {
		want, _ := decode.KafkaField(name)
		if have, ok := schema.FindFieldByName(want.Name); ok && have.Type.Equals(want.Type) {
			ids = append(ids, have.ID)
		}
	}
	known := len(ids) == 4
	if !known {
		var err error
		if ids, err = t.format.Key(schema); err != nil {
			return nil, err
		}
	}
	var names []string
	for _, c := range t.claims {
		if c.op != decode.Truncate {
			names = append(names, c.key)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	found := make(map[string]origin, len(names))
	err := t.index.Read(ctx, t.committer, names, ids, func(i int, rows arrow.RecordBatch, row int) error {
		o := origin{exists: true}
		if known {
			o = originOf(rows, row)
		}
		if other, twice := found[names[i]]; twice && other != o { // another engine has added one
			o = origin{exists: true}
		}
		found[names[i]] = o
		return nil
	})
	origins := make([]origin, len(t.claims))
	for i, c := range t.claims {
		origins[i] = found[c.key]
	}
	return origins, err
}

func originOf(rows arrow.RecordBatch, row int) origin {
	o := origin{exists: true, known: true}
	for _, column := range rows.Columns() {
		if column.IsNull(row) {
			return origin{exists: true}
		}
		switch column := column.(type) {
		case *array.Int32:
			o.partition = column.Value(row)
		case *array.Int64:
			o.offset = column.Value(row)
		case *array.Timestamp:
			o.millis = column.Value(row).ToTime(arrow.Microsecond).UnixMilli()
		case array.StringLike:
			o.topic = strings.Clone(column.Value(row))
		}
	}
	return o
}
