package verify

import (
	"context"
	"math"
	"slices"

	"ingest/internal/config"
)

// offsetChecker matches each record with its rows and dead letters. It receives the facts sorted by partition and offset.
type offsetChecker struct {
	*audit
	log *log
	// filled says, by slot, that an earlier row of this partition has a value, which proves that the column existed by then.
	filled []bool
	offsetFacts
}

// offsetFacts is what is known about the current offset.
type offsetFacts struct {
	offset           int64
	letters          int
	pending, settled bool
	record, oldKey   fact
	hasRecord        bool
	// row is the record's first row. stray is the last row that has this offset but does not come from the record.
	row, stray   fact
	rows, strays int
	edits        edits
}

func (a *audit) checkOffsets(ctx context.Context) error {
	const every = 4096
	c, checked := &offsetChecker{audit: a}, 0
	err := a.allFacts.drain(ctx, func(f *fact) {
		if checked++; checked%every == 0 {
			a.advance(every)
		}
		if f.log == noLog {
			c.step(*f, hasRow)
			return
		}
		if l := a.logs[f.log]; l != c.log || f.offset != c.offset {
			c.finish()
			if l != c.log && a.Deep {
				c.filled = make([]bool, len(a.digest.slots))
			}
			c.log, c.offsetFacts = l, offsetFacts{offset: f.offset}
		}
		c.take(f)
	})
	if err == nil {
		c.finish()
	}
	return err
}

func (c *offsetChecker) take(f *fact) {
	switch {
	case f.what == isLetter || f.what == isSettledLetter:
		c.pending, c.settled = c.pending || f.what == isLetter, c.settled || f.what == isSettledLetter
		if c.letters++; c.letters > 1 && f.offset >= c.log.requestedFrom {
			c.mark(doubledLetter, f)
		}
	case f.what == isBeforeEdit || f.what == isAfterEdit:
		c.edits = append(c.edits, *f)
	case f.what == isRow && c.hasRecord && (f.millis == c.record.millis || f.millis == noTime):
		if c.rows++; c.rows == 1 {
			c.row = *f
		} else {
			c.mark(doubled, &c.record)
		}
	case f.what == isRow:
		c.takeStray(f)
	case f.offset < c.log.from: // retention overtook the audit
	case f.what == isOldKey:
		c.oldKey = *f
	default:
		c.record, c.hasRecord = *f, true
	}
}

// takeStray checks a row that matches no record that was read.
func (c *offsetChecker) takeStray(row *fact) {
	l := c.log
	// Rows have no topic ID, so the timestamp tells a record from an earlier one at its offset.
	again := c.strays > 0 && c.stray.millis == row.millis
	if c.stray, c.strays = *row, c.strays+1; again {
		c.mark(doubled, row)
		return
	}
	step := *row
	switch beyond := row.offset >= l.next; {
	case row.offset < l.from || row.offset >= l.to && !beyond:
	case beyond && row.offset < l.rewoundFrom:
		c.mark(rewound, row)
	case !beyond && !c.hasRecord && l.mayCompact:
		c.mark(compacted, row)
	case l.replaced || row.offset < l.rewoundFrom || c.predates(row):
		c.mark(earlierLog, row)
		step.log = noLog
	case beyond:
		c.mark(beyondOffsets, row)
	default:
		c.mark(unexpected, row)
	}
	c.step(step, hasRow)
}

// predates reports whether a row is older than all that was read of its topic,
// and an expired snapshot may have followed the topic to a new ID.
func (c *offsetChecker) predates(row *fact) bool {
	if c.log.whole {
		return false
	}
	earliest := int64(math.MaxInt64)
	for _, l := range c.byTopic[c.log.topic] {
		earliest = min(earliest, l.earliest)
	}
	return row.millis != noTime && earliest != math.MaxInt64 && row.millis < earliest
}

