package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// StoredVersion is the version of the form that Offsets.String writes, and the newest that Parse reads.
const StoredVersion = 1

// ErrNewer is the Kind of a Halt for a value that a newer ingest has stored.
var ErrNewer = errors.New("stored by a newer ingest")

// The stored form is repeated in every retained snapshot, so it uses arrays
// indexed by partition, with null for what is unknown.
type stored struct {
	Version int                    `json:"v"`
	Topics  map[string]storedTopic `json:"topics"`
}

type storedTopic struct {
	ID         string   `json:"id"`
	Generation string   `json:"gen"`
	Next       []*int64 `json:"next"`
	Epoch      []*int32 `json:"epoch"`
	// An older ingest drops the fields below. That only turns off the checks that use
	// them, until a newer ingest commits again.
	CaughtUp  int64 `json:"caught_up_ms,omitempty"`
	Retention int64 `json:"delete_retention_ms,omitempty"`
	Letters   int64 `json:"letters_us,omitempty"`
	Deleted   bool  `json:"deleted,omitempty"`
}

// String returns the stored form, which Parse reads.
func (o Offsets) String() string {
	out := stored{Version: StoredVersion, Topics: make(map[string]storedTopic, len(o))}
	for name, topic := range o {
		var count int32
		for partition := range topic.Positions {
			count = max(count, partition+1)
		}
		st := storedTopic{ID: topic.ID, Generation: topic.Generation, Letters: topic.Letters}
		st.Next, st.Epoch = make([]*int64, count), make([]*int32, count)
		st.Deleted = topic.Deleted
		if t := topic.Tombstones; t.Retention > 0 {
			st.CaughtUp, st.Retention = t.CaughtUp.UnixMilli(), t.Retention.Milliseconds()
		}
		for partition, p := range topic.Positions {
			st.Next[partition] = &p.Next
			if p.Epoch != NoEpoch {
				st.Epoch[partition] = &p.Epoch
			}
		}
		out.Topics[name] = st
	}
	text, _ := json.Marshal(out) // strings and integers always marshal
	return string(text)
}

// Parse reads the stored form. Its error is a *Halt: offsets that cannot be
// read must never be taken for no offsets.
func Parse(text string) (Offsets, error) {
	var in stored
	err := json.Unmarshal([]byte(text), &in) // it reads the version even if a newer form does not fit the other fields
	if in.Version > StoredVersion {
		return nil, &Halt{
			Cause:  fmt.Sprintf("the table's offsets are stored in version %d, and this ingest reads version %d", in.Version, StoredVersion),
			Remedy: "upgrade ingest",
			Kind:   ErrNewer,
		}
	}
	if err != nil {
		return nil, damaged(err.Error())
	}
	if in.Version != StoredVersion || in.Topics == nil {
		return nil, damaged("no version or no topics")
	}
	out := make(Offsets, len(in.Topics))
	for name, st := range in.Topics {
		if st.Next == nil {
			return nil, damaged(fmt.Sprintf("no offsets in topic %q", name))
		}
		topic := Topic{ID: st.ID, Generation: st.Generation, Positions: make(map[int32]Position, len(st.Next)), Letters: st.Letters}
		topic.Deleted = st.Deleted
		if st.Retention > 0 {
			topic.Tombstones = Tombstones{time.UnixMilli(st.CaughtUp), time.Duration(st.Retention) * time.Millisecond}
		}
		for partition, next := range st.Next {
			if next == nil {
				continue
			}
			if *next < 0 {
				return nil, damaged(fmt.Sprintf("negative offset in topic %q", name))
			}
			p := Position{Next: *next, Epoch: NoEpoch}
			if partition < len(st.Epoch) && st.Epoch[partition] != nil {
				p.Epoch = *st.Epoch[partition]
			}
			topic.Positions[int32(partition)] = p
		}
		out[name] = topic
	}
	return out, nil
}

func damaged(why string) error {
	return &Halt{
		Cause:  "the table's ingest.offsets cannot be read: " + why,
		Remedy: "roll the table back to a snapshot that ingest made",
	}
}
