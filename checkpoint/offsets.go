// Package checkpoint is the vocabulary that the rest of ingest shares: where a
// table stands in Kafka, which records a batch covers, and how both are stored.
package checkpoint

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/apache/iceberg-go"
)

const (
	// None is the base of a partition that the table has never seen.
	None int64 = -1
	// NoEpoch stands for a leader epoch that is not known.
	NoEpoch int32 = -1
)

// ErrStale reports work that does not start where the table ends. Its owner
// drops it, with everything built on it, and reads again from the table's offsets.
var ErrStale = errors.New("the table has moved")

// Position is a place in one Kafka partition.
type Position struct {
	// Next is the first offset that the table does not cover.
	Next int64
	// Epoch is the leader epoch of the record before Next, or NoEpoch. It
	// reveals a log that was truncated and has grown back.
	Epoch int32
}

// Topic is a table's place in one Kafka topic.
type Topic struct {
	// ID is Kafka's topic ID, or empty if the brokers have none.
	ID string
	// Generation changes when positions are moved rather than advanced, so
	// that no range from before the move can fit again.
	Generation string
	Positions  map[int32]Position
	Tombstones Tombstones
	// Letters is when the newest dead letter that the table accounts for was stored, in Unix microseconds. A letter
	// that was stored later, for a record before Positions, came from a stale process. Zero means that this is not tracked.
	Letters int64
	// Deleted says that the topic is gone, and that the table has accepted the loss of any records after Positions.
	Deleted bool
}

// Next returns the partition's next offset, or None.
func (t Topic) Next(partition int32) int64 {
	if p, ok := t.Positions[partition]; ok {
		return p.Next
	}
	return None
}

// Offsets is a table's place in every topic that feeds it, by topic name.
// Values are shared, so nothing changes one in place.
type Offsets map[string]Topic

// Range is the half-open run of offsets [Base, End.Next) of one partition.
type Range struct {
	Topic      string
	TopicID    string
	Generation string
	Partition  int32
	// Base is the recorded position that reading started from, or None.
	Base int64
	End  Position
	// EventTime is the highest among its records that may move the watermark, or zero.
	EventTime time.Time
	// Read is when the last of them was read, or zero if that was just now.
	Read time.Time
	// Letters raises the topic's Letters.
	Letters int64
}

// Batch is closed, durable files and the Kafka ranges whose rows they hold.
// It has no files if its ranges held only markers or bad records.
type Batch struct {
	Ranges []Range
	Files  []iceberg.DataFile
	// Written is a time before the first of Files was stored, or zero if that was just now.
	Written time.Time
}

// Advance returns the offsets after ranges, in their order. It returns ErrStale
// unless each one starts exactly where its partition then stands: that check is
// what makes delivery exactly once.
func (o Offsets) Advance(ranges []Range) (Offsets, error) {
	after := o.clone()
	for _, r := range ranges {
		topic, known := after[r.Topic]
		switch {
		case r.Partition < 0:
			return nil, fmt.Errorf("%w: topic %q has no partition %d", ErrStale, r.Topic, r.Partition)
		case r.End.Next <= r.Base || r.End.Next < 0:
			return nil, fmt.Errorf("%w: range [%d, %d) of topic %q partition %d does not lead forward", ErrStale, r.Base, r.End.Next, r.Topic, r.Partition)
		case !known || topic.ID != r.TopicID || topic.Generation != r.Generation:
			return nil, fmt.Errorf("%w: its offsets for topic %q were set anew", ErrStale, r.Topic)
		case topic.Next(r.Partition) != r.Base:
			return nil, fmt.Errorf("%w: topic %q partition %d stands at %d, not %d", ErrStale, r.Topic, r.Partition, topic.Next(r.Partition), r.Base)
		}
		topic.Positions[r.Partition], topic.Letters = r.End, max(topic.Letters, r.Letters)
		after[r.Topic] = topic
	}
	return after, nil
}

// Move returns the offsets with the given positions of one topic replaced,
// under a new generation. The topic's other positions stay, unless both IDs are
// known and differ: they then belong to a topic that no longer exists.
func (o Offsets) Move(topic, id string, to map[int32]Position) Offsets {
	after := o.clone()
	moved := Topic{ID: id, Generation: newGeneration(), Positions: map[int32]Position{}}
	if old := after[topic]; old.ID == id || old.ID == "" || id == "" {
		maps.Copy(moved.Positions, old.Positions)
		moved.Tombstones, moved.Letters = old.Tombstones, old.Letters
	}
	maps.Copy(moved.Positions, to)
	after[topic] = moved
	return after
}

func (o Offsets) clone() Offsets {
	out := make(Offsets, len(o))
	for name, topic := range o {
		positions := make(map[int32]Position, len(topic.Positions))
		maps.Copy(positions, topic.Positions)
		topic.Positions = positions
		out[name] = topic
	}
	return out
}

// newGeneration is random rather than a count, because a rollback would take a
// count back to a value that was used before.
func newGeneration() string {
	var b [6]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return hex.EncodeToString(b[:])
}
