package replay

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/table/deadletter"
)

// In a table with keys, a dead letter may be replayed only if no later record has changed its key. Otherwise the
// replay would overwrite newer data. Either of two things proves that it is safe:
//
// 1. The Kafka columns of the key's row show an earlier offset in the dead letter's partition. Any later put, delete
// or truncate would have removed that row.
//
// 2. Kafka still has the dead letter's record, and no record between it and the table's offset has the same key. Log
// compaction cannot have hidden such a record, as it would have removed the dead letter's record first.
//
// The check is made against one snapshot, and repeated for each parent snapshot that the commit tries (see confirm).
// The commit itself rules out a rollback, a rewind and another replay.

type verdict uint8

const (
	undecided verdict = iota
	apply
	superseded
	duplicate
	held
)

// holdReason says why a dead letter is not replayed although it now decodes.
type holdReason struct{ reason, text string }

const resendAdvice = "; if it is still the latest, send the record again, and either way delete the letter from the dead-letter table"

var (
	orderUnknown = holdReason{"order_unknown", "Kafka no longer has all that followed this record, " +
		"and the table does not show if any of that changed its key" + resendAdvice}
	otherTopic = holdReason{"topic_replaced", "its topic has been made anew, " +
		"so it has no place in the order of the table's records" + resendAdvice}
	otherLog = holdReason{"key_moved", "its key also has a record that may be later, " +
		"in another Kafka partition" + resendAdvice}
	newerRow    = holdReason{"row_may_be_newer", "its key's row has a higher offset, but no such record is in Kafka" + resendAdvice}
	laterUnread = holdReason{"later_unreadable", "a later record with its Kafka key is no dead letter, " +
		"yet this config rejects it; replay with a config that takes both"}
	isTruncate = holdReason{"truncate", "a truncate is not replayed; " +
		"to apply it, go back to its offset with `ingest offsets set`"}
	valuesNeeded = holdReason{"values_needed", "later changes have replaced it, but left large values unchanged that the table may lack; " +
		"have the source send the whole row, as an incremental snapshot does, and replay again"}
	halfSuperseded = holdReason{"half_superseded", "it changes a row's key, and later records have changed just one of the two keys; " +
		"have the source send both rows again, and delete the letter"}
	waitsForLetter = holdReason{"earlier_letter", "it leaves values unchanged " +
		"that an earlier letter of its key may hold; replay or delete that one first"}
)

// candidate is a change that a dead letter would make to one key, with what is known about that key.
type candidate struct {
	letter deadletter.Letter
	record *record.Record
	effect

	verdict    verdict
	holdReason *holdReason
	row        origin
	keyHistory
}

func (c *candidate) hold(why holdReason) { c.verdict, c.holdReason = held, &why }

// origin identifies the record that a key's row came from. known is false if the row's Kafka columns do not say.
type origin struct {
	exists, known  bool
	topic          string
	partition      int32
	offset, millis int64
}

// orderCheck decides which candidates of one step may be applied. The candidates are sorted as by inOrder.
type orderCheck struct {
	*pass
	candidates []*candidate
	offsets    checkpoint.Offsets // of the snapshot that the verdicts hold for
	// watched are the candidates that were approved by reading Kafka. confirm checks them against the records committed since.
	watched        []*candidate
	pendingLetters pendingLetters
}

func (t *orderCheck) decide(ctx context.Context) (err error) {
	if t.offsets, err = committer.Recover(t.writer.Committer.Metadata()); err != nil {
		return err
	}
	rows, err := t.origins(ctx)
	if err != nil {
		return err
	}
	var unsure []*candidate
	taken := map[string]bool{}
	for i, c := range t.candidates {
		c.row = rows[i]
		switch {
		case c.letter.Ahead(t.offsets):
			return fmt.Errorf("%w: it has gone back", checkpoint.ErrStale)
		case t.KeepsLast():
			t.decideByRow(c)
		case c.row.exists || taken[c.key]:
			c.verdict = duplicate
		default:
			c.verdict, taken[c.key] = apply, true
		}
		// A superseded put needs its history too: the updates after it may have left values unchanged that only it has.
		if c.verdict == undecided || c.verdict == superseded && c.op == record.Put {
			unsure = append(unsure, c)
		}
	}
	if err := t.readSince(ctx, unsure); err != nil {
		return err
	}
	for _, c := range unsure {
		if c.decideByHistory(); c.verdict == apply {
			t.watched = append(t.watched, c)
		}
	}
	return nil
}

func (t *orderCheck) decideByRow(c *candidate) {
	r, row := c.record, c.row
	id, millis := t.offsets[r.Topic].ID, r.Timestamp.UnixMilli()
	// A row has no topic ID. If its time is at odds with its offset, it may be an earlier topic's.
	sameLog := row.known && row.topic == r.Topic && row.partition == r.Partition
	switch {
	case c.op == record.Truncate:
		c.hold(isTruncate)
	case id != c.letter.TopicID() && id != "" && c.letter.TopicID() != "":
		c.hold(otherTopic)
	case c.op == record.Delete && !row.exists:
		c.verdict = apply // it can only delete a row that an earlier dead letter adds
	case sameLog && row.offset < r.Offset && row.millis <= millis:
		c.verdict = apply
	case sameLog && row.offset >= r.Offset && row.millis >= millis:
		c.verdict = superseded
	case sameLog && row.offset >= r.Offset:
		c.holdReason = &newerRow
	case !sameLog && row.known && row.millis >= millis:
		c.holdReason = &otherLog
	}
}

func (c *candidate) decideByHistory() {
	switch {
	case c.op == record.Put && slices.ContainsFunc(c.neverSet, func(id int) bool { return !slices.Contains(c.unchanged, id) }):
		c.hold(valuesNeeded)
	case c.touched || c.verdict == superseded:
		c.verdict = superseded
	case c.holdReason != nil:
		c.verdict = held
	case !c.inKafka:
		c.hold(orderUnknown)
	default:
		c.verdict = apply
	}
}

// confirm returns checkpoint.ErrStale unless the verdicts still hold for the committer's current snapshot.
func (t *orderCheck) confirm(ctx context.Context) error {
	stale := fmt.Errorf("%w: a letter's key has changed meanwhile", checkpoint.ErrStale)
	rows, err := t.origins(ctx)
	if err != nil {
		return err
	}
	for i, c := range t.candidates {
		if (c.verdict == apply || c.verdict == duplicate) && rows[i] != c.row {
			return stale
		}
	}
	now, err := committer.Recover(t.writer.Committer.Metadata())
	if err != nil {
		return err
	}
	complete, err := t.read(ctx, t.watched, t.offsets, now)
	if err != nil {
		return err
	}
	overtaken := func(c *candidate) bool { return c.verdict == apply && (c.touched || c.holdReason != nil) }
	if !complete || slices.ContainsFunc(t.watched, overtaken) {
		return stale
	}
	t.offsets = now
	return nil
}

// origins looks up the row of each candidate's key.
func (t *orderCheck) origins(ctx context.Context) ([]origin, error) {
	schema := t.writer.Committer.Metadata().CurrentSchema()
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
		if ids, err = t.writer.Format.Key(schema); err != nil {
			return nil, err
		}
	}
	var names []string
	for _, c := range t.candidates {
		if c.op != record.Truncate {
			names = append(names, c.key)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	found := make(map[string]origin, len(names))
	err := t.writer.Index.Read(ctx, t.writer.Committer, names, ids, func(i int, rows arrow.RecordBatch, row int) error {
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
	origins := make([]origin, len(t.candidates))
	for i, c := range t.candidates {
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
