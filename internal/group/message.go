package group

import (
	"time"

	"ingest/checkpoint"
)

// Message is what members tell each other. It holds a Batch or News.
type Message struct {
	From  string
	Batch *Batch
	News  *News
}

// Batch is a member's sealed batch. One without ranges only says that the batch of
// that ID has become urgent, or else asks whether the committer hears its sender.
type Batch struct {
	// ID is the same in every copy.
	ID     uint64
	Ranges []checkpoint.Range
	// Written is as in checkpoint.Batch, by the sender's clock, and Age is how long ago that was when it was sent.
	Written time.Time
	Age     time.Duration
	// Urgent asks for a commit now: the sender is out of room, gives up partitions, or has waited already.
	Urgent bool
	// Payload is the files, and whatever else a commit needs. The protocol does not look into it.
	Payload []byte
}

// News is the committer's word to all members.
type News struct {
	Table View
	// Took is how long the last commit did.
	Took time.Duration
	// Checkpoints are Every apart, and the last was due Since ago. Durations need no clocks to agree.
	Every, Since time.Duration
	// Holds lists the batches that need not be sent again. Full says that others found no room.
	Holds []uint64
	Full  bool
	// Hello says that the committer has only now begun to listen, and Goodbye that it has stopped.
	Hello, Goodbye bool
}

// View is a table as it was loaded or committed.
type View struct {
	// Sequence is its last sequence number.
	Sequence int64
	Offsets  checkpoint.Offsets
	// Layout changes when files have to be written differently.
	Layout string
	// Watermark and EventTimes are in their stored form.
	Watermark, EventTimes string
}
