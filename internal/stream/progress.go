package stream

import (
	"slices"
	"sync"

	"ingest/internal/record/decode"
)

// State is what a table is doing.
type State string

// The states of a table.
const (
	Starting State = "starting"
	Waiting  State = "waiting"  // for a first record to create the table from
	Indexing State = "indexing" // reading the table's keys
	Running  State = "running"
	Retrying State = "retrying"
	Halted   State = "halted"
	Stopped  State = "stopped"
)

// Progress is a table's state, and what this process has committed to it.
type Progress struct {
	Table string `json:"table"`
	State State  `json:"state"`
	Error string `json:"error,omitempty"`

	Rows        int64 `json:"rows"`
	DeadLetters int64 `json:"dead_letters"`
	Skipped     int64 `json:"skipped"`
	Filtered    int64 `json:"filtered"` // records that `where` left out
	Files       int64 `json:"files"`
	Bytes       int64 `json:"bytes"`
	Snapshots   int64 `json:"snapshots"`

	// For tables with keys, in order: records that dedup left out, rows replaced by a newer one, rows removed by a delete,
	// unchanged values that no earlier row could supply, and rows that the index has yet to read.
	Duplicates int64 `json:"duplicates"`
	Replaced   int64 `json:"replaced"`
	Deleted    int64 `json:"deleted"`
	Unfilled   int64 `json:"unfilled_values"`
	Unindexed  int64 `json:"unindexed_rows"`

	// Without evolve: how often rows had a field that the table lacks, and the first such fields.
	Unknown       int64    `json:"unknown_values"`
	UnknownFields []string `json:"unknown_fields,omitempty"`

	// Sent says that another member has committed some of this one's batches.
	Sent bool `json:"-"`

	// With UntilCaughtUp: the offsets to read in all, and those still to be read.
	Backlog int64 `json:"-"`
	Unread  int64 `json:"-"`
}

type tracker struct {
	mu  sync.Mutex
	now Progress // guarded by mu
}

func (t *tracker) get() Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now
}

func (t *tracker) update(change func(*Progress)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.now)
}

// noteUnknown adds a field to UnknownFields, unless it is listed already or the list is full.
func (t *tracker) noteUnknown(field string) (added bool) {
	t.update(func(now *Progress) {
		if added = len(now.UnknownFields) < decode.MaxIgnored && !slices.Contains(now.UnknownFields, field); added {
			now.UnknownFields = append(slices.Clip(now.UnknownFields), field) // copies of now share the old list
		}
	})
	return added
}

// enter sets the state, and reports whether that was a change.
func (t *tracker) enter(state State, err error) (changed bool) {
	t.update(func(now *Progress) {
		changed, now.State, now.Error = now.State != state, state, ""
		if err != nil {
			now.Error = err.Error()
		}
	})
	return changed
}
