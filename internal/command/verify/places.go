package verify

import (
	"context"
	"math"
	"slices"

	"ingest/internal/config"
)

// placeJudge takes the facts of one offset after another.
type placeJudge struct {
	*audit
	log *log
	// filled says, by slot, that an earlier row of the log has a value, so the column was there by then.
	filled []bool
	place
}

// place is what is known of one offset.
type place struct {
	offset           int64
	letters          int
	pending, settled bool
	record, oldKey   fact
	hasRecord        bool
	// row is the record's first, and stray the last row that is not the record's.
	row, stray   fact
	rows, strays int
	edits        edits
}

func (a *audit) judgePlaces(ctx context.Context) error {
	const every = 4096
	j, judged := &placeJudge{audit: a}, 0
	err := a.places.drain(ctx, func(f *fact) {
		if judged++; judged%every == 0 {
			a.advance(every)
		}
		if f.log == noLog {
			j.step(*f, hasRow)
			return
		}
		if l := a.logs[f.log]; l != j.log || f.offset != j.offset {
			j.finish()
			if l != j.log && a.Deep {
				j.filled = make([]bool, len(a.digest.slots))
			}
			j.log, j.place = l, place{offset: f.offset}
		}
		j.take(f)
	})
	if err == nil {
		j.finish()
	}
	return err
}

func (j *placeJudge) take(f *fact) {
	switch {
	case f.what == isLetter || f.what == isSettledLetter:
		j.pending, j.settled = j.pending || f.what == isLetter, j.settled || f.what == isSettledLetter
		if j.letters++; j.letters > 1 && f.offset >= j.log.asked {
			j.mark(doubledLetter, f)
		}
	case f.what == isBeforeEdit || f.what == isAfterEdit:
		j.edits = append(j.edits, *f)
	case f.what == isRow && j.hasRecord && (f.millis == j.record.millis || f.millis == noTime):
		if j.rows++; j.rows == 1 {
			j.row = *f
		} else {
			j.mark(doubled, &j.record)
		}
	case f.what == isRow:
		j.takeStray(f)
	case f.offset < j.log.from: // retention overtook the audit
	case f.what == isOldKey:
		j.oldKey = *f
	default:
		j.record, j.hasRecord = *f, true
	}
}

// takeStray judges a row whose record was not read.
func (j *placeJudge) takeStray(row *fact) {
	l := j.log
	// Rows have no topic ID, so the timestamp tells a record from an earlier one at its offset.
	again := j.strays > 0 && j.stray.millis == row.millis
	if j.stray, j.strays = *row, j.strays+1; again {
		j.mark(doubled, row)
		return
	}
	step := *row
	switch beyond := row.offset >= l.next; {
	case row.offset < l.from || row.offset >= l.to && !beyond:
	case beyond && row.offset < l.rewoundFrom:
		j.mark(rewound, row)
	case !beyond && !j.hasRecord && l.mayCompact:
		j.mark(compacted, row)
	case l.replaced || row.offset < l.rewoundFrom || j.predates(row):
		j.mark(earlierLog, row)
		step.log = noLog
	case beyond:
		j.mark(beyondOffsets, row)
	default:
		j.mark(unexpected, row)
	}
	j.step(step, hasRow)
}

// predates reports whether a row is older than all that was read of its topic,
// and an expired snapshot may have followed the topic to a new ID.
func (j *placeJudge) predates(row *fact) bool {
	if j.log.whole {
		return false
	}
	earliest := int64(math.MaxInt64)
	for _, l := range j.byTopic[j.log.topic] {
		earliest = min(earliest, l.earliest)
	}
	return row.millis != noTime && earliest != math.MaxInt64 && row.millis < earliest
}