// finish counts the current offset's record under one of the outcomes in Records.
func (c *offsetChecker) finish() {
	if !c.hasRecord {
		// In dedup mode, a row that is gone may still be why later records of its key have none.
		if i := slices.IndexFunc(c.edits, func(f fact) bool { return f.hasKey() && c.edits.removed(&f, 0) }); i >= 0 {
			c.step(c.edits[i], edited)
		}
		return
	}
	if c.rows == 0 && len(c.edits) > 0 {
		c.record.values = nil // a later update may have kept values that another engine had set
	}
	r, count := &c.record, &c.report.Records
	bad := r.what == isRejected || r.what == isUnknownSchema
	count.Total++
	switch {
	case c.rows > 0 && c.finishWithRow():
	case c.pending:
		count.DeadLettered++
		c.apply(maybe) // a paused process may have stored the letter after another took the record
	case r.what == isFiltered, bad && c.OnError == config.Skip:
		count.Filtered++
	case r.what != isDelete && c.edits.removed(r, 0):
		c.leaveUnaudited(otherEngineDeleted)
		c.apply(edited)
	case !c.settled && c.edits.removed(r, ofLetter):
		c.leaveUnaudited(otherEngineDeleted)
		c.apply(maybe)
	case c.log.skipped(r.offset):
		count.Unaudited++
		c.apply(maybe)
	case r.what == isRejected && r.flags&halts != 0 && !c.log.whole && !c.settled:
		c.leaveUnaudited(skipped) // by a move that has expired
	case r.flags&late != 0:
		c.leaveUnaudited(maybeLate)
		c.apply(maybe)
	case r.what == isUnknownSchema && c.Keyed():
		c.leaveUnaudited(unknownSchema)
		c.missesUpdates = true
	case bad && c.settled && c.Keyed():
		c.leaveUnaudited(earlierConfig)
	case r.what == isDelete || r.what == isTruncate:
		count.Deletes++
		c.apply(0)
	case r.hasKey():
		count.Superseded++ // unless its key's history says otherwise
		c.apply(0)
	default:
		count.Missing++
		c.mark(missing, r)
	}
}

func (c *offsetChecker) leaveUnaudited(why kind) {
	c.report.Records.Unaudited++
	c.mark(why, &c.record)
}

// finishWithRow is finish for a record that has a row. It reports false if the row cannot have come from the record.
func (c *offsetChecker) finishWithRow() bool {
	r := &c.record
	switch {
	case r.what == isPut && r.key == c.row.key:
		c.report.Records.InTable++
		if r.flags&wider != 0 {
			c.mark(noColumn, r, c.log.lacking...)
		}
		if c.Deep && c.compare() {
			r.values = slices.Concat(r.values, c.row.values)
		}
		c.apply(hasRow)
		return true
	case r.what == isPut && c.edits.wroteKey(&c.row):
		c.leaveUnaudited(otherEngineUpdated)
		c.apply(edited)
		c.row.log = noLog // it is no step in the history of its new key
	case r.what == isUnknownSchema:
		c.leaveUnaudited(unknownSchema)
	case r.what == isRejected || r.what == isFiltered || r.flags&unmatched != 0:
		c.leaveUnaudited(earlierConfig)
	default:
		c.mark(unexpected, r)
		c.step(c.row, hasRow)
		return false
	}
	c.step(c.row, hasRow)
	return true
}

// compare marks the values in which the row differs from its record. It reports whether the record leaves some values
// unchanged.
func (c *offsetChecker) compare() (partly bool) {
	for i, s := range c.digest.slots {
		want, have := digestAt(c.record.values, i), digestAt(c.row.values, i)
		switch {
		case want == have:
		case c.edits.wroteValue(i, have):
			c.mark(otherEngineUpdated, &c.record, s.name)
			setDigest(c.record.values, i, have)
			continue // it says nothing of when the column was added
		case want == unchangedDigest:
			partly = true
		case s.dropped, have == nullDigest && c.settled: // a letter lacks the fields that were dropped then
			c.mark(earlierConfig, &c.record, s.name)
		case have == nullDigest && s.added && !c.filled[i]:
			c.mark(addedColumn, &c.record, s.name)
		default:
			c.mark(changed, &c.record, s.name)
		}
		// A replayed row is newer than its offset says.
		c.filled[i] = c.filled[i] || have != nullDigest && c.letters == 0
	}
	return partly
}

// apply adds the record to the histories of its keys.
func (c *offsetChecker) apply(how flags) {
	l, r := c.log, &c.record
	if c.settled || r.offset < l.rewoundFrom {
		how |= outOfOrder
	}
	switch {
	case r.what != isTruncate:
		c.step(c.oldKey, how&^hasRow)
		c.step(*r, how)
	case how&maybe == 0 && len(c.logs) == 1:
		l.truncated = r.offset
	default: // a truncate halts a table that has several partitions, but the others may have been added later
		l.maybeTruncated = r.offset
	}
}

func (c *offsetChecker) step(f fact, how flags) {
	if !f.hasKey() {
		return
	}
	if f.flags = how; !c.Mirrors() || f.what != isPut {
		f.values = nil
	}
	_ = c.steps.add(f) // drain returns the error
}
