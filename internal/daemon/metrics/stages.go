package metrics

import "time"

// Activity is something that a pipeline's goroutines spend time on. The state
// of each stage follows from the activities that are under way.
type Activity int

// The activities.
const (
	Fetching        Activity = iota // waiting for records that Kafka is known to have
	Limited                         // held by rate_limit
	AwaitingMemory                  // polling is paused, as the memory budget is full
	AwaitingQueue                   // the assembler's queue of jobs is full
	AwaitingDecoder                 // all decoders are at work
	Decoding
	Assembling
	Overdue // a checkpoint waits for a slot, while its batch goes on growing
	Sealing // a checkpoint waits for a slot, and nothing is assembled meanwhile
	Closing // a checkpoint's files are being finished
	uploading
	Committing
	activities
)

const (
	readStage = iota
	decodeStage
	writeStage
	uploadStage
	commitStage
	stages
)

var stageNames = [stages]string{"read", "decode", "write", "upload", "commit"}

type stageTotals struct {
	busy, idle, blocked float64 // seconds
	records, bytes      int64
}

// spend adds seconds to the totals. The fraction busy counts as busy, and the rest as blocked or idle.
func (s *stageTotals) spend(seconds, busy float64, blocked bool) {
	s.busy += seconds * busy
	if blocked {
		s.blocked += seconds * (1 - busy)
	} else {
		s.idle += seconds * (1 - busy)
	}
}

func (s *stageTotals) pass(records, bytes int64) {
	s.records, s.bytes = s.records+records, s.bytes+bytes
}

// Begin notes that an activity has begun, and returns it for End.
func (t *Table) Begin(a Activity) Activity {
	t.shift(a, 1)
	return a
}

// End notes that an activity has ended.
func (t *Table) End(a Activity) { t.shift(a, -1) }

func (t *Table) shift(a Activity, by int) {
	now := t.lock()
	defer t.mu.Unlock()
	t.advance(now)
	t.doing[a] += by
}

// advance adds the time since its last call to each stage's totals. No activity began or ended in that time.
func (t *Table) advance(now time.Time) {
	seconds := now.Sub(t.totals.at).Seconds()
	t.totals.at = now
	is := func(a Activity) bool { return t.doing[a] > 0 }

	// Only uploads and commits free memory and checkpoint slots. While neither is under way, the earlier stages must
	// be waiting for the Parquet encoder.
	held := is(AwaitingMemory) || is(Overdue) || is(Sealing)
	// Stored files wait for a commit, which may be another member's.
	committing := is(Committing) || len(t.inFlight) > 0 && t.inFlight[0].stored
	downstream := is(uploading) || committing
	writing := is(Assembling) && !is(Sealing) || is(Closing) && !is(uploading) || held && !downstream
	// A full queue holds decoders up only if the assembler is not itself waiting for one.
	queued := is(AwaitingQueue) && (is(Assembling) || is(Sealing))
	paused := is(AwaitingMemory) || is(AwaitingQueue) || is(AwaitingDecoder)

	s := &t.totals.stages
	s[readStage].spend(seconds, oneIf(is(Fetching) && !paused), paused)
	s[decodeStage].spend(seconds, min(1, float64(t.doing[Decoding])/float64(max(1, t.cfg.Writers))), queued || is(AwaitingMemory))
	s[writeStage].spend(seconds, oneIf(writing), held)
	s[uploadStage].spend(seconds, oneIf(is(uploading)), held && committing)
	s[commitStage].spend(seconds, oneIf(is(Committing)), held && committing)
	t.totals.counts[limitedSeconds] += seconds * oneIf(is(Limited))
}

var ratings = [...]string{"OK", "LOW", "HIGH"}

// rate returns the index in ratings of a stage that is blocked for that share of the time.
func rate(blocked float64) int {
	switch {
	case blocked > 0.5:
		return 2
	case blocked > 0.1:
		return 1
	}
	return 0
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
