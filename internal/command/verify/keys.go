package verify

import (
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"ingest/internal/config"
)

// keyJudge takes the steps of one key after another, log by log and in order within each.
// It keeps a few of them, however long the history is.
type keyJudge struct {
	*audit
	history
}

type history struct {
	key  xxh3.Uint128
	lane lane
	// lanes counts the logs in which something certainly happened to the key.
	lanes int

	rows int
	row  step // the first
	// rival is the step that should have the row, of those in the row's own log.
	rival step
	// kept has the digests that the row should have where its record left values unchanged.
	kept []byte

	// owed is a put that should have a row, and deleted a delete that ends a lane.
	owed, deleted step
	mayBeGone     bool
}

// step is a fact, or none.
type step struct {
	fact
	ok bool
}

// lane is a key's history in one log.
type lane struct {
	log int32
	// first leaves out those that may have come out of turn. All three are certain.
	any, first, last step
	mayBeGone        bool   // by a delete after last
	values           []byte // as last left them; nil if not known
}

func (a *audit) judgeKeys(ctx context.Context) error {
	j := &keyJudge{audit: a}
	err := a.steps.drain(ctx, func(f *fact) {
		if f.key != j.key {
			j.finish()
			j.history = history{key: f.key, lane: lane{log: f.log}}
		} else if f.log != j.lane.log {
			j.endLane()
			j.lane = lane{log: f.log}
		}
		j.take(f)
	})
	if err == nil {
		j.finish()
	}
	return err
}

func deletesKey(f *fact) bool { return f.what == isDelete || f.what == isOldKey }

func (j *keyJudge) take(f *fact) {
	l := &j.lane
	if f.flags&hasRow != 0 {
		if j.rows++; j.rows == 1 {
			j.row = step{*f, true}
		} else {
			j.markPlaced(doubledKey, &j.row.fact)
			j.markPlaced(doubledKey, f)
		}
	}
	switch {
	case f.log == noLog:
	case f.flags&maybe != 0:
		l.mayBeGone, l.values = l.mayBeGone || deletesKey(f), nil
	default:
		j.carry(f)
		l.last, l.mayBeGone = step{*f, true}, false
		if !l.any.ok {
			l.any = l.last
		}
		// Once another engine has deleted a key's row, dedup takes its next record.
		if !l.first.ok && (f.flags&outOfTurn == 0 || f.flags&hasRow != 0) || l.first.flags&edited != 0 && f.flags&hasRow != 0 {
			l.first = l.last
		}
	}
}

// markPlaced passes over another engine's row, which has no offset to name.
func (j *keyJudge) markPlaced(k kind, f *fact) {
	if f.log != noLog {
		j.mark(k, f)
	}
}

// carry follows the values that updates leave unchanged.
func (j *keyJudge) carry(f *fact) {
	l, log := &j.lane, j.logs[f.log]
	before := l.values
	if l.values = nil; f.values == nil {
		return
	}
	l.values = slices.Clone(f.values[:len(j.digest.slots)*digestSize])
	if before != nil && l.last.offset > max(log.truncated, log.maybeTruncated) {
		for i := range j.digest.slots {
			if digestAt(l.values, i) == unchangedDigest {
				setDigest(l.values, i, digestAt(before, i))
			}
		}
	}
	if f.flags&hasRow != 0 {
		j.kept = l.values
	}
}

func (j *keyJudge) endLane() {
	l := &j.lane
	if !l.last.ok {
		j.mayBeGone = j.mayBeGone || l.mayBeGone
		return
	}
	j.lanes++
	winner, log := l.last, j.logs[l.log]
	if j.Mode == config.Dedup {
		if winner = l.first; !winner.ok {
			winner = l.any
		}
	} else if winner.offset < log.truncated {
		winner.what, winner.offset = isDelete, log.truncated
	}
	if j.row.ok && j.row.log == l.log {
		j.rival = winner
	}
	switch {
	case deletesKey(&winner.fact):
		j.deleted, j.mayBeGone = winner, true
	case winner.flags&edited != 0:
		j.mayBeGone = true
	default:
		j.owed, j.mayBeGone = winner, j.mayBeGone || l.mayBeGone || winner.offset < log.maybeTruncated
	}
}

// finish holds the key's history against its row.
func (j *keyJudge) finish() {
	j.endLane()
	switch {
	case j.rows > 1: // they are marked
	case j.rival.ok && deletesKey(&j.rival.fact):
		j.mark(resurrected, &j.row.fact)
	case j.rival.ok && j.rival.flags&hasRow == 0:
		j.mark(stale, &j.row.fact)
		if j.rival.flags&edited == 0 {
			j.lacks(missing, &j.rival.fact, &j.report.Records.Missing)
		}
	case j.Mode == config.Dedup && j.rows == 1: // any log's first record may have won, or another engine's row
	case j.rival.ok && j.lanes > 1:
		j.mark(keyMoved, &j.row.fact)
	case j.rival.ok:
		j.compareKept()
	case !j.owed.ok && j.deleted.ok && j.rows == 1:
		j.mark(resurrected, &j.deleted.fact)
	case !j.owed.ok:
	case j.mayBeGone && j.lanes > 1:
		j.lacks(keyMoved, &j.owed.fact, &j.report.Records.Unaudited)
	case j.mayBeGone && j.rows == 0:
		j.lacks(maybeDeleted, &j.owed.fact, &j.report.Records.Unaudited)
	case j.blind && j.Mode != config.Dedup:
		j.lacks(undecided, &j.owed.fact, &j.report.Records.Unaudited)
	default:
		j.lacks(missing, &j.owed.fact, &j.report.Records.Missing)
	}
}

// lacks counts anew a put without a row, which has passed for superseded so far.
func (j *keyJudge) lacks(k kind, put *fact, count *int64) {
	j.report.Records.Superseded--
	*count++
	j.mark(k, put)
}

// compareKept checks the values that the row's record left unchanged. Its step then has the row's values after its own.
func (j *keyJudge) compareKept() {
	if len(j.row.values) <= len(j.kept) {
		return
	}
	own, stored := j.row.values[:len(j.kept)], j.row.values[len(j.kept):]
	for i, s := range j.digest.slots {
		switch want, have := digestAt(j.kept, i), digestAt(stored, i); {
		case digestAt(own, i) != unchangedDigest || want == have:
		case want == unchangedDigest:
			j.mark(unchangedValue, &j.row.fact, s.name)
		case s.dropped:
			j.mark(earlierConfig, &j.row.fact, s.name)
		case have == nullDigest && s.added:
			j.mark(addedColumn, &j.row.fact, s.name)
		default:
			j.mark(changed, &j.row.fact, s.name)
		}
	}
}
