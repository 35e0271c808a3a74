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

// Batch is a member's sealed batch. A Batch without ranges is a signal: if Urgent, it says that the batch with that ID has
// become urgent, and otherwise it is a probe of whether the committer hears its sender.
type Batch struct {
	// ID is the same in every copy.
	ID     uint64
	Ranges []checkpoint.Range
	// Written is as in checkpoint.Batch, by the sender's clock, and Age is how long ago that was when it was sent.
	Written time.Time
	Age     time.Duration
	// Urgent asks for a commit now, because the sender is out of memory, is giving up partitions, or has had to resend the batch.
	Urgent bool
	// Payload is the files, and whatever else a commit needs. The protocol does not look into it.
	Payload []byte
}

// News is what the committer broadcasts to all members.
type News struct {
	Table View
	// Took is the duration of the last commit.
	Took time.Duration
	// Every is the checkpoint interval, and Since is how long ago the last checkpoint was due. Both are durations, so that
	// the members' clocks need not agree.
	Every, Since time.Duration
	// Holds lists the batches that the committer has, which need not be resent. Full says that it dropped others for lack
	// of memory.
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