// finish accounts for the place's record.
func (j *placeJudge) finish() {
	if !j.hasRecord {
		// In dedup mode, a row that is gone may still be why later records of its key have none.
		if i := slices.IndexFunc(j.edits, func(f fact) bool { return f.hasKey() && j.edits.removed(&f, 0) }); i >= 0 {
			j.step(j.edits[i], edited)
		}
		return
	}
	if j.rows == 0 && len(j.edits) > 0 {
		j.record.values = nil // a later update may have kept values that another engine had set
	}
	r, count := &j.record, &j.report.Records
	bad := r.what == isRejected || r.what == isUnknownSchema
	count.Total++
	switch {
	case j.rows > 0 && j.finishWithRow():
	case j.pending:
		count.DeadLettered++
		j.apply(maybe) // a paused process may have stored the letter after another took the record
	case r.what == isFiltered, bad && j.OnError == config.Skip:
		count.Filtered++
	case r.what != isDelete && j.edits.removed(r, 0):
		j.leave(otherEngineDeleted)
		j.apply(edited)
	case !j.settled && j.edits.removed(r, ofLetter):
		j.leave(otherEngineDeleted)
		j.apply(maybe)
	case j.log.skipped(r.offset):
		count.Unaudited++
		j.apply(maybe)
	case r.what == isRejected && r.flags&halts != 0 && !j.log.whole && !j.settled:
		j.leave(skipped) // by a move that has expired
	case r.flags&late != 0:
		j.leave(maybeLate)
		j.apply(maybe)
	case r.what == isUnknownSchema && j.Keyed():
		j.leave(unknownSchema)
		j.blind = true
	case bad && j.settled && j.Keyed():
		j.leave(earlierConfig)
	case r.what == isDelete || r.what == isTruncate:
		count.Deletes++
		j.apply(0)
	case r.hasKey():
		count.Superseded++ // unless its key's history says otherwise
		j.apply(0)
	default:
		count.Missing++
		j.mark(missing, r)
	}
}

func (j *placeJudge) leave(why kind) {
	j.report.Records.Unaudited++
	j.mark(why, &j.record)
}

// finishWithRow reports false if the row cannot be the record's.
func (j *placeJudge) finishWithRow() bool {
	r := &j.record
	switch {
	case r.what == isPut && r.key == j.row.key:
		j.report.Records.InTable++
		if r.flags&wider != 0 {
			j.mark(noColumn, r, j.log.lacking...)
		}
		if j.Deep && j.compare() {
			r.values = slices.Concat(r.values, j.row.values)
		}
		j.apply(hasRow)
		return true
	case r.what == isPut && j.edits.wroteKey(&j.row):
		j.leave(otherEngineUpdated)
		j.apply(edited)
		j.row.log = noLog // it is no step in the history of its new key
	case r.what == isUnknownSchema:
		j.leave(unknownSchema)
	case r.what == isRejected || r.what == isFiltered || r.flags&unmatched != 0:
		j.leave(earlierConfig)
	default:
		j.mark(unexpected, r)
		j.step(j.row, hasRow)
		return false
	}
	j.step(j.row, hasRow)
	return true
}

// compare marks the row's values that are not its record's. It reports whether the record leaves some unchanged.
func (j *placeJudge) compare() (partly bool) {
	for i, s := range j.digest.slots {
		want, have := digestAt(j.record.values, i), digestAt(j.row.values, i)
		switch {
		case want == have:
		case j.edits.wroteValue(i, have):
			j.mark(otherEngineUpdated, &j.record, s.name)
			setDigest(j.record.values, i, have)
			continue // it says nothing of when the column was added
		case want == unchangedDigest:
			partly = true
		case s.dropped, have == nullDigest && j.settled: // a letter lacks the fields that were dropped then
			j.mark(earlierConfig, &j.record, s.name)
		case have == nullDigest && s.added && !j.filled[i]:
			j.mark(addedColumn, &j.record, s.name)
		default:
			j.mark(changed, &j.record, s.name)
		}
		// A replayed row is newer than its offset says.
		j.filled[i] = j.filled[i] || have != nullDigest && j.letters == 0
	}
	return partly
}

// apply adds the record to the histories of its keys.
func (j *placeJudge) apply(how flags) {
	l, r := j.log, &j.record
	if j.settled || r.offset < l.rewoundFrom {
		how |= outOfTurn
	}
	switch {
	case r.what != isTruncate:
		j.step(j.oldKey, how&^hasRow)
		j.step(*r, how)
	case how&maybe == 0 && len(j.logs) == 1:
		l.truncated = r.offset
	default: // beside other partitions it halts the table, but those may have come later
		l.maybeTruncated = r.offset
	}
}

func (j *placeJudge) step(f fact, how flags) {
	if !f.hasKey() {
		return
	}
	if f.flags = how; j.Mode != config.Debezium || f.what != isPut {
		f.values = nil
	}
	_ = j.steps.add(f) // drain returns the error
}
